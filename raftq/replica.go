package raftq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// Founders begin from a snapshot of nothing at this index, so a later member, which has not even
	// that, is always sent a snapshot and never the entries alone.
	foundingIndex = 2
	foundingTerm  = 1
	// tableWait is how long a request waits for the table to show the replica that it names.
	tableWait = time.Second
)

var (
	errNoReplica = errors.New("this node has no such replica")
	errUnfilled  = errors.New("the replica is waiting for its copy")
)

// replica is this node's copy of one queue.
type replica struct {
	host     *Host
	id       ids.Queue
	epoch    ids.Version
	declared *topology.Queue // as it was when the replica was made
	volatile bool            // of an exclusive queue
	stream   *streamCopy     // nil unless it is a stream
	ctx      context.Context // ends when the replica is retired
	cancel   context.CancelFunc

	// stored is replaced only in the lifecycle turn, while the replica is neither awake nor filled.
	stored atomic.Pointer[wal.Group]
	// meta is that of the latest snapshot, or nil while the replica has no copy of its own. The log
	// may then hold stale data: what an earlier replica on this node left behind.
	meta     atomic.Pointer[queuepb.SnapshotMeta]
	decoded  atomic.Pointer[decodedConfiguration]
	awake    atomic.Pointer[group]
	leaderID atomic.Uint64 // the node that last led, as far as this replica knows
	applied  atomic.Uint64 // written under mu
	lacks    atomic.Uint64 // committed entries that were still to come after the latest append
	// catchUpTo is the end of a peer's log, as of their meeting, until this one is known to have caught up.
	catchUpTo atomic.Uint64
	// stoppedAt is when the group last stopped here, or the replica was made, in Unix milliseconds.
	stoppedAt atomic.Int64
	// progress fires when entries have been appended or applied.
	progress wake.Signal
	// damaged is set once the replica has failed to read its own data.
	damaged atomic.Bool
	// halted is why it has stopped at data that it cannot apply, if it has.
	halted atomic.Pointer[string]
	// woke is set once it may have voted or taken an entry in this process.
	woke atomic.Bool
	// busy is set while the supervisor has slow work under way on the replica.
	busy atomic.Bool
	// These are the supervisor's own.
	rest    rest
	retired bool

	// lifecycle is taken to wake the replica, to stop it and to replace its copy.
	lifecycle wake.Turn
	dormancy  dormancy
	// electing is taken for a campaign, so that a probe reports its outcome.
	electing wake.Turn
	written  atomic.Uint64 // the log's ticket for all that stopped groups wrote

	mu                 sync.Mutex
	machine            *machine.Machine // nil until it is needed
	appliedTerm        uint64
	configuration      raft.Configuration // as of applied
	configurationIndex uint64
	unsnapshotted      int // bytes applied since the latest snapshot
	snapshotBytes      int
	scrubbed           uint64 // applied, as of the last scrub
	snapshotHolds      int    // no snapshot is taken while someone relies on the latest one
	ranked             *ranked
	pins               map[uint64]*pin
}

// storedMeta returns nil if the group has no snapshot.
func storedMeta(log *wal.Group) *queuepb.SnapshotMeta {
	index, _, encoded := log.SnapshotInfo()
	meta := new(queuepb.SnapshotMeta)
	if index == 0 || proto.Unmarshal(encoded, meta) != nil {
		return nil
	}
	return meta
}

func foundingMeta(q *topology.Queue) *queuepb.SnapshotMeta {
	var founders raft.Configuration
	for _, node := range q.Founders {
		founders.Servers = append(founders.Servers, voter(topology.Replica{Node: node, Epoch: ids.Version(q.ID)}))
	}
	return &queuepb.SnapshotMeta{
		ReplicaEpoch: uint64(q.ID), Configuration: raft.EncodeConfiguration(founders), ConfigurationIndex: foundingIndex, Asleep: true,
	}
}

func (r *replica) log() *wal.Group { return r.stored.Load() }

