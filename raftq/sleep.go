package raftq

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// idleAfter is how long a group stays awake without commands at least, and how near a deadline keeps it awake.
const idleAfter = 4 * time.Second

// maxStopping bounds the groups that a node puts to sleep at once. They must not wait behind those that
// wake, or a storm of clients would leave every group awake, and their goroutines would stall the node.
const maxStopping = 16

// While more groups than crowd are awake, one that is seldom used sleeps again after briefly. One that is then
// soon woken no longer counts as such, so queues in steady use do not start and stop over and over.
const (
	crowd      = 2000
	briefly    = 250 * time.Millisecond
	seldomUsed = 2 * idleAfter
)

func (l *leader) idle() bool {
	age := l.used.age()
	return age > idleAfter || age > briefly && l.group.sleptLong && l.host.work.countAwake() > l.host.crowd
}

// canSleep reports whether the queue's state lets it sleep.
func (l *leader) canSleep(m *machine.Machine) bool {
	deadline, hasDeadline := m.Deadline()
	closed, _ := m.Closed()
	lags := l.group.stream != nil && l.group.stream.lags.Load()
	return l.idle() && !closed && !lags && !m.Labelling() && (!hasDeadline || l.host.until(deadline) > idleAfter) &&
		!slices.ContainsFunc(m.Senders(), func(p machine.Progress) bool { return p.EventsSeen < p.LastEvent })
}

// sleepInTurn spreads the work for the queues that one review found idle, so that clients do not wait behind it.
func (l *leader) sleepInTurn() {
	if !wake.Sleep(l.ctx, rand.N(reviewEvery), nil) {
		return
	}
	select {
	case l.host.stopping <- struct{}{}:
		l.sleep()
		<-l.host.stopping
	case <-l.ctx.Done():
	}
}

// sleep stops the group on every reachable replica, unless a command has just come.
func (l *leader) sleep() {
	g := l.group
	if !g.lifecycle.Take(l.ctx) {
		return
	}
	defer g.lifecycle.Release()
	last, _ := g.last()
	if l.ctx.Err() != nil || g.applied.Load() != last || l.slowest() != last || !l.endIfIdle(last) {
		return
	}
	g.dormancy.term.Store(l.term)
	for _, server := range g.latest().Servers {
		if follower := replicaOf(server.ID); follower != g.self() {
			l.host.peers.send(follower.Node, &queuepb.Envelope{Queue: uint64(g.id), ReplicaEpoch: uint64(follower.Epoch), Body: &queuepb.Envelope_Sleep{
				Sleep: &queuepb.Sleep{Term: l.term, LeaderEpoch: uint64(g.epoch), LastIndex: last},
			}})
		}
	}
	g.stop(true)
}

func (l *leader) endIfIdle(last uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now, _ := l.group.last(); !l.idle() || l.inFlight > 0 || len(l.items) > 0 || now != last {
		return false
	}
	l.ended = true
	clear(l.runs) // The senders keep this leader, which their next command wakes.
	l.stop()
	return true
}

// serveSleep applies the log to its end, and stops.
func (r *replica) serveSleep(from ids.Node, s *queuepb.Sleep) error {
	if index, term := r.last(); !r.filled() || index != s.LastIndex || term != s.Term {
		return nil
	}
	_, err := r.whileAwake(func(g *group) (*queuepb.Reply, error) {
		reply, err := g.append(from, &queuepb.Append{
			Term: s.Term, LeaderEpoch: s.LeaderEpoch, PreviousIndex: s.LastIndex, PreviousTerm: s.Term, CommitIndex: s.LastIndex,
		}, nil)
		if reply.GetOk() && r.progress.AwaitFor(g.ctx, idleAfter, func() bool { return r.applied.Load() >= s.LastIndex }) && r.lifecycle.Take(g.ctx) {
			defer r.lifecycle.Release()
			if last, _ := r.last(); g.ctx.Err() == nil && g.raft.CurrentTerm() == s.Term && last == s.LastIndex {
				r.stop(true)
			}
		}
		return reply, err
	})
	return err
}

// rest is what the supervisor remembers of a replica that is not awake.
type rest struct {
	// The configuration in this metadata is known to suit this version of the queue.
	meta  *queuepb.SnapshotMeta
	queue *topology.Queue
	alarm *time.Timer
}

// mustWake reports whether a replica that is not awake has work for a leader.
func (r *replica) mustWake(q *topology.Queue) bool {
	meta, h := r.meta.Load(), r.host
	if meta == nil || !meta.Asleep {
		return true
	}
	snapshot, _, _ := r.log().SnapshotInfo()
	if last, _ := r.log().Last(); last > snapshot {
		return true
	}
	if r.rest.meta != meta || r.rest.queue != q || len(h.kept(q)) < len(q.Replicas) {
		if !h.settled(r.configurationIn(meta), q) {
			return true
		}
		r.rest.meta, r.rest.queue = meta, q
	}
	// A queue that has never woken is empty, so only its expiry cannot wait for a client.
	reconfigured := ids.Version(meta.Configured) < q.Configured && (meta.Configured != 0 || q.Behaviour.Settings.Expires.Set)
	startedCold := meta.TransientSince != nil && ids.Version(*meta.TransientSince) < h.table.ColdStart() && !q.Behaviour.Settings.KeepTransient
	due := meta.DeadlineUnixMs != nil && *meta.DeadlineUnixMs <= h.now()
	return reconfigured || startedCold || due || slices.ContainsFunc(meta.Engaged, func(s *queuepb.Sender) bool {
		return h.table.Ended(ids.Sender{Node: ids.Node(s.Node), Incarnation: ids.Incarnation(s.Incarnation)})
	})
}

// setAlarm has a sleeping replica reviewed at its deadline, if the next full review would be late for it.
func (r *replica) setAlarm() {
	if r.rest.alarm != nil {
		r.rest.alarm.Stop()
		r.rest.alarm = nil
	}
	if deadline := r.meta.Load().DeadlineUnixMs; deadline != nil {
		if wait := r.host.until(*deadline); wait < 2*fullReviewEvery {
			r.rest.alarm = time.AfterFunc(wait, func() { r.host.work.add([]ids.Queue{r.id}, false) })
		}
	}
}
