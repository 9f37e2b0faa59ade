package raftq

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
	session "github.com/trefoil-mq/trefoil/raftq/internal/sender"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
	"github.com/trefoil-mq/trefoil/routing"
)

// Config is what Open needs.
type Config struct {
	Self ids.Node
	// FS holds the log in Dir. Nil is the operating system's.
	FS     vfs.FS
	Dir    string
	Table  *routing.Table
	Mesh   Mesh
	Clock  Clock
	Logger *slog.Logger
	// OnFailure is called once when a write or sync has failed. The node must stop.
	OnFailure func(error)
	// OnSync is told how long each sync of the log took. It may be nil.
	OnSync func(time.Duration)
	// OnFull is told when the log begins and ceases to live on its reserve. It may be nil.
	OnFull func(bool)

	// Tests lower these, to reach snapshots and compaction with few messages. Zero is the default.
	segmentBytes  int64
	snapshotAfter int
}

// Mesh is what queues need of the peerings between nodes. Package rpc documents the methods.
type Mesh interface {
	Handle(peer.Topic, peer.Handler)
	Respond(peer.Topic, peer.Responder)
	Watch(func(node ids.Node, up bool))
	Send(ids.Node, peer.Topic, peer.Message) bool
	Call(context.Context, ids.Node, peer.Topic, peer.Message) (peer.Message, error)
	Reachable(ids.Node) bool
	Peers() []ids.Node
	Disk(ids.Node) peer.Disk
}

// Clock is the time that the cluster's queues go by. Package clock documents the methods.
type Clock interface {
	Now() time.Time
	Correction() time.Duration
	Await(context.Context) error
}

// Cluster is what queues need from the node's membership.
type Cluster interface {
	Sender() ids.Sender
	Leased() bool
	Watch(func())
	// Resign ends an incarnation of this node at once, if it is live. The node then begins another.
	Resign(ids.Incarnation)
	Submit(context.Context, topology.Change) (topology.Result, error)
}

// Host holds a node's replicas and its senders with all queues.
type Host struct {
	self          ids.Node
	table         *routing.Table
	mesh          Mesh
	clock         Clock
	logger        *slog.Logger
	fail          func(error)
	log           *wal.Log
	cluster       Cluster
	opened        moment
	snapshotAfter int // bytes

	senders     *session.Pool
	deadLetters atomic.Pointer[func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter)]
	deletions   atomic.Pointer[func(*topology.Queue, queue.Counts)]
	calls       calls
	searches    searches
	work        workQueue
	damage      damage
	history     runHistory
	undecided   undecided
	compared    comparisons
	totals      totals
	// active is set once the node has a current table and knows which of its copies it can trust.
	active atomic.Bool
	// leaving is set when the node is about to stop, and should lead nothing.
	leaving atomic.Bool
	// changed fires when the table, a peering or active has changed.
	changed wake.Signal

	placing  sync.Mutex // held while a replica is added to replicas
	replicas sync.Map   // ids.Queue to *replica

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  wake.Tasks
}

// Open opens the node's log and registers with the mesh. Call it before the mesh is open to peers.
func Open(config Config) (*Host, error) {
	h := &Host{self: config.Self, table: config.Table, mesh: config.Mesh, clock: config.Clock, logger: config.Logger, fail: config.OnFailure}
	if h.logger == nil {
		h.logger = slog.New(slog.DiscardHandler)
	}
	var err error
	h.log, err = wal.Open(wal.Options{
		FS: config.FS, Dir: config.Dir, Logger: h.logger, OnFailure: config.OnFailure, OnSync: config.OnSync, OnFull: config.OnFull,
		SegmentBytes: config.segmentBytes,
	})
	if err != nil {
		return nil, fmt.Errorf("opening the queue log: %w", err)
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.senders = session.NewPool(senderHost{h})
	h.opened.begin()
	h.snapshotAfter = cmp.Or(config.snapshotAfter, snapshotAfterBytes)
	h.history.open(h.log)
	h.work.init()
	h.mesh.Handle(peer.Queues, h.receive)
	h.mesh.Respond(peer.Queues, h.respond)
	h.mesh.Watch(h.peerChanged)
	h.table.Watch(h.tableChanged)
	return h, nil
}

// Start lets the host work as soon as the node has an incarnation.
func (h *Host) Start(cluster Cluster) {
	h.cluster = cluster
	cluster.Watch(h.membershipChanged)
	h.tasks.Go(func() { h.senders.Run(h.ctx) })
	h.tasks.Go(h.supervise)
}

// Sender returns the one sender that this incarnation of the node has with the queue.
func (h *Host) Sender(q ids.Queue, as ids.Incarnation) queue.Sender {
	return h.senders.Sender(q, ids.Sender{Node: h.self, Incarnation: as})
}

// OnDeadLetters sets who forwards the dead letters that queues hand to this node. It must not
// block or keep the slice.
func (h *Host) OnDeadLetters(forward func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter)) {
	h.deadLetters.Store(&forward)
}

// Close stops every replica and closes the log.
func (h *Host) Close() error {
	h.cancel()
	h.log.StopWaiting()
	h.tasks.Wait()
	for r := range h.allReplicas() {
		r.close()
	}
	_, _ = h.history.store() // A failure is the log's.
	return h.log.Close()
}

func (h *Host) allReplicas() iter.Seq[*replica] {
	return func(yield func(*replica) bool) {
		h.replicas.Range(func(_, r any) bool { return yield(r.(*replica)) })
	}
}

// existing returns nil if the node has no replica of the queue, or has not looked yet.
func (h *Host) existing(q ids.Queue) *replica {
	if r, ok := h.replicas.Load(q); ok {
		return r.(*replica)
	}
	return nil
}

// leaderOf returns nil unless this node leads the queue.
func (h *Host) leaderOf(q ids.Queue) *leader {
	if r := h.existing(q); r != nil {
		return r.leader()
	}
	return nil
}

func (h *Host) tableChanged(notice topology.Notice) {
	h.changed.Fire()
	h.work.add(notice.Queues, notice.Members || notice.Reset)
}

func (h *Host) membershipChanged() {
	h.changed.Fire()
	h.work.add(nil, true)
}

func (h *Host) peerChanged(node ids.Node, up bool) {
	if up {
		h.sendRuns(node)
		h.work.greet(node)
	} else {
		h.compared.byNode.Delete(node)
		h.calls.failAll(node)
		for s := range h.senders.All() {
			s.LeaderLost(node)
		}
	}
	h.changed.Fire()
	h.work.add(nil, true)
}

// submit makes a change that nobody waits for. A failed one is made again by a later review.
func (h *Host) submit(ctx context.Context, change topology.Change) {
	if _, err := h.cluster.Submit(ctx, change); err != nil && ctx.Err() == nil {
		h.logger.Debug("a change to the table will be tried again", "change", fmt.Sprintf("%T", change), "error", err)
	}
}

// now is queue time, in Unix milliseconds.
func (h *Host) now() int64 { return h.clock.Now().UnixMilli() }

// dateOf turns queue time into the date that people see. Zero, for none, stays.
func (h *Host) dateOf(unixMs int64) int64 {
	if unixMs == 0 {
		return 0
	}
	return unixMs + h.clock.Correction().Milliseconds()
}

// describe names a queue for the log.
func (h *Host) describe(id ids.Queue) slog.Attr {
	if q := h.table.QueueByID(id); q != nil {
		return slog.Group("", "vhost", q.VHost, "queue", q.Name)
	}
	return slog.Uint64("queue_id", uint64(id))
}
