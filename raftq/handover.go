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
		if lead := r.leader(); lead != nil && ctx.Err() == nil {
			defer context.AfterFunc(ctx, lead.stop)()
			handovers.Go(func() error {
				lead.stepDown()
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
		if lead := r.leader(); lead != nil && !lead.group.alone() {
			n++
		}
	}
	return n
}

// successors returns the voters that could take over now, in the table's order.
func (l *leader) successors() []topology.Replica {
	q := l.host.table.QueueByID(l.group.id)
	if q == nil {
		return nil
	}
	voters := votersOf(l.group.latest())
	return slices.DeleteFunc(slices.Clone(l.host.kept(q)), func(s topology.Replica) bool {
		return s.Node == l.host.self || !slices.Contains(voters, s) || !l.host.shouldLead(s.Node) || !l.keepsUp(s)
	})
}

// stepDown hands over to anyone.
func (l *leader) stepDown() {
	for _, successor := range l.successors() {
		if l.handOver(successor) {
			return
		}
	}
}

// misplaced reports whether another replica may be better placed to lead.
func (l *leader) misplaced(q *topology.Queue) bool {
	h := l.host
	return len(q.Replicas) > 1 && (!h.shouldLead(h.self) ||
		l.born.age() > shortestTerm && (q.Replicas[0].Node != h.self && h.reaches(q.Replicas[0]) || h.missesLiveMember()))
}

// yield hands over to a replica that reaches more nodes, or to the table's first choice if that reaches as many.
func (l *leader) yield(q *topology.Queue) {
	h := l.host
	if !h.shouldLead(h.self) {
		l.stepDown()
		return
	}
	for _, successor := range l.successors() {
		reach, own := h.peers.probe(l.ctx, q.ID, successor).GetReach(), h.reach()
		if (reach > own || reach == own && successor == q.Replicas[0]) && l.handOver(successor) {
			return
		}
	}
}

// handOver lets a successor catch up and campaign. Its request for votes then ends this term.
func (l *leader) handOver(successor topology.Replica) bool {
	l.pause(true)
	defer l.pause(false)
	level := l.group.progress.AwaitFor(l.ctx, handoverWait, func() bool {
		last, _ := l.group.last()
		return l.drained() && l.match(successor) == last
	})
	return level && l.host.peers.campaign(l.group.id, successor, &queuepb.Campaign{Term: l.term})
}

func (l *leader) pause(paused bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paused = paused
	l.propose()
}

func (l *leader) drained() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inFlight == 0
}
