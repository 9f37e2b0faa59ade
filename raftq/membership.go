package raftq

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// caughtUp is how many entries a replica may lack and still be given a vote or the lead.
	caughtUp = 64
	// stepWait is how long the leader waits for one step to take effect before it leaves the rest
	// to the next review.
	stepWait = time.Second
)

// kept returns the replicas without the next that is to go, which the table lists last.
func (e *env) kept(q *topology.Queue) []topology.Replica {
	last := len(q.Replicas) - 1
	if member, _ := e.table.Member(q.Replicas[last].Node); last >= q.Size() || last > 0 && member.Leaving {
		return q.Replicas[:last:last]
	}
	return q.Replicas
}

// settled reports whether a configuration is the one that the table asks for.
func (e *env) settled(c raft.Configuration, q *topology.Queue) bool {
	voters := votersOf(c)
	return len(e.kept(q)) == len(q.Replicas) && len(c.Servers) == len(q.Replicas) &&
		!slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return !slices.Contains(voters, r) })
}

// givenUp reports whether the table has dropped a replica for good, though its node may well be up.
func (e *env) givenUp(id ids.Queue, r topology.Replica) bool {
	version := e.table.Version() // First, so that the queue is at least as new.
	q := e.table.QueueByID(id)
	return q != nil && r.Epoch <= version && !slices.Contains(q.Replicas, r)
}

func (r *replica) remains(other topology.Replica) bool { return !r.host.givenUp(r.id, other) }

func (r *replica) canAnswer(other topology.Replica) bool {
	return r.host.reaches(other) && r.remains(other)
}

// reconcile changes the group's members, one at a time, towards the table's.
func (l *leader) reconcile() {
	g := l.group
	for l.ctx.Err() == nil {
		q, current := l.host.table.QueueByID(g.id), g.latest()
		if q == nil || l.host.settled(current, q) || !g.progress.AwaitFor(l.ctx, stepWait, func() bool { return g.committed(current) }) {
			return
		}
		kept := l.host.kept(q)
		gone := slices.IndexFunc(current.Servers, func(s raft.Server) bool { return !g.remains(replicaOf(s.ID)) })
		voters := votersOf(current)
		absent := slices.IndexFunc(kept, func(k topology.Replica) bool { return !includes(current, serverID(k)) })
		learning := slices.DeleteFunc(slices.Clone(kept), func(k topology.Replica) bool { return slices.Contains(voters, k) })

		var stepped bool
		switch {
		case gone >= 0:
			stepped = l.remove(replicaOf(current.Servers[gone].ID), voters)
		case absent >= 0:
			server := voter(kept[absent])
			g.raft.AddNonvoter(server.ID, server.Address, 0, stepWait)
			stepped = true
		case len(learning) > 0:
			stepped = l.promote(learning)
		case len(kept) < len(q.Replicas) && includes(current, serverID(q.Replicas[len(kept)])):
			stepped = l.remove(q.Replicas[len(kept)], voters)
		case len(kept) < len(q.Replicas):
			// This lets the node free its copy, so it comes only after the group has let it go.
			l.host.submit(l.ctx, topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: kept})
		}
		if !stepped || !g.progress.AwaitFor(l.ctx, stepWait, func() bool { return !g.committed(current) }) {
			return
		}
		l.retry()
	}
}

func (r *replica) committed(c raft.Configuration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Equal(r.configuration.Servers, c.Servers)
}

// remove takes a member out, unless the rest could not go on without it.
func (l *leader) remove(member topology.Replica, voters []topology.Replica) bool {
	if member == l.group.self() {
		l.stepDown()
		return false
	}
	if !majority(slices.DeleteFunc(voters, func(v topology.Replica) bool { return v == member }), l.group.canAnswer) {
		return false
	}
	l.group.raft.RemoveServer(serverID(member), 0, stepWait)
	return true
}

// promote gives a vote to the first of the new replicas that catches up.
func (l *leader) promote(learning []topology.Replica) bool {
	ready := -1
	if !l.group.progress.AwaitFor(l.ctx, stepWait, func() bool {
		ready = slices.IndexFunc(learning, l.keepsUp)
		return ready >= 0
	}) {
		return false
	}
	server := voter(learning[ready])
	l.group.raft.AddVoter(server.ID, server.Address, 0, stepWait)
	return true
}

func (l *leader) keepsUp(follower topology.Replica) bool {
	last, _ := l.group.last()
	match := l.match(follower)
	return l.host.reaches(follower) && match > 0 && match+caughtUp >= last
}
