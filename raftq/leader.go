package raftq

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

const (
	// maxEntriesInFlight is how many entries may await their commit. What arrives meanwhile forms the
	// next one, so entries grow with the load and nothing waits for a timer.
	maxEntriesInFlight = 2
	// overlapBytes is the least that is worth a second entry in flight. Raft's work for an entry is the
	// same however little it carries, and on a node with many busy queues that work is most of the load.
	overlapBytes = 64 << 10
	// maxEntryBytes is the size beyond which no batch begins in an entry. With sender.MaxBatchBytes
	// it keeps the start of every message below queue.MaxOffset.
	maxEntryBytes = 512 << 10
)

// leader is one term in which this replica leads. It turns the senders' batches into entries.
type leader struct {
	stopwatch stopwatch

	group *group
	host  *Host
	term  uint64
	ctx   context.Context // ends with the leader
	stop  context.CancelFunc

	used       moment // when a command last came
	born       moment
	reconciles atomic.Bool
	deletes    atomic.Bool
	closedAt   time.Time // when the supervisor first saw the queue closed

	// These are guarded by the replica's mu, since they follow its state.
	established bool // an entry of this term is applied, so the state has all that earlier leaders committed
	lastSent    map[ids.Node]sentEvent
	changed     []ids.Node
	alarm       *time.Timer
	alarmAt     int64 // Unix milliseconds, or 0

	mu         sync.Mutex
	ended      bool
	paused     bool // it proposes nothing while it hands over
	items      [][]byte
	itemBytes  int
	spread     bool // see replicated
	tickDue    bool // an entry is wanted even with no items
	inFlight   int
	configured ids.Version
	format     format.Level // the highest that a sender has written at: its table may be ahead of ours
	runs       map[ids.Node]run
	matches    map[topology.Replica]uint64
}

// run is the consecutive batches of one sender that this leader has taken, first to next-1.
type run struct {
	incarnation ids.Incarnation
	first, next uint64
}

func newLeader(g *group, term uint64) *leader {
	r := &leader{
		group: g, host: g.host, term: term,
		lastSent: map[ids.Node]sentEvent{}, runs: map[ids.Node]run{}, matches: map[topology.Replica]uint64{},
	}
	r.ctx, r.stop = context.WithCancel(g.ctx)
	r.used.begin()
	r.born.begin()
	g.leaderID.Store(uint64(g.host.self))
	g.host.totals.elections.Add(1)
	g.host.tasks.Go(r.tick)
	return r
}

// accept takes a sender's batches, and reports false if the leader is over.
func (r *leader) accept(sender ids.Sender, level format.Level, batches [][]byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return false
	}
	r.format = max(r.format, level)
	taken := r.runs[sender.Node]
	for _, batch := range batches {
		header, err := machine.PeekBatch(batch)
		if err != nil || header.Sender != sender {
			r.host.logger.Error("a peer sent a malformed batch", "peer", sender.Node, r.host.describe(r.group.id))
			break
		}
		if taken.incarnation != sender.Incarnation || header.Sequence < taken.first || header.Sequence > taken.next {
			taken = run{sender.Incarnation, header.Sequence, header.Sequence}
		}
		// The queue ignores a repeat anyway. This spares writing it again.
		if header.Sequence == taken.next {
			taken.next++
			r.enqueue(batch)
		}
		if machine.HasCommands(batch) {
			r.used.mark()
		}
	}
	r.runs[sender.Node] = taken
	r.propose()
	return true
}

// tick proposes an entry, if only to tell the queue the time.
func (r *leader) tick() { r.add() }

// add proposes items of the leader's own.
func (r *leader) add(items ...[]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, item := range items {
		r.enqueue(item)
	}
	r.tickDue = true
	r.propose()
}

func (r *leader) enqueue(item []byte) {
	r.items = append(r.items, item)
	r.itemBytes += len(item)
}

// committed makes room for further entries.
func (r *leader) committed(entries int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopwatch.committed(entries)
	r.inFlight = max(r.inFlight-entries, 0) // Raft may have carried one over from an earlier leader.
	r.propose()
}

// propose is called with mu held, which keeps entries in order. Raft's queue has room for them.
// Nobody waits for Raft's verdict: the applier sees each commit, and any failure ends the leader.
func (r *leader) propose() {
	for (r.tickDue || len(r.items) > 0 && r.replicated()) && r.hasRoom() && !r.ended && !r.paused {
		r.inFlight++
		r.stopwatch.proposed(r.inFlight)
		r.group.raft.ApplyLog(raft.Log{Data: r.nextEntry()}, 0)
	}
}

// replicated is false while a rebuilt queue has votes on too few of its replicas, so that a commit
// would not mean a majority of them. Commands wait meanwhile. The caller holds mu.
func (r *leader) replicated() bool {
	if g := r.group; !r.spread {
		q := r.host.table.QueueByID(g.id)
		r.spread = q == nil || g.epoch != q.Epoch || 2*len(votersOf(g.latest())) > len(r.host.kept(q))
	}
	return r.spread
}

// retry proposes what has waited for replicated.
func (r *leader) retry() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.propose()
}

func (r *leader) hasRoom() bool {
	return r.inFlight == 0 || r.inFlight < maxEntriesInFlight && r.itemBytes >= overlapBytes
}

func (r *leader) nextEntry() []byte {
	h := r.host
	var configure []byte
	if q := h.table.QueueByID(r.group.id); q != nil && q.Configured > r.configured {
		r.configured, configure = q.Configured, machine.AppendConfigure(nil, q.Configured, q.Behaviour.Settings)
	}
	n := 0
	for size := machine.HeaderSize + len(configure); n < len(r.items) && r.replicated() && size < maxEntryBytes; n++ {
		size += len(r.items[n])
		r.itemBytes -= len(r.items[n])
	}
	header := machine.Header{Format: max(r.format, h.table.Format()), Now: h.now(), ColdStart: h.table.ColdStart()}
	if sender := h.cluster.Sender(); sender.Incarnation != 0 {
		header.Leader = sender
	}
	// Join, unlike make, does not zero the memory first.
	entry := bytes.Join(append([][]byte{machine.AppendHeader(nil, header), configure}, r.items[:n]...), nil)
	r.items, r.tickDue = slices.Delete(r.items, 0, n), false
	return entry
}

func (r *leader) matched(follower topology.Replica, index uint64) {
	r.mu.Lock()
	r.matches[follower] = index
	r.mu.Unlock()
	r.group.progress.Fire()
}

// match is the last index that a replica is known to have on disk.
func (r *leader) match(replica topology.Replica) uint64 {
	if replica == r.group.self() {
		last, _ := r.group.last()
		return last
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.matches[replica]
}

// slowest is the lowest match among the reachable replicas.
func (r *leader) slowest() uint64 {
	lowest, _ := r.group.last()
	for _, server := range r.group.latest().Servers {
		if replica := replicaOf(server.ID); r.host.reaches(replica) {
			lowest = min(lowest, r.match(replica))
		}
	}
	return lowest
}

// end sends the senders away. They keep every batch until it is applied, so nothing is lost.
func (r *leader) end() {
	r.stop()
	r.mu.Lock()
	r.ended, r.items, r.itemBytes = true, nil, 0
	senders := slices.Collect(maps.Keys(r.runs))
	clear(r.runs)
	r.mu.Unlock()
	for _, node := range senders {
		r.host.redirect(node, r.group.id)
	}
}
