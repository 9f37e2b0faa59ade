package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/budget"
	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

// Broker is one node's core. It is safe for concurrent use.
type Broker struct {
	config     Config
	table      *routing.Table
	cluster    Cluster
	gate       *auth.Gate
	discards   *discard.Ledger
	budget     budget.Budget
	registry   registry
	usage      usage
	forwarders forwarders
	full       atomic.Pointer[[]string] // the vhosts that have reached their limits in bytes, or nil
	pauses     pauses
	feed       feed
	endpoints  endpoints
	changed    wake.Signal // a queue or the node's lease
	mailboxes  mailboxes
	claims     claims
	removals   chan struct{} // holds a token for each exclusive queue that is being deleted
	warnings   logging.Throttle[string]

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  wake.Tasks
}

// Config is what a Broker works with.
type Config struct {
	Table     *routing.Table
	Cluster   Cluster
	Queues    Queues
	Mesh      Mesh
	Alarms    Alarms
	Clock     Clock
	Logger    *slog.Logger
	Providers auth.Providers
	// MaxMessageSize bounds a body, in bytes. Zero is DefaultMaxMessageSize.
	MaxMessageSize int
	// ConsumerTimeout is how long a delivery may stay unsettled, unless its queue says otherwise. Zero is off.
	ConsumerTimeout time.Duration
	// OnEvent takes the events that are worth keeping. It must not block.
	OnEvent func(event.Event)
}

// The bounds of MaxMessageSize are RabbitMQ's, in bytes.
const (
	DefaultMaxMessageSize = 16 << 20
	HighestMaxMessageSize = 512 << 20
)

// Cluster orders changes to the table and vouches for this node's copy of it.
type Cluster interface {
	Submit(context.Context, topology.Change) (topology.Result, error)
	ID() string
	Sender() ids.Sender
	Leased() bool
	AwaitLease(context.Context) error
	Watch(func())
}

// Queues reaches the replicated queues.
type Queues interface {
	Sender(ids.Queue, ids.Incarnation) queue.Sender
	OnDeadLetters(func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter))
	Capture(context.Context, ids.Queue, ids.Incarnation) (queue.Capture, error)
	ReadStream(ids.Queue, ids.Incarnation, stream.Start) stream.Reader
	HasRoom(bytes int) bool
	OnDeleted(func(*topology.Queue, queue.Counts))
}

// Mesh carries questions, and messages that are not stored, between nodes.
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
	config.MaxMessageSize = cmp.Or(config.MaxMessageSize, DefaultMaxMessageSize)
	b := &Broker{
		config: config, table: config.Table, cluster: config.Cluster,
		discards: discard.NewLedger(config.Table), removals: make(chan struct{}, parallelRemovals),
	}
	b.claims.turns = make(chan struct{}, parallelClaims)
	b.gate = auth.New(config.Table, config.Providers, config.Logger, b.Emit)
	b.feed.broker, b.feed.waiting = b, make(chan *message.Stored, maxWaitingEvents)
	b.warnings.Burst, b.warnings.Interval = 1, time.Minute
	b.ctx, b.cancel = context.WithCancel(context.Background())
	config.Mesh.Respond(peer.Usage, b.usage.answer)
	config.Mesh.Respond(peer.Pauses, b.pauses.answer)
	config.Mesh.Respond(peer.Endpoints, b.endpoints.answer)
	config.Mesh.Respond(peer.Claims, b.claims.answer)
	config.Mesh.Handle(peer.Relays, b.receiveRelayed)
	config.Mesh.Handle(peer.Replies, b.receiveReplies)
	config.Mesh.Respond(peer.Replies, b.answerReplyStatus)
	config.Queues.OnDeadLetters(b.takeDeadLetters)
	config.Queues.OnDeleted(b.queueDeleted)
	config.Cluster.Watch(b.registry.changed.Fire)
	config.Cluster.Watch(b.changed.Fire)
	config.Alarms.Watch(b.registry.changed.Fire)
	b.table.Watch(func(notice topology.Notice) {
		if b.changed.Fire(); notice.Access {
			b.discards.ForgetKeys(b.table.HasVHost)
			b.registry.changed.Fire()
		}
	})
	b.tasks.Go(func() { b.discards.Log(b.ctx, config.Logger) })
	b.tasks.Go(func() { b.registry.supervise(b.ctx, b.cluster) })
	b.tasks.Go(func() { b.feed.run(b.ctx) })
	return b
}

// Close stops the background work and waits for it, so close the fronts first. Dead letters on their
// way stay in their queues.
func (b *Broker) Close() {
	b.cancel()
	b.tasks.Wait()
}

// Gate checks the node's logins.
func (b *Broker) Gate() *auth.Gate { return b.gate }

// ClusterName is the name that clients and other brokers are told. Federation tells clusters apart by it,
// so one that nobody has named adds its id to the default.
func (b *Broker) ClusterName() string {
	const idDigits = 12
	if b.table.GlobalParameter(topology.ClusterNameParameter) == nil {
		return fmt.Sprintf("%s@%.*s", b.table.ClusterName(), idDigits, b.cluster.ID())
	}
	return b.table.ClusterName()
}

// AwaitLease returns nil once the table holds every change that was answered before the call.
func (b *Broker) AwaitLease(ctx context.Context) error {
	if !b.cluster.Leased() && b.cluster.AwaitLease(ctx) != nil {
		return ErrNoMajority
	}
	return nil
}

// Format is the level at which the cluster works.
func (b *Broker) Format() format.Level { return b.table.Format() }

// GlobalParameter returns a value as JSON, or "".
func (b *Broker) GlobalParameter(name string) string {
	return cmp.Or(b.table.GlobalParameter(name), new(topology.GlobalParameter)).Value
}

// HasVHost reports whether one exists.
func (b *Broker) HasVHost(name string) bool { return b.table.HasVHost(name) }

// TableVersion changes whenever a queue or an exchange may have come or gone.
func (b *Broker) TableVersion() ids.Version { return b.table.Version() }

// Budget bounds the publishes in flight on this node, in every protocol.
func (b *Broker) Budget() *budget.Budget { return &b.budget }

// Alarm returns why publishers are held back, or "".
func (b *Broker) Alarm() string { return b.config.Alarms.Reason() }

// MaxMessageSize is the largest body that the node accepts, in bytes.
func (b *Broker) MaxMessageSize() int { return b.config.MaxMessageSize }

// CheckSize refuses a body of so many bytes, if it is too large. A front may ask before it reads one.
func (b *Broker) CheckSize(size uint64) error {
	if size > uint64(b.config.MaxMessageSize) {
		return errs.New(errs.Invalid, "message size %d is larger than configured max size %d", size, b.config.MaxMessageSize)
	}
	return nil
}