func (r *replica) filled() bool { return r.meta.Load() != nil }

func (r *replica) self() topology.Replica { return topology.Replica{Node: r.host.self, Epoch: r.epoch} }

func (r *replica) leader() *leader {
	if g := r.awake.Load(); g != nil {
		return g.leader.Load()
	}
	return nil
}

// last is the end of the replica's log. A founder writes nothing until it first wakes.
func (r *replica) last() (index, term uint64) {
	if index, term = r.log().Last(); index == 0 && r.filled() {
		return foundingIndex, foundingTerm
	}
	return index, term
}

// wake returns the replica's running group, starting it if need be.
func (r *replica) wake() (*group, error) {
	if g := r.awake.Load(); g != nil && g.ctx.Err() == nil {
		return g, nil
	}
	if !r.lifecycle.Take(r.ctx) {
		return nil, errNoReplica
	}
	defer r.lifecycle.Release()
	switch {
	case r.ctx.Err() != nil:
		return nil, errNoReplica
	case r.awake.Load() != nil:
		return r.awake.Load(), nil
	case !r.filled():
		return nil, errUnfilled
	}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	return startGroup(r, 0)
}

// prepare loads the state, and stores a founder's first snapshot.
func (r *replica) prepare() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.loadMachine(); err != nil {
		return err
	}
	if index, _, _ := r.log().SnapshotInfo(); index > 0 {
		return nil
	}
	_, err := r.log().SaveSnapshot(wal.Snapshot{
		Index: foundingIndex, Term: foundingTerm, KeepFrom: foundingIndex + 1, Meta: marshal(r.meta.Load()),
	})
	return err
}

// loadMachine restores a filled replica's state from its snapshot. The caller holds mu.
func (r *replica) loadMachine() error {
	if r.machine != nil {
		return nil
	}
	state, err := r.log().SnapshotState()
	var m *machine.Machine
	if err == nil {
		m, err = restore(state)
	}
	if err != nil {
		r.failedToRead(err)
		return fmt.Errorf("loading the queue's state: %w", err)
	}
	index, term, _ := r.log().SnapshotInfo()
	meta := r.meta.Load()
	r.adopt(m, max(index, foundingIndex), max(term, foundingTerm), meta)
	r.snapshotBytes = len(state)
	return nil
}

func restore(state []byte) (*machine.Machine, error) {
	if len(state) == 0 {
		return machine.New(), nil
	}
	return machine.Restore(state)
}

// adopt makes a machine the replica's state. The caller holds mu.
func (r *replica) adopt(m *machine.Machine, index, term uint64, meta *queuepb.SnapshotMeta) {
	r.machine, r.appliedTerm, r.unsnapshotted = m, term, 0
	r.configuration, r.configurationIndex = r.configurationIn(meta), meta.ConfigurationIndex
	if r.applied.Store(index); r.stream != nil {
		r.stream.publish(m.Extent())
	}
}

// stop shuts the group down, if it is running. The caller has the lifecycle turn.
//
// Unless it has halted, it leaves a snapshot at the last applied entry, because that is where Raft will begin again.
func (r *replica) stop(asleep bool) {
	g := r.awake.Load()
	if g == nil {
		return
	}
	g.shutDown()
	r.written.Store(uint64(g.store.Written()))
	// It fails only for a replica that has ended, and so will not begin again in this process.
	durable := r.stream == nil || r.syncChunks(r.ctx, 0, nil)
	r.mu.Lock()
	if durable && r.halted.Load() == nil {
		r.snapshot(r.applied.Load()+1, asleep)
	}
	r.machine.Trim()
	r.mu.Unlock()
	r.stoppedAt.Store(r.host.now())
	r.awake.Store(nil)
	r.host.work.setAwake(r, false)
}

// close ends the replica and leaves its data.
func (r *replica) close() {
	r.cancel()
	r.lifecycle.Take(context.Background())
	defer r.lifecycle.Release()
	r.stop(false)
}
