package httpfront

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// queueHandlers serves queues.
type queueHandlers struct {
	table  *routing.Table
	stats  *stats.Collector
	losses Losses
}

type queueInfo struct {
	Name       text.Name   `json:"name"`
	VHost      text.Name   `json:"vhost"`
	Type       string      `json:"type"`
	Durable    bool        `json:"durable"`
	AutoDelete bool        `json:"auto_delete"`
	Exclusive  bool        `json:"exclusive"`
	Arguments  table       `json:"arguments"`
	State      stats.State `json:"state"`
	Protected  bool        `json:"protected_from_deletion,omitempty"`
	Paused     bool        `json:"paused,omitempty"`

	Policy          *text.Name `json:"policy"`
	OperatorPolicy  *text.Name `json:"operator_policy"`
	EffectivePolicy table      `json:"effective_policy_definition"`
	DeliveryLimit   *uint64    `json:"delivery_limit,omitempty"`
	OrderBy         text.Name  `json:"order_by,omitempty"`
	ShareBy         text.Name  `json:"share_by,omitempty"`

	Node    string   `json:"node"`
	Leader  string   `json:"leader"`
	Members []string `json:"members"`
	Online  []string `json:"online"`

	// Counts are left out of a queue that is down, since zero would tell an autoscaler a lie.
	*queueCounts
}

type queueCounts struct {
	depth
	Consumers           uint64    `json:"consumers"`
	Persistent          uint64    `json:"messages_persistent"`
	InMemory            uint64    `json:"messages_ram"` // always zero: bodies are in the log
	Delayed             uint64    `json:"messages_delayed"`
	Waiting             uint64    `json:"messages_waiting"`
	Labelling           bool      `json:"reading_keys,omitempty"`
	DeadLetters         uint64    `json:"messages_dlx"`
	Parked              uint64    `json:"messages_parked"`
	ParkedBytes         uint64    `json:"message_bytes_parked"`
	Bytes               uint64    `json:"message_bytes"`
	ReadyBytes          uint64    `json:"message_bytes_ready"`
	UnacknowledgedBytes uint64    `json:"message_bytes_unacknowledged"`
	Stats               flowStats `json:"message_stats"`
	OldestReadyAt       int64     `json:"oldest_ready_at,omitempty"`
	Asleep              bool      `json:"asleep"`
	IdleSince           string    `json:"idle_since,omitempty"`
	*streamCounts
}

type queueDetails struct {
	queueInfo
	Publishers      []publisherInfo    `json:"top_publishers"`
	ConsumerDetails []consumerInfo     `json:"consumer_details"`
	Owner           *connectionDetails `json:"owner_pid_details,omitempty"`
}

// queueView describes queues at one moment.
type queueView struct {
	stats.Trend[stats.Queues]
	meter   meter
	nodes   nodeNames
	history *history.Store
}

func (r *request) viewQueues(from *stats.Collector, trend stats.Trend[stats.Queues]) queueView {
	return queueView{trend, r.meter(trend.Span), namesOf(r.table), &from.History}
}

func (v *queueView) describe(q *topology.Queue) queueInfo {
	state := v.Now.Of(q)
	info := queueInfo{
		Name: text.Name(q.Name), VHost: text.Name(q.VHost), Type: q.Type(), State: state.State,
		Durable: q.Durable, AutoDelete: q.AutoDelete, Exclusive: q.Exclusive(), Protected: q.Protected, Paused: q.Paused,
		Policy: nameOrNull(q.Policy.Name), OperatorPolicy: nameOrNull(q.Policy.Operator), EffectivePolicy: jsondoc.FromTable(q.Policy.Definition),
		OrderBy: text.Name(q.Behaviour.Settings.OrderBy), ShareBy: text.Name(q.Behaviour.Settings.ShareBy),
		Members: []string{}, Online: []string{},
	}
	info.Arguments = jsondoc.FromTable(q.Arguments)
	info.Arguments["x-queue-type"] = info.Type
	if limit := q.Behaviour.Settings.DeliveryLimit; limit.Set {
		info.DeliveryLimit = &limit.Value
	}
	for _, replica := range q.Replicas {
		info.Node = cmp.Or(info.Node, v.nodes.of(replica.Node))
		info.Members = append(info.Members, v.nodes.of(replica.Node))
	}
	for _, node := range state.Online {
		info.Online = append(info.Online, v.nodes.of(node))
	}
	if state.Counted {
		info.Node, info.queueCounts = v.nodes.of(state.Speaker), v.count(q, &state)
	}
	if state.State == stats.Running {
		info.Leader = info.Node
	}
	return info
}

func (v *queueView) count(q *topology.Queue, state *stats.Queue) *queueCounts {
	now, before, m := &state.Counts, v.before(q, state), v.meter.of(v.history, history.Subject{Queue: q.ID})
	c := &queueCounts{
		depth: m.depth(now, before), Stats: m.flow(now, before),
		Consumers: now.Consumers, Persistent: now.Persistent, DeadLetters: now.DeadLetters, Waiting: now.Waiting, Labelling: now.Labelling,
		Bytes: now.Bytes(), ReadyBytes: now.ReadyBytes, UnacknowledgedBytes: now.UnacknowledgedBytes,
		Delayed: now.Delayed, Parked: now.Parked, ParkedBytes: now.ParkedBytes, OldestReadyAt: now.OldestReadyAt, Asleep: state.Asleep,
	}
	if q.IsStream() {
		c.streamCounts = &streamCounts{now.FirstOffset, now.NextOffset, now.Segments}
	}
	if state.Asleep {
		c.IdleSince = time.UnixMilli(state.AsleepSince).UTC().Format("2006-01-02T15:04:05.000-07:00")
	}
	return c
}

