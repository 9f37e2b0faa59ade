package raftq

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// maxBackgroundSearches bounds the searches that probe at once with no client waiting for them.
	maxBackgroundSearches = 32
	// probeTimeout gives up on a replica whose link is up but that does not answer.
	probeTimeout = 3 * time.Second
	// stragglerWait is how long a probe waits for the last replicas once a majority has answered.
	stragglerWait = 50 * time.Millisecond
	// campaignsPerCandidate is how often the best candidate may lose before the next is tried.
	campaignsPerCandidate = 3
)

type urgency bool

const (
	forClient    urgency = true
	inBackground urgency = false
)

// searches are the queues for which this node is finding a leader, or having one elected.
type searches struct {
	slots chan struct{}

	mu     sync.Mutex
	urgent map[ids.Queue]chan struct{} // closed once a client waits
}

func (s *searches) init() {
	s.slots, s.urgent = make(chan struct{}, maxBackgroundSearches), map[ids.Queue]chan struct{}{}
}

func (s *searches) underWay(q ids.Queue) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.urgent[q] != nil
}

// search makes sure that the queue gets a leader, and tells this node's session who it is.
func (h *Host) search(q ids.Queue, how urgency) {
	s := &h.searches
	s.mu.Lock()
	defer s.mu.Unlock()
	urgent, underWay := s.urgent[q]
	if !underWay {
		urgent = make(chan struct{})
		s.urgent[q] = urgent
		h.tasks.start(func() { h.runSearch(q, urgent) })
	}
	if how == forClient {
		select {
		case <-urgent:
		default:
			close(urgent)
		}
	}
}

func (h *Host) runSearch(q ids.Queue, urgent <-chan struct{}) {
	s := &h.searches
	election := election{host: h}
	var leader ids.Node
	for pause := (backoff{}); !h.deleted(q); {
		news := h.news.next()
		select {
		case <-urgent:
			leader = election.attempt(q)
		case s.slots <- struct{}{}:
			leader = election.attempt(q)
			<-s.slots
		case <-h.ctx.Done():
		}
		if leader != 0 || !pause.wait(h.ctx, news) {
			break
		}
	}
	s.mu.Lock()
	delete(s.urgent, q)
	s.mu.Unlock()
	if session := h.session(q); session != nil && leader != 0 {
		session.LeaderFound(leader)
	}
}

// standing is one replica's answer to a probe.
type standing struct {
	topology.Replica
	*queuepb.Standing
	voters []topology.Replica
}

// election is the state of one search. Every node that searches ranks the candidates alike, so
// they all ask the same one to stand.
type election struct {
	host *Host
	lost int // campaigns
}

// attempt returns the queue's leader, or zero if it should be tried again.
func (e *election) attempt(id ids.Queue) ids.Node {
	h := e.host
	q := h.table.QueueByID(id)
	if q == nil {
		return 0
	}
	standings := h.probeAll(q)
	var term uint64
	for _, s := range standings {
		term = max(term, s.Term)
	}
	for _, s := range standings {
		if s.Leading && s.Term == term {
			return s.Node
		}
	}
	// A node that cannot hold its lease is the likelier one to be cut off, and deposes nobody.
	if followsAbsent(standings) && !h.cluster.Leased() {
		return 0
	}
	if candidates := h.candidates(standings); len(candidates) > 0 {
		candidate := candidates[e.lost/campaignsPerCandidate%len(candidates)]
		if h.campaign(id, candidate.Replica, &queuepb.Campaign{Term: term}) {
			return candidate.Node
		}
		e.lost++
	} else if h.beyondRepair(q, standings) {
		best := slices.MaxFunc(standings, func(a, b standing) int { return cmp.Or(compareLogs(a, b), compareBools(a.Filled, b.Filled)) })
		if h.campaign(id, best.Replica, &queuepb.Campaign{Term: term, Refound: true}) {
			return best.Node
		}
	}
	return 0
}

