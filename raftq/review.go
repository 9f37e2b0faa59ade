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
	silentLeaderWait = 3 * idleAfter
	// closerWait is how long a leader leaves a closed queue's removal to the client that closed it.
	closerWait = time.Second
)

// review starts whatever the replica needs. It runs on the supervisor's goroutine.
func (r *replica) review(q *topology.Queue) {
	if r.ctx.Err() != nil {
		return // It has halted, or is being replaced.
	}
	g := r.awake.Load()
	if g == nil {
		if r.mustWake(q) {
			r.host.search(r.id, inBackground)
		} else {
			r.setAlarm()
		}
	} else if reign := g.leader.Load(); reign != nil {
		reign.review(q)
	} else if g.leaderSuspect() {
		g.heard.mark()
		r.host.search(r.id, inBackground)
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

func (r *leader) review(q *topology.Queue) {
	g, h := r.group, r.host
	if !majority(votersOf(g.latest()), g.remains) {
		h.search(g.id, inBackground) // Nothing can commit again until the queue is restarted.
		return
	}
	g.mu.Lock()
	if !r.established {
		g.mu.Unlock()
		return
	}
	m := g.machine
	var endings [][]byte
	for _, progress := range m.Senders() {
		if h.table.Ended(progress.Sender) {
			endings = append(endings, machine.AppendEndSender(nil, progress.Sender))
		}
	}
	behind := len(endings) > 0 || m.Configured() < q.Configured || m.ColdStart() < h.table.ColdStart() || m.NeedsForwarder()
	closed, _ := m.Closed()
	canSleep := r.canSleep()
	g.mu.Unlock()

	if g.leads() == nil {
		return // Without a majority, anything proposed would only pile up.
	}
	r.retry()
	if behind {
		r.add(endings...)
	}
	switch {
	case closed:
		if r.closedAt.IsZero() {
			r.closedAt = time.Now()
		} else if time.Since(r.closedAt) > closerWait {
			r.deleteQueue()
		}
	case !h.settled(g.latest(), q):
		h.tasks.GoOnce(&r.reconciles, r.reconcile)
	case canSleep && !behind:
		h.tasks.GoOnce(&g.busy, r.sleepInTurn)
	case r.misplaced(q):
		h.tasks.GoOnce(&r.reconciles, func() { r.yield(q) })
	}
}

// deleteQueue removes a closed queue from the catalog.
func (r *leader) deleteQueue() {
	r.host.tasks.GoOnce(&r.deletes, func() { r.host.submit(r.host.ctx, topology.DeleteQueue{ID: r.group.id}) })
}
