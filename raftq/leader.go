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
	maxEntriesInFlight = 6
	// overlapBytes is the least that is worth a second entry in flight, and each further one takes twice as much.
	// Raft's work for an entry is the same however little it carries, and with many busy queues it is most of the load.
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
	labels     atomic.Bool
	closedAt   time.Time // when the supervisor first saw the queue closed

	reporter reporter

	mu         sync.Mutex
	ended      bool
	paused     bool // it proposes nothing while it hands over
	items      [][]byte
	itemBytes  int
	spread     bool // see replicated
	tickDue    bool // an entry is wanted even with no items
	inFlight   int
	gathering  gathering
	gathered   *time.Timer // ends a wait for senders
	configured ids.Version
	format     format.Level // the highest that a sender has written at: its table may be ahead of ours
	runs       map[ids.Node]run
	matches    map[topology.Replica]uint64
	shared     map[topology.Replica]uint64 // see shareCommit
}

// run is the consecutive batches of one sender that this leader has taken, first to next-1.
type run struct {
	incarnation ids.Incarnation
	first, next uint64
}

func newLeader(g *group, term uint64) *leader {
	l := &leader{
		group: g, host: g.host, term: term,
		runs: map[ids.Node]run{}, matches: map[topology.Replica]uint64{}, shared: map[topology.Replica]uint64{},
	}
	l.reporter = reporter{leader: l, lastSent: map[ids.Node]sentEvent{}}
	l.ctx, l.stop = context.WithCancel(g.ctx)
	l.used.begin()
	l.born.begin()
	g.leaderID.Store(uint64(g.host.self))
	if term != g.resumed {
		g.host.totals.elections.Add(1)
		g.host.tasks.Go(l.begin)
	}
	return l
}

// begin makes sure of a first entry, by which the leader learns what is committed.
func (l *leader) begin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tickDue = l.tickDue || l.inFlight == 0 && !l.reporter.established.Load()
	l.propose()
}

// accept takes a sender's batches, and reports false if the term is over.
func (l *leader) accept(sender ids.Sender, level format.Level, batches [][]byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return false
	}
	l.format = max(l.format, level)
	taken := l.runs[sender.Node]
	for _, batch := range batches {
		header, err := machine.PeekBatch(batch)
		if err != nil || header.Sender != sender {
			l.host.logger.Error("a peer sent a malformed batch", "peer", sender.Node, l.host.describe(l.group.id))
			break
		}
		if taken.incarnation != sender.Incarnation || header.Sequence < taken.first || header.Sequence > taken.next {
			taken = run{sender.Incarnation, header.Sequence, header.Sequence}
		}
		// The queue ignores a repeat anyway. This spares writing it again.
		if header.Sequence == taken.next {
			taken.next++
			l.enqueue(batch)
		}
		if machine.HasCommands(batch) {
			l.used.mark()
			l.gathering.arrived(sender.Node, time.Now())
		}
	}
	l.runs[sender.Node] = taken
	l.propose()
	return true
}

// tick proposes an entry, if only to tell the queue the time.
func (l *leader) tick() { l.add() }

// add proposes items of the leader's own.
func (l *leader) add(items ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, item := range items {
		l.enqueue(item)
	}
	l.tickDue = true
	l.propose()
}

func (l *leader) enqueue(item []byte) {
	l.items = append(l.items, item)
	l.itemBytes += len(item)
}

// committed makes room for further entries.
func (l *leader) committed(entries int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopwatch.committed(entries)
	l.inFlight = max(l.inFlight-entries, 0) // Raft may have carried one over from an earlier leader.
	if l.inFlight == 0 {
		l.gathering.committed(time.Now())
	}
	l.propose()
	l.shareCommit()
}

