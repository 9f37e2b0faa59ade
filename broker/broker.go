package broker

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/budget"
	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Broker is one node's share of the operations. It is safe for concurrent use.
type Broker struct {
	table    *routing.Table
	cluster  Cluster
	queues   Queues
	mesh     Mesh
	alarms   Alarms
	clock    Clock
	removals chan struct{} // holds a token for each exclusive queue that is being deleted
	logger   *slog.Logger
	warnings logging.Throttle[string]
	gate     *auth.Gate
	usage    usage
	budget   budget.Budget

	clients   atomic.Uint64 // numbers the connections
	discards  *discard.Ledger
	mailboxes sync.Map // reply-to address to *Mailbox

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	couriers map[courierKey]*courier
}

// Config is what a Broker works with. Only Logger may be nil.
type Config struct {
	Table   *routing.Table
	Cluster Cluster
	Queues  Queues
	Mesh    Mesh
	Alarms  Alarms
	Clock   Clock
	Logger  *slog.Logger
}

// Cluster orders changes to the table and vouches for this node's copy of it.
type Cluster interface {
	Submit(context.Context, topology.Change) (topology.Result, error)
	Sender() ids.Sender
	Leased() bool
	AwaitLease(context.Context) error
	Watch(func())
}

// Queues reaches the replicated queues.
type Queues interface {
	Sender(ids.Queue, ids.Incarnation) queue.Sender
	OnDeadLetters(func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter))
	HasRoom(bytes int) bool
	OnDeleted(func(*topology.Queue, queue.Counts))
}

// Mesh carries direct replies between nodes.
type Mesh interface {
	Handle(peer.Topic, peer.Handler)
	Respond(peer.Topic, peer.Responder)
	Send(ids.Node, peer.Topic, peer.Message) bool
	Backlog(ids.Node) uint64
	Call(context.Context, ids.Node, peer.Topic, peer.Message) (peer.Message, error)
}

// Alarms says when the cluster is short of memory or disk.
type Alarms interface {
	Reason() string
	Watch(func())
}

// Clock is the time that queues go by, and how far the date is ahead of that.
type Clock interface {
	Now() time.Time
	Correction() time.Duration
}

// New returns a broker. It registers with the mesh and the queues, so call it before they carry traffic.
func New(config Config) *Broker {
	b := &Broker{
		table: config.Table, cluster: config.Cluster, queues: config.Queues, mesh: config.Mesh,
		alarms: config.Alarms, logger: config.Logger, couriers: map[courierKey]*courier{},
		discards: discard.NewLedger(config.Table), clock: config.Clock, removals: make(chan struct{}, parallelRemovals),
	}
	b.warnings.Burst, b.warnings.Interval = 1, time.Minute
	if b.logger == nil {
		b.logger = slog.New(slog.DiscardHandler)
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.gate = auth.New(b.table, b.logger)
	b.mesh.Respond(peer.Usage, b.answerUsage)
	b.mesh.Handle(peer.Replies, b.receiveReplies)
	b.mesh.Respond(peer.Replies, b.answerReplyStatus)
	b.queues.OnDeadLetters(b.takeDeadLetters)
	b.queues.OnDeleted(b.discards.QueueDeleted)
	b.table.Watch(func(notice topology.Notice) {
		if notice.Access {
			b.discards.ForgetKeys(b.table.HasVHost)
		}
	})
	b.tasks.Go(func() { b.discards.Log(b.ctx, b.logger) })
	return b
}

// Close stops the background work and waits for it. Dead letters on their way stay in their queues.
func (b *Broker) Close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.tasks.Wait()
}

// spawn runs a task that Close waits for, and reports false if the broker is closed.
func (b *Broker) spawn(task func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.tasks.Go(task)
	return true
}

// Leased reports whether this node may route by its table now.
func (b *Broker) Leased() bool { return b.cluster.Leased() }

// AwaitLease returns nil once Leased has been true, or an error when ctx ends.
func (b *Broker) AwaitLease(ctx context.Context) error { return b.cluster.AwaitLease(ctx) }

// Budget bounds the publishes in flight on this node, in every protocol.
func (b *Broker) Budget() *budget.Budget { return &b.budget }

// Alarm returns why publishers must be held back, or "".
func (b *Broker) Alarm() string { return b.alarms.Reason() }

// Watch calls changed, which must not block, after the lease, the incarnation, the alarm or
// somebody's rights changed.
func (b *Broker) Watch(changed func()) {
	b.cluster.Watch(changed)
	b.alarms.Watch(changed)
	b.table.Watch(func(notice topology.Notice) {
		if notice.Access {
			changed()
		}
	})
}
