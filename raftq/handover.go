package raftq

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// handoverWait bounds the pause in which a successor must catch up. The leader then goes on.
	handoverWait = 200 * time.Millisecond
	// shortestTerm keeps a leader from handing over for balance right after an election.
	shortestTerm = 2 * time.Second
	// maxHandovers bounds the queues that a stopping node hands over at once.
	maxHandovers = 64
)

// HandOver gives the lead of every queue to another replica, where one can take it. The node leads
// nothing new afterwards, so call it only before Close.
func (h *Host) HandOver(ctx context.Context) {
	h.leaving.Store(true)
	var handovers errgroup.Group
	handovers.SetLimit(maxHandovers)
	for _, r := range h.work.allAwake() {
		if reign := r.leader(); reign != nil && ctx.Err() == nil {
			defer context.AfterFunc(ctx, reign.stop)()
			handovers.Go(func() error {
				reign.stepDown()
				return nil
			})
		}
	}
	_ = handovers.Wait() // They return no errors.
}

// Leading counts the awake queues that this node leads and that another replica could.
func (h *Host) Leading() int {
	n := 0
	for _, r := range h.work.allAwake() {
		if reign := r.leader(); reign != nil && !reign.group.alone() {
			n++
		}
	}
	return n
}

// successors returns the voters that could take over now, in the table's order.
func (r *leader) successors() []topology.Replica {
	q := r.host.table.QueueByID(r.group.id)
	if q == nil {
		return nil
	}
	voters := votersOf(r.group.latest())
	return slices.DeleteFunc(slices.Clone(r.host.kept(q)), func(s topology.Replica) bool {
		return s.Node == r.host.self || !slices.Contains(voters, s) || !r.host.shouldLead(s.Node) || !r.keepsUp(s)
	})
}

// stepDown hands over to anyone.
func (r *leader) stepDown() {
	for _, successor := range r.successors() {
		if r.handOver(successor) {
			return
		}
	}
}

// misplaced reports whether another replica may be better placed to lead.
func (r *leader) misplaced(q *topology.Queue) bool {
	h := r.host
	return len(q.Replicas) > 1 && (!h.shouldLead(h.self) ||
		r.born.age() > shortestTerm && (q.Replicas[0].Node != h.self && h.reaches(q.Replicas[0]) || h.missesLiveMember()))
}

func (h *Host) missesLiveMember() bool {
	return slices.ContainsFunc(h.table.Members(), func(m topology.Member) bool { return m.Live && !h.mesh.Reachable(m.ID) })
}

// yield hands over to a replica that reaches more nodes, or to the table's first choice if that reaches as many.
func (r *leader) yield(q *topology.Queue) {
	h := r.host
	if !h.shouldLead(h.self) {
		r.stepDown()
		return
	}
	for _, successor := range r.successors() {
		reach, own := h.probe(r.ctx, q.ID, successor).GetReach(), h.reach()
		if (reach > own || reach == own && successor == q.Replicas[0]) && r.handOver(successor) {
			return
		}
	}
}

// handOver lets a successor catch up and stand. Its request for votes then ends this leader.
func (r *leader) handOver(successor topology.Replica) bool {
	r.pause(true)
	defer r.pause(false)
	level := r.group.progress.AwaitFor(r.ctx, handoverWait, func() bool {
		last, _ := r.group.last()
		return r.drained() && r.match(successor) == last
	})
	return level && r.host.campaign(r.group.id, successor, &queuepb.Campaign{Term: r.term})
}

func (r *leader) pause(paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = paused
	r.propose()
}

func (r *leader) drained() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inFlight == 0
}