func (h *Host) campaign(q ids.Queue, candidate topology.Replica, c *queuepb.Campaign) bool {
	ctx, cancel := context.WithTimeout(h.ctx, probeTimeout)
	defer cancel()
	reply, _ := h.request(ctx, q, candidate, &queuepb.Envelope{Body: &queuepb.Envelope_Campaign{Campaign: c}})
	return reply.GetOk()
}

// probe leaves Standing nil if the replica did not answer.
func (h *Host) probe(ctx context.Context, q ids.Queue, replica topology.Replica) standing {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, _ := h.request(ctx, q, replica, &queuepb.Envelope{Body: &queuepb.Envelope_Probe{Probe: &queuepb.Probe{}}})
	s := standing{Replica: replica, Standing: reply.GetStanding()}
	for _, v := range s.GetVoters() {
		s.voters = append(s.voters, topology.Replica{Node: ids.Node(v.Node), Since: ids.Version(v.Since)})
	}
	return s
}

// probeAll returns the answers in the table's order.
func (h *Host) probeAll(q *topology.Queue) []standing {
	ctx, cancel := context.WithCancel(h.ctx)
	defer cancel()
	answers := make(chan standing, len(q.Replicas))
	for _, replica := range q.Replicas {
		h.tasks.start(func() { answers <- h.probe(ctx, q.ID, replica) })
	}
	var standings []standing
	var enough <-chan time.Time
	for waiting := len(q.Replicas); waiting > 0; waiting-- {
		select {
		case s := <-answers:
			if s.Standing != nil {
				standings = append(standings, s)
			}
			if enough == nil && 2*len(standings) > len(q.Replicas) && !followsAbsent(standings) {
				enough = time.After(stragglerWait)
			}
		case <-enough:
			waiting = 0
		case <-ctx.Done():
			return nil
		}
	}
	slices.SortFunc(standings, func(a, b standing) int {
		return cmp.Compare(slices.Index(q.Replicas, a.Replica), slices.Index(q.Replicas, b.Replica))
	})
	return standings
}

// followsAbsent reports whether some replica vouches for a leader that has not answered.
func followsAbsent(standings []standing) bool {
	return slices.ContainsFunc(standings, func(s standing) bool {
		return s.Follows != 0 && !slices.ContainsFunc(standings, func(t standing) bool { return t.Node == ids.Node(s.Follows) })
	})
}

// candidates returns the voters that have a majority to ask, best first.
func (h *Host) candidates(standings []standing) []standing {
	answered := func(r topology.Replica) bool {
		return slices.ContainsFunc(standings, func(s standing) bool { return s.Replica == r && s.Filled })
	}
	candidates := slices.DeleteFunc(slices.Clone(standings), func(s standing) bool {
		return !s.Filled || !slices.Contains(s.voters, s.Replica) || !majority(s.voters, answered)
	})
	slices.SortStableFunc(candidates, func(a, b standing) int {
		return cmp.Or(compareLogs(b, a), compareBools(h.shouldLead(b.Node), h.shouldLead(a.Node)), cmp.Compare(b.Reach, a.Reach))
	})
	return candidates
}

// beyondRepair reports whether the table has given up a majority of the group's voters for good, by
// the account of every replica. Only the first replica's node may say so, so that it is said once.
func (h *Host) beyondRepair(q *topology.Queue, standings []standing) bool {
	if q.Replicas[0].Node != h.self || len(standings) < len(q.Replicas) {
		return false
	}
	version := h.table.Version()
	if h.table.QueueByID(q.ID) != q {
		return false
	}
	remains := func(r topology.Replica) bool { return r.Since > version || slices.Contains(q.Replicas, r) }
	return !slices.ContainsFunc(standings, func(s standing) bool { return s.Filled && majority(s.voters, remains) })
}

// shouldLead is false for a member that is under maintenance, on its way out, or on a sick disk.
func (h *Host) shouldLead(node ids.Node) bool {
	member, ok := h.table.Member(node)
	return ok && !member.Draining && !member.Leaving && !h.mesh.Disk(node).Yields
}

func compareLogs(a, b standing) int {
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
