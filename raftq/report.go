package raftq

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

type totals struct {
	elections, snapshotsTaken, snapshotsInstalled atomic.Uint64
	bodiesRepaired, bodiesLost, replicasReplaced  atomic.Uint64
}

// stopwatch times one of a leader's entries at a time. Its methods run under the leader's mutex.
type stopwatch struct {
	started time.Time
	awaited int          // commits until that of the timed entry; zero while none is timed
	latest  atomic.Int64 // nanoseconds
}

func (s *stopwatch) proposed(inFlight int) {
	if s.awaited == 0 {
		s.started, s.awaited = time.Now(), inFlight
	}
}

func (s *stopwatch) committed(entries int) {
	if s.awaited > 0 && s.awaited <= entries {
		s.latest.Store(int64(time.Since(s.started)))
	}
	s.awaited = max(s.awaited-entries, 0)
}

// Totals counts what this node's replicas have done since it started.
func (h *Host) Totals() queue.Totals {
	t := &h.totals
	return queue.Totals{
		Elections: t.elections.Load(), SnapshotsTaken: t.snapshotsTaken.Load(), SnapshotsInstalled: t.snapshotsInstalled.Load(),
		BodiesRepaired: t.bodiesRepaired.Load(), BodiesLost: t.bodiesLost.Load(), ReplicasReplaced: t.replicasReplaced.Load(),
	}
}

// Reports describes every replica on this node, and wakes none.
func (h *Host) Reports() []queue.Report {
	var reports []queue.Report
	for r := range h.replicas.all() {
		reports = append(reports, r.report())
	}
	for _, id := range h.recovery.undecided.list() {
		if report, ok := h.Report(id); ok && h.replicas.existing(id) == nil {
			reports = append(reports, report)
		}
	}
	return reports
}

// RecentReports is Reports for the replicas that have been awake within a time.
func (h *Host) RecentReports(within time.Duration) (reports []queue.Report) {
	since := h.now() - within.Milliseconds()
	var recent []*replica
	for r := range h.replicas.all() {
		if r.awake.Load() != nil || r.stoppedAt.Load() >= since && r.loaded() {
			recent = append(recent, r)
		}
	}
	reports = make([]queue.Report, len(recent)) // They are too large to grow a slice of.
	for i, r := range recent {
		reports[i] = r.report()
	}
	return reports
}

func (r *replica) loaded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machine != nil
}

// Report describes this node's replica of a queue, if it has one or knows the queue to be undecided.
func (h *Host) Report(q ids.Queue) (queue.Report, bool) {
	if r := h.replicas.existing(q); r != nil {
		return r.report(), true
	}
	return queue.Report{Queue: q, Undecided: true}, h.recovery.isUndecided(q)
}

func (rc *recovery) isUndecided(id ids.Queue) bool {
	q := rc.table.QueueByID(id)
	return q != nil && rc.undecided.has(q)
}

func (r *replica) report() queue.Report {
	report := queue.Report{Queue: r.id, Asleep: r.awake.Load() == nil, Leader: ids.Node(r.leaderID.Load())}
	report.AsleepSince, report.Undecided = r.host.dateOf(r.stoppedAt.Load()), r.host.recovery.isUndecided(r.id)
	if cause := r.halted.Load(); cause != nil {
		report.Halted = *cause
	}
	report.LastIndex, report.Term = r.last()
	report.SnapshotIndex, _, _ = r.stored.Load().SnapshotInfo()
	if lead := r.leader(); lead != nil {
		report.Lag = report.LastIndex - min(report.LastIndex, lead.slowest())
		report.CommitLatency = time.Duration(lead.stopwatch.latest.Load())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if report.Filled = r.filled() && r.loadMachine() == nil; report.Filled {
		report.Applied, report.Counts, report.Active = r.applied.Load(), r.machine.Counts(), r.machine.Active()
		report.Hungry = r.machine.Hungry()
		report.Counts.OldestReadyAt = r.host.dateOf(report.Counts.OldestReadyAt)
		voters := votersOf(r.latestConfiguration())
		report.Voters, report.Learner = len(voters), !slices.Contains(voters, r.self())
	}
	return report
}

// OnDeleted sets who is told the last counts of a deleted queue. Only one of its replicas tells.
func (h *Host) OnDeleted(tell func(*topology.Queue, queue.Counts)) { h.deletions.Store(&tell) }

// accountable reports whether this is the replica that led last or, if none is known to, the first.
func (r *replica) accountable() bool {
	return cmp.Or(ids.Node(r.leaderID.Load()), r.declared.Replicas[0].Node) == r.host.self
}

func (r *replica) reportDeletion() {
	if tell := r.host.deletions.Load(); tell != nil && r.host.deleted(r.id) {
		last := r.report().Counts
		last.Abandoned = r.abandoned()
		(*tell)(r.declared, last)
	}
}

func (r *replica) abandoned() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.machine == nil {
		return false
	}
	closed, byRequest := r.machine.Closed()
	return closed && !byRequest
}

// Replicated returns nil if every queue has all its replicas placed, and this node's are caught-up
// voters. It is then safe to stop another node that answers the same. Anyone may ask, so it names no queue.
func (h *Host) Replicated() error {
	if !h.active.Load() {
		return errors.New("the node has not joined its cluster yet")
	}
	members := slices.DeleteFunc(h.table.Members(), func(m topology.Member) bool { return m.Leaving })
	outsider := func(r topology.Replica) bool {
		_, ok := h.table.Member(r.Node)
		return !ok
	}
	for q := range h.table.Queues() {
		_, placed := h.placed(q)
		switch {
		case q.Exclusive():
		case len(q.Replicas) < min(q.Size(), len(members)) || slices.ContainsFunc(q.Replicas, outsider):
			return errors.New("a queue is short of replicas")
		case placed && !h.upToDate(q):
			return errors.New("a replica on this node is catching up")
		}
	}
	return nil
}

func (h *Host) upToDate(q *topology.Queue) bool {
	r := h.replicas.place(q.ID)
	if epoch, _ := h.placed(q); r == nil || r.epoch != epoch || !r.filled() || r.damaged.Load() ||
		r.ctx.Err() != nil || r.lacks.Load() > caughtUp || h.elections.searches.underWay(q.ID) {
		return false
	}
	// A sleeping copy cannot know what it has missed until it has been held against the others.
	unheard := func(p topology.Replica) bool {
		return p.Node != h.self && (h.isLive(p.Node) || h.reaches(p)) && !h.comparisons.done(p.Node)
	}
	if slices.ContainsFunc(q.Replicas, unheard) {
		return false
	}
	if last, _ := r.last(); last < r.catchUpTo.Load() {
		return false
	}
	return h.settled(r.latestConfiguration(), q)
}

// latestConfiguration is the one that Raft goes by, which a follower may apply only much later.
// An unreadable one is empty, so the replica counts as no voter.
func (r *replica) latestConfiguration() raft.Configuration {
	if g := r.awake.Load(); g != nil {
		return g.latest()
	}
	configuration, _ := r.storedConfiguration()
	return configuration
}

// HasRoom reports whether this node's log would take so many bytes of messages without waiting for disk space.
func (h *Host) HasRoom(bytes int) bool { return h.log.HasRoom(int64(bytes)) }