// before returns the earlier counts. A queue that was down then shows no rate, instead of its whole history as one.
func (v *queueView) before(q *topology.Queue, now *stats.Queue) *queue.Counts {
	if before := v.Before.Of(q); before.Counted {
		return &before.Counts
	}
	return &now.Counts
}

// queueTotals adds up some queues.
type queueTotals struct {
	queues      int
	now, before queue.Counts
}

func (v *queueView) addUp(totals *queueTotals, queues []*topology.Queue) {
	add := func(sum, c *queue.Counts) {
		sum.Ready += c.Ready
		sum.Unacknowledged += c.Unacknowledged
		sum.Delayed += c.Delayed
		sum.Consumers += c.Consumers
		sum.Published += c.Published
		sum.Delivered += c.Delivered
		sum.Redelivered += c.Redelivered
		sum.Acknowledged += c.Acknowledged
	}
	for _, q := range queues {
		totals.queues++
		if state := v.Now.Of(q); state.Counted {
			add(&totals.now, &state.Counts)
			add(&totals.before, v.before(q, &state))
		}
	}
}

func nameOrNull(name string) *text.Name {
	if name == "" {
		return nil
	}
	return new(text.Name(name))
}

func (h queueHandlers) listQueues(r *request) (answer, error) {
	view := r.viewQueues(h.stats, h.stats.Queues.Trend())
	var all []queueInfo
	for _, vhost := range r.vhostsOf() {
		queues := h.table.QueuesIn(vhost.Name)
		if err := r.checkSamplesFor(len(all) + len(queues)); err != nil {
			return answer{}, err
		}
		for _, q := range queues {
			all = append(all, view.describe(q))
		}
	}
	return list(r, all)
}

func (r *request) namedQueue() *topology.Queue {
	return r.table.Queue(r.name("vhost"), r.name("queue"))
}

func (h queueHandlers) getQueue(r *request) (answer, error) {
	q := r.namedQueue()
	if q == nil {
		return answer{}, errNotFound
	}
	view := r.viewQueues(h.stats, h.stats.Queue(q.ID))
	found := queueDetails{queueInfo: view.describe(q), ConsumerDetails: []consumerInfo{}}
	found.Publishers = view.nodes.describePublishers(h.stats.Publishers(q.ID)[q.ID])
	if q.Exclusive() || found.queueCounts != nil && found.Consumers > 0 {
		clients := h.clients().viewClients(r)
		found.ConsumerDetails = h.consumersOf(q, clients)
		if owner := clients.Now[q.Owner]; owner != nil {
			found.Owner = new(detailsOf(owner))
		}
	}
	return one(r, found)
}

func (h queueHandlers) clients() clientHandlers { return clientHandlers{h.table, h.stats} }

func (h queueHandlers) consumersOf(q *topology.Queue, clients clientView) []consumerInfo {
	return h.clients().consumers(clients, func(other *topology.Queue) bool { return other.ID == q.ID })
}

func readQueue(o *jsondoc.Object) broker.QueueDeclaration {
	if o.Bool("exclusive", false) {
		o.Fail("exclusive", "needs a connection to own the queue: declare it over AMQP")
	}
	d := definitions.ReadQueue(o, "", "")
	return broker.QueueDeclaration{Durable: o.Bool("durable", false), AutoDelete: d.AutoDelete, Arguments: d.Arguments}
}

func (h queueHandlers) putQueue(r *request) (answer, error) {
	declaration, err := decode(r, readQueue)
	declaration.Name = r.name("queue")
	if err := cmp.Or(err, checkShort("the queue's name", declaration.Name)); err != nil {
		return answer{}, err
	}
	if strings.Trim(declaration.Name, "\r\n") == "" { // To the broker that would ask for a generated name.
		return answer{}, badRequest("the queue's name is empty")
	}
	existed := r.namedQueue() != nil
	r.warn(h.table.Warnings(r.name("vhost"), declaration.Arguments)...)
	return stored(existed), r.asClient(func(client *broker.Conn) error {
		_, err := client.DeclareQueue(r.ctx, declaration)
		return err
	})
}

func (h queueHandlers) deleteQueue(r *request) (answer, error) {
	if r.namedQueue() == nil {
		return answer{}, errNotFound
	}
	return noContent, r.asClient(func(client *broker.Conn) error {
		_, err := client.DeleteQueue(r.ctx, r.name("queue"), r.flag("if-unused"), r.flag("if-empty"))
		return err
	})
}

func (h queueHandlers) purgeQueue(r *request) (answer, error) {
	if r.namedQueue() == nil {
		return answer{}, errNotFound
	}
	return noContent, r.asClient(func(client *broker.Conn) error {
		_, err := client.PurgeQueue(r.ctx, r.name("queue"))
		return err
	})
}

// protectQueue turns the protection from deletion and purge on with POST, and off with DELETE.
func (h queueHandlers) protectQueue(r *request) (answer, error) {
	return noContent, r.submit(topology.ProtectQueue{VHost: r.name("vhost"), Name: r.name("queue"), Protected: r.Method == http.MethodPost})
}

// pauseQueue stops the deliveries with POST, and resumes them with DELETE.
func (h queueHandlers) pauseQueue(r *request) (answer, error) {
	change := topology.PauseQueue{VHost: r.name("vhost"), Name: r.name("queue"), Paused: r.Method == http.MethodPost}
	return noContent, r.submit(change, topology.Need{Right: topology.Configure, Kind: "queue", Name: change.Name})
}
