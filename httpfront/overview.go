package httpfront

import (
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/routing"
)

// clusterHandlers serves the nodes, and what is added up over them.
type clusterHandlers struct {
	table       *routing.Table
	stats       *stats.Collector
	cluster     Cluster
	disk        func(ids.Node) peer.Disk
	clockOffset func(ids.Node) time.Duration
	version     string
}

type overview struct {
	// Tools choose what to send by these two versions, so they are those of the RabbitMQ that we follow.
	ManagementVersion string `json:"management_version"`
	RabbitMQVersion   string `json:"rabbitmq_version"`
	ProductName       string `json:"product_name"`
	ProductVersion    string `json:"product_version"`
	Runtime           string `json:"erlang_version"`
	FullRuntime       string `json:"erlang_full_version"`

	ClusterName      text.Name      `json:"cluster_name"`
	Node             string         `json:"node"`
	RatesMode        string         `json:"rates_mode"`
	DisableStats     bool           `json:"disable_stats"` // always false
	DefaultQueueType string         `json:"default_queue_type"`
	ExchangeTypes    []exchangeType `json:"exchange_types"`
	QueueTotals      depth          `json:"queue_totals"`
	ObjectTotals     objectTotals   `json:"object_totals"`
	// Stats is a trafficStats for a monitoring user, and otherwise the flowStats of the user's vhosts.
	Stats     any            `json:"message_stats"`
	Churn     *churnRates    `json:"churn_rates,omitempty"`
	Listeners []listenerInfo `json:"listeners"`
}

type exchangeType struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Enabled     bool   `json:"enabled"`
}

type objectTotals struct {
	Connections uint64 `json:"connections"`
	Channels    uint64 `json:"channels"`
	Consumers   uint64 `json:"consumers"`
	Exchanges   int    `json:"exchanges"`
	Queues      int    `json:"queues"`
}

type churnRates struct {
	ConnectionCreated        uint64  `json:"connection_created"`
	ConnectionCreatedDetails details `json:"connection_created_details"`
	ConnectionClosed         uint64  `json:"connection_closed"`
	ConnectionClosedDetails  details `json:"connection_closed_details"`
	ChannelCreated           uint64  `json:"channel_created"`
	ChannelCreatedDetails    details `json:"channel_created_details"`
	ChannelClosed            uint64  `json:"channel_closed"`
	ChannelClosedDetails     details `json:"channel_closed_details"`
	QueueDeclared            uint64  `json:"queue_declared"`
	QueueDeclaredDetails     details `json:"queue_declared_details"`
	QueueCreated             uint64  `json:"queue_created"`
	QueueCreatedDetails      details `json:"queue_created_details"`
	QueueDeleted             uint64  `json:"queue_deleted"`
	QueueDeletedDetails      details `json:"queue_deleted_details"`
}

type listenerInfo struct {
	Node     string `json:"node"`
	Protocol string `json:"protocol"`
	Address  string `json:"ip_address"`
	Port     uint16 `json:"port"`
}

func describeListeners(node string, listeners []stats.Listener) (all []listenerInfo) {
	for _, l := range listeners {
		address, _ := netip.ParseAddrPort(l.Address) // It came from a socket.
		all = append(all, listenerInfo{node, l.Protocol, address.Addr().String(), address.Port()})
	}
	return all
}

func getVersion(r *request) (answer, error) { return one(r, amqp.ImitatedVersion) }

func (h clusterHandlers) getOverview(r *request) (answer, error) {
	var nodes stats.Trend[stats.Nodes]
	var asking sync.WaitGroup
	asking.Go(func() { nodes = h.stats.Nodes.Trend() })
	queues := r.viewQueues(h.stats, h.stats.Queues.Trend())
	asking.Wait()

	o := overview{
		ManagementVersion: amqp.ImitatedVersion, RabbitMQVersion: amqp.ImitatedVersion,
		ProductName: "Trefoil", ProductVersion: h.version, Runtime: runtime.Version(), FullRuntime: runtime.Version(),
		ClusterName: text.Name(h.table.ClusterName()), Node: queues.nodes.of(h.stats.Self()), RatesMode: "basic",
		DefaultQueueType: "classic", Listeners: []listenerInfo{},
	}
	for _, name := range routing.ExchangeTypes() {
		o.ExchangeTypes = append(o.ExchangeTypes, exchangeType{name, name + " exchange", true})
	}
	var totals queueTotals
	var subjects []history.Subject
	for _, vhost := range r.vhostsWatchedBy() {
		queues.addUp(&totals, h.table.QueuesIn(vhost.Name))
		subjects = append(subjects, history.OfVHost(vhost.Created))
		o.ObjectTotals.Exchanges += len(h.table.Exchanges(vhost.Name))
	}
	if r.has(auth.Monitoring) {
		subjects = []history.Subject{{}}
	}
	m := queues.meter.of(queues.history, subjects...)
	o.QueueTotals = m.depth(&totals.now, &totals.before)
	o.ObjectTotals.Queues, o.ObjectTotals.Consumers = totals.queues, totals.now.Consumers
	if r.has(auth.Monitoring) {
		m.Span = nodes.Span
		h.addNodes(&o, nodes, m)
		return one(r, o)
	}
	o.Stats = m.flow(&totals.now, &totals.before)
	for _, c := range visibleConnections(r, h.stats.Clients.Now()) {
		o.ObjectTotals.Connections++
		o.ObjectTotals.Channels += uint64(len(c.Channels))
	}
	return one(r, o)
}

// nodeTotals adds up what some nodes have counted.
type nodeTotals struct {
	activity.Counters
	created, deleted uint64
}

func (t *nodeTotals) add(n *stats.Node) {
	t.Add(&n.Clients.Counters)
	t.created += n.QueuesCreated
	t.deleted += n.QueuesDeleted
}

func (h clusterHandlers) addNodes(o *overview, nodes stats.Trend[stats.Nodes], m meter) {
	var now, before nodeTotals
	for _, member := range h.cluster.Status().Members {
		n, earlier := nodes.Now[member.ID], nodes.Before[member.ID]
		if n == nil {
			continue
		}
		if earlier == nil || !earlier.Started.Equal(n.Started) {
			earlier = n // It adds nothing to the rates until it has answered twice.
		}
		now.add(n)
		before.add(earlier)
		o.Listeners = append(o.Listeners, describeListeners(member.Name, n.Listeners)...)
	}
	o.ObjectTotals.Connections, o.ObjectTotals.Channels = now.Connections(), now.Channels()
	o.Stats, o.Churn = m.traffic(&now.Traffic, &before.Traffic), m.churn(&now, &before)
}

func (m meter) churn(now, before *nodeTotals) *churnRates {
	c := new(churnRates)
	c.ConnectionCreated, c.ConnectionCreatedDetails = m.counter(now.ConnectionsOpened, before.ConnectionsOpened)
	c.ConnectionClosed, c.ConnectionClosedDetails = m.counter(now.ConnectionsClosed, before.ConnectionsClosed)
	c.ChannelCreated, c.ChannelCreatedDetails = m.counter(now.ChannelsOpened, before.ChannelsOpened)
	c.ChannelClosed, c.ChannelClosedDetails = m.counter(now.ChannelsClosed, before.ChannelsClosed)
	c.QueueDeclared, c.QueueDeclaredDetails = m.counter(now.QueuesDeclared, before.QueuesDeclared)
	c.QueueCreated, c.QueueCreatedDetails = m.counter(now.created, before.created)
	c.QueueDeleted, c.QueueDeletedDetails = m.counter(now.deleted, before.deleted)
	return c
}
