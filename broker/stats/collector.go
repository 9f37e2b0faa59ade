package stats

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// Collector answers other nodes' questions about this one, and asks them the same. It is safe for
// concurrent use.
type Collector struct {
	Nodes     *Survey[Nodes]
	Queues    *Survey[Queues]
	Clients   *Survey[Clients]
	Discards  *Survey[map[ids.Node]Discards]
	Exchanges *Survey[map[ids.Node]Exchanges]
	Links     *Survey[[]link.Status]
	Stuck     *Survey[[]activity.Holder]
	History   history.Store

	config     Config
	started    time.Time
	recent     recentReadings
	clockMoved wake.Signal

	queuesCreated, queuesDeleted atomic.Uint64
}

// Exchanges is what one node's clients have published.
type Exchanges = map[routing.ExchangeName]routing.Traffic

// Config is where a Collector finds the facts about its own node.
type Config struct {
	Self      ids.Node
	Version   string
	Listeners []Listener
	Table     *routing.Table
	Mesh      Mesh
	Registry  Registry
	Replicas  Replicas
	Links     Links
	Discards  *discard.Ledger
	Lease     Lease
	Alarms    interface{ Usage() alarm.Usage }
	Host      func() Host
	// Date is the time of day that the nodes agree on.
	Date func() time.Time
}

// Lease says whether the node is with the majority.
type Lease interface {
	Leased() bool
	AwaitLease(context.Context) error
}

// Mesh reaches the other nodes.
type Mesh interface {
	Respond(peer.Topic, peer.Responder)
	Call(context.Context, ids.Node, peer.Topic, peer.Message) (peer.Message, error)
	Peers() []ids.Node
}

// Registry knows the node's connections.
type Registry interface {
	Connections() []activity.Connection
	ConnectionsReading() []activity.Connection
	Totals() activity.Totals
	OldLogins() []activity.Login
	Publishers([]ids.Queue) []activity.Publisher
	StuckConsumers() []activity.Holder
	Holders(ids.Queue, []queue.MessageID) map[queue.MessageID]activity.Holder
	CloseConnections(selection activity.Selection, reason string)
}

// Replicas is the node's share of the queues.
type Replicas interface {
	Reports() []queue.Report
	RecentReports(within time.Duration) []queue.Report
	Report(ids.Queue) (queue.Report, bool)
	Lines(id ids.Queue, n int) (queue.Lines, bool)
	Totals() queue.Totals
}

// New returns a collector, which answers peers from now on. It needs no closing.
func New(config Config) *Collector {
	c := &Collector{config: config, started: time.Now()}
	c.Nodes = newSurvey(func() Nodes { return askAll[*Node](c, question{Subject: aboutNode}) })
	c.Queues = newSurvey(func() Queues { return c.gatherQueues(0) })
	c.Clients = newSurvey(func() Clients { return mergeClients(askAll[[]activity.Connection](c, question{Subject: aboutClients})) })
	c.Discards = newSurvey(func() map[ids.Node]Discards { return askAll[Discards](c, question{Subject: aboutDiscards}) })
	c.Exchanges = newSurvey(func() map[ids.Node]Exchanges { return askAll[Exchanges](c, question{Subject: aboutExchanges}) })
	c.Links = newSurvey(c.gatherLinks)
	c.Stuck = newSurvey(c.gatherStuck)
	config.Table.Watch(c.countQueueChurn)
	config.Mesh.Respond(peer.Admin, c.answer)
	return c
}

// Self is this node.
func (c *Collector) Self() ids.Node { return c.config.Self }

// Version is this node's release.
func (c *Collector) Version() string { return c.config.Version }

// Listeners are the addresses that this node serves.
func (c *Collector) Listeners() []Listener { return c.config.Listeners }

// OldLogins asks each node who has logged in with an old password that is still valid.
func (c *Collector) OldLogins() map[ids.Node][]activity.Login {
	return askAll[[]activity.Login](c, question{Subject: aboutOldLogins})
}