// propose is called with mu held, which keeps entries in order. Raft's queue has room for them.
// Nobody waits for Raft's answer: the applier sees each commit, and any failure ends the term.
func (l *leader) propose() {
	for (l.tickDue || len(l.items) > 0 && l.replicated()) && l.hasRoom() && !l.ended && !l.paused && !l.gathers() {
		l.inFlight++
		l.gathering.proposed(time.Now())
		l.stopwatch.proposed(l.inFlight)
		l.group.raft.ApplyLog(raft.Log{Data: l.nextEntry()}, 0)
	}
}

// gathers reports whether a small entry should wait for senders that are about to come back.
func (l *leader) gathers() bool {
	wait := l.gathering.wait(time.Now())
	switch {
	case wait <= 0 || l.tickDue || l.itemBytes >= overlapBytes:
		if l.gathered != nil {
			l.gathered.Stop()
		}
		return false
	case l.gathered == nil:
		l.gathered = time.AfterFunc(wait, l.retry)
	default:
		l.gathered.Reset(wait)
	}
	return true
}

// replicated is false while a rebuilt queue has votes on too few of its replicas, so that a commit
// would not mean a majority of them. Commands wait meanwhile. The caller holds mu.
func (l *leader) replicated() bool {
	if g := l.group; !l.spread {
		q := l.host.table.QueueByID(g.id)
		l.spread = q == nil || g.epoch != q.Epoch || 2*len(votersOf(g.latest())) > len(l.host.kept(q))
	}
	return l.spread
}

// retry proposes what replicated or gathers held back.
func (l *leader) retry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.propose()
}

func (l *leader) hasRoom() bool {
	return l.inFlight == 0 || l.inFlight < maxEntriesInFlight && l.itemBytes >= min(overlapBytes<<(l.inFlight-1), maxEntryBytes)
}

func (l *leader) nextEntry() []byte {
	h := l.host
	var configure []byte
	level := max(l.format, h.table.Format())
	if q := h.table.QueueByID(l.group.id); q != nil && q.Configured > l.configured {
		l.configured, configure = q.Configured, machine.AppendConfigure(nil, level, q.Configured, q.Behaviour.Settings)
	}
	n := 0
	for size := machine.HeaderSize + len(configure); n < len(l.items) && l.replicated() && size < maxEntryBytes; n++ {
		size += len(l.items[n])
		l.itemBytes -= len(l.items[n])
	}
	header := machine.Header{Format: level, Now: h.now(), ColdStart: h.table.ColdStart()}
	if sender := h.cluster.Sender(); sender.Incarnation != 0 {
		header.Leader = sender
	}
	// Join, unlike make, does not zero the memory first.
	entry := bytes.Join(append([][]byte{machine.AppendHeader(nil, header), configure}, l.items[:n]...), nil)
	l.items, l.tickDue = slices.Delete(l.items, 0, n), false
	return entry
}

func (l *leader) matched(follower topology.Replica, index uint64) {
	l.mu.Lock()
	l.matches[follower] = index
	l.shareCommit()
	l.mu.Unlock()
	l.group.progress.Fire()
}

// match is the last index that a replica is known to have on disk.
func (l *leader) match(replica topology.Replica) uint64 {
	if replica == l.group.self() {
		last, _ := l.group.last()
		return last
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.matches[replica]
}

// slowest is the lowest match among the reachable replicas.
func (l *leader) slowest() uint64 {
	lowest, _ := l.group.last()
	for _, server := range l.group.latest().Servers {
		if replica := replicaOf(server.ID); l.host.reaches(replica) {
			lowest = min(lowest, l.match(replica))
		}
	}
	return lowest
}

// end sends the senders away. They keep every batch until it is applied, so nothing is lost.
func (l *leader) end() {
	l.stop()
	l.mu.Lock()
	l.ended, l.items, l.itemBytes = true, nil, 0
	senders := slices.Collect(maps.Keys(l.runs))
	clear(l.runs)
	l.mu.Unlock()
	for _, node := range senders {
		l.host.peers.redirect(node, l.group.id)
	}
}
