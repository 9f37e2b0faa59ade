package raftq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// probeTimeout gives up on a replica whose peering is up but that does not answer.
	probeTimeout = 3 * time.Second
	// stragglerWait is how long a probe waits for the last replicas once a majority has answered.
	stragglerWait = 50 * time.Millisecond
	// campaignsPerCandidate is how often the best candidate may lose before the next is tried.
	campaignsPerCandidate = 3
)

// elections finds the leaders of queues, and has them elected.
type elections struct {
	*env
	peers    *peers
	senders  *senders
	recovery *recovery
	searches searches
}

// search makes sure that the queue gets a leader, and tells this node's sender who it is.
func (es *elections) search(q ids.Queue, how urgency) {
	if s := es.searches.begin(q, how); s != nil {
		es.tasks.Go(func() { es.runSearch(q, s) })
	}
}

func (es *elections) runSearch(q ids.Queue, s *search) {
	election := election{elections: es}
	var leader ids.Node
	for pause, over := (backoff{}), false; ; {
		changed := es.changed.Next()
		es.searches.inTurn(es.ctx, s, func() { leader, over = election.attempt(q) })
		if over || !pause.wait(es.ctx, changed) {
			break
		}
	}
	es.searches.end(q)
	if own := es.senders.live(q); own != nil && leader != 0 {
		own.LeaderFound(leader)
	}
}

// needsLeader reports whether anyone on this node still has a use for the queue's leader.
func (es *elections) needsLeader(q *topology.Queue) bool {
	_, placed := es.placed(q)
	s := es.senders.live(q.ID)
	return placed || s != nil && s.Waits() || es.orphaned(q) || es.recovery.undecided.has(q)
}

// probeResult is one replica's answer to a probe.
type probeResult struct {
	topology.Replica
	*queuepb.ProbeReply
	voters []topology.Replica
}

// election is the state of one search. Every node that searches ranks the candidates alike, so
// they all ask the same one to stand.
type election struct {
	elections *elections
	lost      int // campaigns
}

// attempt returns the queue's leader, if it finds one, and whether the search is over.
func (e *election) attempt(id ids.Queue) (leader ids.Node, over bool) {
	es := e.elections
	q := es.table.QueueByID(id)
	if q == nil || !es.active.Load() {
		return 0, es.deleted(id)
	}
	if !es.needsLeader(q) {
		return 0, true
	}
	probes := es.peers.probeAll(es.ctx, q)
	var term uint64
	for _, s := range probes {
		term = max(term, s.Term)
	}
	for _, s := range probes {
		if s.Leading && s.Term == term {
			es.recovery.resume(q)
			return s.Node, true
		}
	}
	// A node that cannot hold its lease is the likelier one to be cut off, and deposes nobody.
	if followsAbsent(probes) && !es.cluster.Leased() {
		return 0, false
	}
	candidates := es.candidates(probes)
	if len(candidates) == 0 {
		return 0, es.recovery.recover(q, probes)
	}
	candidate := candidates[e.lost/campaignsPerCandidate%len(candidates)]
	if !es.peers.campaign(id, candidate.Replica, &queuepb.Campaign{Term: term}) {
		e.lost++
		return 0, false
	}
	es.recovery.resume(q)
	return candidate.Node, true
}

func (p *peers) campaign(q ids.Queue, candidate topology.Replica, c *queuepb.Campaign) bool {
	ctx, cancel := context.WithTimeout(p.ctx, probeTimeout)
	defer cancel()
	reply, _ := p.request(ctx, q, candidate, &queuepb.Envelope{Body: &queuepb.Envelope_Campaign{Campaign: c}})
	return reply.GetOk()
}

// probe leaves Standing nil if the replica did not answer.
func (p *peers) probe(ctx context.Context, q ids.Queue, replica topology.Replica) probeResult {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, _ := p.request(ctx, q, replica, &queuepb.Envelope{Body: &queuepb.Envelope_Probe{Probe: &queuepb.Probe{}}})
	s := probeResult{Replica: replica, ProbeReply: reply.GetProbeReply()}
	for _, v := range s.GetVoters() {
		s.voters = append(s.voters, topology.Replica{Node: ids.Node(v.Node), Epoch: ids.Version(v.Epoch)})
	}
	return s
}

// probeAll returns the answers in the table's order. It leaves slow replicas out only if the others
// can do without them.
func (p *peers) probeAll(ctx context.Context, q *topology.Queue) []probeResult {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan probeResult, len(q.Replicas))
	for _, replica := range q.Replicas {
		p.tasks.Go(func() { answers <- p.probe(ctx, q.ID, replica) })
	}
	var probes []probeResult
	var enough <-chan time.Time
	for waiting := len(q.Replicas); waiting > 0; waiting-- {
		select {
		case s := <-answers:
			if s.ProbeReply != nil {
				probes = append(probes, s)
			}
			if enough == nil && 2*len(probes) > len(q.Replicas) && !followsAbsent(probes) && len(p.candidates(probes)) > 0 {
				enough = time.After(stragglerWait)
			}
		case <-enough:
			waiting = 0
		case <-ctx.Done():
			return nil
		case <-p.ctx.Done():
			return nil
		}
	}
	slices.SortFunc(probes, func(a, b probeResult) int {
		return cmp.Compare(slices.Index(q.Replicas, a.Replica), slices.Index(q.Replicas, b.Replica))
	})
	return probes
}

// followsAbsent reports whether some replica follows a leader that has not answered.
func followsAbsent(probes []probeResult) bool {
	return slices.ContainsFunc(probes, func(s probeResult) bool {
		return s.Follows != 0 && !slices.ContainsFunc(probes, func(t probeResult) bool { return t.Node == ids.Node(s.Follows) })
	})
}

// candidates returns the voters that a majority would vote for, best first.
func (e *env) candidates(probes []probeResult) []probeResult {
	candidates := slices.DeleteFunc(slices.Clone(probes), func(c probeResult) bool {
		wouldVote := func(r topology.Replica) bool {
			return slices.ContainsFunc(probes, func(s probeResult) bool { return s.Replica == r && s.Filled && compareLogs(s, c) <= 0 })
		}
		return !c.Filled || !slices.Contains(c.voters, c.Replica) || !majority(c.voters, wouldVote)
	})
	slices.SortStableFunc(candidates, func(a, b probeResult) int {
		return cmp.Or(compareLogs(b, a), compareBools(e.shouldLead(b.Node), e.shouldLead(a.Node)), cmp.Compare(b.Reach, a.Reach))
	})
	return candidates
}

func compareLogs(a, b probeResult) int {
	return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
