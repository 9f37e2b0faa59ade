package raftq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/raftq/internal/segments"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
	"github.com/trefoil-mq/trefoil/routing"
)

// Config is what Open needs.
type Config struct {
	Self ids.Node
	// FS holds the log in Dir. Nil is the operating system's.
	FS  vfs.FS
	Dir string
	// StreamFS holds the streams, in a directory beside Dir. Nil is FS.
	StreamFS vfs.FS
	Table    *routing.Table
	Mesh     Mesh
	Clock    Clock
	Logger   *slog.Logger
	// NewNode says that no process has run as Self before, so an empty log has lost nothing.
	NewNode bool
	// OnFailure is called once when a write or sync has failed. The node must stop.
	OnFailure func(error)
	// OnSync is told how long each sync of the log took. It may be nil.
	OnSync func(time.Duration)
	// OnFull is told when the log begins and ceases to live on its reserve. It may be nil.
	OnFull func(bool)

	// Tests lower these, to reach snapshots and compaction with few messages. Zero is the default.
	SegmentBytes  int64
	snapshotAfter int
	crowd         int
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

// Host holds a node's replicas and its senders to all queues. It only joins its parts, each of which owns its state.
type Host struct {
	*env
	peers       peers
	replicas    replicas
	senders     senders
	elections   elections
	recovery    recovery
	damage      damage
	comparisons comparisons
}

// Open opens the node's log and registers with the mesh. Call it before the mesh is open to peers.
func Open(config Config) (*Host, error) {
	h := &Host{env: &env{
		stopping: make(chan struct{}, maxStopping),
		self:     config.Self, table: config.Table, mesh: config.Mesh, clock: config.Clock, logger: config.Logger, fail: config.OnFailure,
	}}
	if h.logger == nil {
		h.logger = slog.New(slog.DiscardHandler)
	}
	var err error
	if h.streams, err = segments.Open(cmp.Or(config.StreamFS, config.FS, vfs.OS), filepath.Join(filepath.Dir(config.Dir), "streams")); err != nil {
		return nil, fmt.Errorf("opening the streams: %w", err)
	}
	h.log, err = wal.Open(wal.Options{
		FS: config.FS, Dir: config.Dir, Logger: h.logger, OnFailure: config.OnFailure, OnSync: config.OnSync, OnFull: config.OnFull,
		SegmentBytes: config.SegmentBytes,
	})
	if err != nil {
		return nil, fmt.Errorf("opening the queue log: %w", err)
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.peers = peers{env: h.env, dispatch: h.dispatch}
	h.replicas = replicas{env: h.env, host: h, peers: &h.peers, damage: &h.damage, clearing: map[ids.Queue]bool{}}
	h.senders = senders{env: h.env, peers: &h.peers, replicas: &h.replicas, elections: &h.elections, recovery: &h.recovery, pool: sender.NewPool(&h.senders)}
	h.elections = elections{env: h.env, peers: &h.peers, senders: &h.senders, recovery: &h.recovery}
	h.recovery = recovery{env: h.env, peers: &h.peers, replicas: &h.replicas, senders: &h.senders}
	h.damage = damage{env: h.env, peers: &h.peers, replicas: &h.replicas, opened: time.Now()}
	h.comparisons = comparisons{env: h.env, peers: &h.peers, replicas: &h.replicas, elections: &h.elections}
	h.snapshotAfter, h.crowd = cmp.Or(config.snapshotAfter, snapshotAfterBytes), cmp.Or(config.crowd, crowd)
	h.history.open(h.log)
	h.work.init()
	if config.NewNode {
		if err := h.damage.beginIntact(); err != nil {
			return nil, errors.Join(fmt.Errorf("starting the queue log: %w", err), h.log.Close())
		}
	}
	h.mesh.Handle(peer.Queues, h.receive)
	h.mesh.Respond(peer.Queues, h.replicas.respond)
	h.mesh.Watch(h.peerChanged)
	h.table.Watch(h.tableChanged)
	return h, nil
}

// Start lets the host work as soon as the node has an incarnation.
func (h *Host) Start(cluster Cluster) {
	h.cluster = cluster
	cluster.Watch(h.membershipChanged)
	h.tasks.Go(func() { h.senders.pool.Run(h.ctx) })
	h.tasks.Go((&supervisor{Host: h, replacing: map[ids.Queue]time.Time{}}).run)
}

// Sender returns the one sender that this incarnation of the node has with the queue.
func (h *Host) Sender(q ids.Queue, as ids.Incarnation) queue.Sender {
	return h.senders.pool.Sender(q, ids.Sender{Node: h.self, Incarnation: as})
}

// AcceptLoss lets a queue that awaits a decision go on from the best copy that is left, and reports
// whether it did await one. A refusal is an *errs.Error.
func (h *Host) AcceptLoss(ctx context.Context, id ids.Queue, user string) (bool, error) {
	return h.recovery.acceptLoss(ctx, id, user)
}

// ClockMoved follows a jump of the clock, which the timers of queues would notice only later.
func (h *Host) ClockMoved() { h.work.add(nil, true) }

// OnDeadLetters sets who forwards the dead letters that queues hand to this node. It must not
// block or keep the slice.
func (h *Host) OnDeadLetters(forward func(ids.Queue, ids.Incarnation, queue.Sender, []queue.DeadLetter)) {
	h.senders.deadLetters.Store(&forward)
}

// Close stops every replica and closes the log.
func (h *Host) Close() error {
	h.cancel()
	h.log.StopWaiting()
	h.tasks.Wait()
	for r := range h.replicas.all() {
		r.close()
	}
	h.streams.Close()
	_, _ = h.history.store() // A failure is the log's.
	return h.log.Close()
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
		h.peers.sendRuns(node)
		h.work.greet(node)
	} else {
		h.comparisons.byNode.Delete(node)
		h.peers.calls.failAll(node)
		for s := range h.senders.pool.All() {
			s.LeaderLost(node)
		}
	}
	h.changed.Fire()
	h.work.add(nil, true)
}
