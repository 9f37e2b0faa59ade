package raftq

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

const (
	// reviewEvery is how often awake replicas are reviewed.
	reviewEvery = time.Second
	// fullReviewEvery is how often all are. It catches a clock that was stepped, and retries what failed.
	fullReviewEvery = 10 * time.Second
)

// agenda is what the supervisor has been asked to look at.
type agenda struct {
	wake chan struct{}

	mu     sync.Mutex
	queues map[ids.Queue]struct{}
	all    bool
	peers  []ids.Node // whose links have come up
	awake  map[*replica]struct{}
}

func (a *agenda) init() {
	a.wake, a.awake = make(chan struct{}, 1), map[*replica]struct{}{}
}

func (a *agenda) add(queues []ids.Queue, all bool) {
	a.mu.Lock()
	if a.queues == nil {
		a.queues = map[ids.Queue]struct{}{}
	}
	for _, q := range queues {
		a.queues[q] = struct{}{}
	}
	a.all = a.all || all
	a.mu.Unlock()
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *agenda) greet(node ids.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Contains(a.peers, node) {
		a.peers = append(a.peers, node)
	}
}

func (a *agenda) take() (queues map[ids.Queue]struct{}, all bool, peers []ids.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	queues, all, peers = a.queues, a.all, a.peers
	a.queues, a.all, a.peers = nil, false, nil
	return queues, all, peers
}

func (a *agenda) setAwake(r *replica, awake bool) {
	a.mu.Lock()
	if awake {
		a.awake[r] = struct{}{}
	} else {
		delete(a.awake, r)
	}
	a.mu.Unlock()
	if !awake {
		a.add([]ids.Queue{r.id}, false)
	}
}

func (a *agenda) allAwake() []*replica {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.awake))
}

// supervisor compares the replicas with the table, the links and the clock. One goroutine runs it,
// and whatever may take long is a task.
type supervisor struct {
	*Host
	reissuing map[ids.Queue]time.Time // suspect replicas, and when their replacement was asked for
	burying   atomic.Bool
	graves    bool // some tombstone may name this node
}

func (h *Host) supervise() {
	var first ids.Incarnation
	h.news.await(h.ctx, never, func() bool {
		first = h.cluster.Sender().Incarnation
		return first != 0
	})
	if first == 0 || h.clock.Await(h.ctx) != nil || h.loadTrust(ids.Version(first)) != nil {
		return // The host is closing, or the log has failed and is stopping the node.
	}
	h.countVanished()
	h.active.Store(true)
	h.news.fire()
	h.agenda.add(nil, true)
	h.testifyToAll()
	h.reportStrays()
	h.tasks.start(h.scrub)

	s := &supervisor{Host: h, reissuing: map[ids.Queue]time.Time{}}
	often, seldom := time.NewTicker(reviewEvery), time.NewTicker(fullReviewEvery)
	defer often.Stop()
	defer seldom.Stop()
	for {
		select {
		case <-h.agenda.wake:
			s.followAgenda()
		case now := <-often.C:
			s.tick(now)
		case <-seldom.C:
			s.reviewAll()
		case <-h.ctx.Done():
			return
		}
	}
}

func (s *supervisor) followAgenda() {
	if s.witness.fresh.Swap(false) {
		s.tasks.start(s.weighLateTestimony)
	}
	queues, all, peers := s.agenda.take()
	if all {
		s.reviewAwake() // They have clients waiting, so they go first.
		s.reviewAll()
	}
	for q := range queues {
		if session := s.session(q); session != nil {
			s.sessions.Review(session)
		}
		s.review(q)
	}
	for _, node := range peers {
		s.sendPositions(node)
		for _, r := range s.agenda.allAwake() {
			if reign := r.reign(); reign != nil {
				reign.remind(node)
			}
		}
	}
}

func (s *supervisor) tick(now time.Time) {
	s.sessions.Tick(now)
	_, _ = s.witness.store() // A failure is the log's, which stops the node.
	if s.reviewAwake() > 0 {
		s.showPosition()
	}
	for _, q := range s.log.Pinning() {
		if r := s.existing(q); r != nil {
			if g := r.awake.Load(); g != nil {
				s.tasks.startOnce(&r.chore, g.takeSnapshot)
			}
		}
	}
	if s.graves && !s.burying.Load() {
		s.bury()
	}
}

func (s *supervisor) reviewAwake() (count int) {
	awake := s.agenda.allAwake()
	for _, r := range awake {
		s.review(r.id)
	}
	return len(awake)
}

func (s *supervisor) reviewAll() {
	for session := range s.sessions.All() {
		s.sessions.Review(session)
	}
	for q := range s.table.Queues() {
		s.review(q.ID)
	}
	for _, id := range s.undecided.list() {
		if s.deleted(id) {
			s.undecided.remove(id)
		}
	}
	for r := range s.allReplicas() {
		if s.table.QueueByID(r.id) == nil {
			s.review(r.id)
		}
	}
	s.dropMoved()
	s.graves = true
}

func (s *supervisor) review(id ids.Queue) {
	q := s.table.QueueByID(id)
	since, placed := s.placed(q)
	r := s.existing(id)
	if q == nil {
		s.graves = true
		delete(s.reissuing, id)
	}
	switch {
	case r != nil && (r.since != since || s.trust.suspects(id, since)):
		s.retire(r)
	case !placed:
		if q != nil && (s.orphaned(q) || s.undecided.has(q)) {
			s.search(id, inBackground) // No replica here would notice a change.
		}
	case s.trust.suspects(id, since):
		s.reissue(q)
	default:
		delete(s.reissuing, id)
		if r == nil {
			r = s.place(id)
		}
		if r != nil {
			r.review(q)
		}
	}
}

// retire ends a replica that the table no longer has. Its data stays until the table says more.
func (s *supervisor) retire(r *replica) {
	if r.retired {
		return
	}
	r.retired = true
	accountable := r.accountable()
	r.cancel()
	s.tasks.start(func() {
		r.close()
		if accountable {
			r.reportDeletion()
		}
		s.replicas.Delete(r.id)
		s.agenda.add([]ids.Queue{r.id}, false)
	})
}
