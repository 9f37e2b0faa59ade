package raftq

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

const (
	// leaderlessWait is how long a replica leaves an election to whoever began it.
	leaderlessWait = 2 * time.Second
	// silentLeaderWait is how long a follower hears nothing before it asks whether its leader still leads.
	silentLeaderWait = 4 * idleAfter
	// closerWait is how long a leader leaves a closed queue's removal to the client that closed it.
	closerWait = time.Second
)

// review starts whatever the replica needs. It runs on the supervisor's goroutine.
func (r *replica) review(q *topology.Queue) {
	if r.ctx.Err() != nil {
		return // It has halted, or is being replaced.
	}
	g := r.awake.Load()
	if r.stream != nil {
		r.reviewStream(g)
	}
	if g == nil {
		if r.mustWake(q) {
			r.host.elections.search(r.id, inBackground)
		} else {
			r.setAlarm()
		}
	} else if lead := g.leader.Load(); lead != nil {
		lead.review(q)
	} else if g.leaderSuspect() {
		g.heard.mark()
		r.host.elections.search(r.id, inBackground)
	}
}

// leaderSuspect reports whether a follower has reason to doubt that there is a leader.
func (g *group) leaderSuspect() bool {
	leader := g.following()
	if leader == 0 || !majority(votersOf(g.latest()), g.remains) {
		return g.heard.age() > leaderlessWait
	}
	return !g.host.mesh.Reachable(leader) || g.heard.age() > silentLeaderWait
}

func (l *leader) review(q *topology.Queue) {
	g, h := l.group, l.host
	if !majority(votersOf(g.latest()), g.remains) {
		h.elections.search(g.id, inBackground) // Nothing can commit again until the queue is restarted.
		return
	}
	if !l.reporter.established.Load() {
		return
	}
	var endings [][]byte
	var behind, closed, canSleep bool
	g.read(func(m *machine.Machine) {
		for _, progress := range m.Senders() {
			if h.table.Ended(progress.Sender) {
				endings = append(endings, machine.AppendEndSender(nil, progress.Sender))
			}
		}
		deadline, timed := m.Deadline()
		behind = len(endings) > 0 || m.Configured() < q.Configured || m.ColdStart() < h.table.ColdStart() || m.NeedsForwarder() || timed && deadline < h.now()
		closed, _ = m.Closed()
		canSleep = l.canSleep(m)
		l.labelIfDue(m)
	})

	if g.leads() == nil {
		return // Without a majority, anything proposed would only pile up.
	}
	l.retry()
	if behind {
		l.add(endings...)
	}
	switch {
	case closed:
		if l.closedAt.IsZero() {
			l.closedAt = time.Now()
		} else if time.Since(l.closedAt) > closerWait {
			l.deleteQueue()
		}
	case !h.settled(g.latest(), q):
		h.tasks.GoOnce(&l.reconciles, l.reconcile)
	case canSleep && !behind:
		h.tasks.GoOnce(&g.busy, l.sleepInTurn)
	case l.misplaced(q):
		h.tasks.GoOnce(&l.reconciles, func() { l.yield(q) })
	}
}

// deleteQueue removes a closed queue from the catalog.
func (l *leader) deleteQueue() {
	l.host.tasks.GoOnce(&l.deletes, func() { l.host.submit(l.host.ctx, topology.DeleteQueue{ID: l.group.id}) })
}
