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

// workQueue is what the supervisor has been asked to look at.
type workQueue struct {
	wake chan struct{}

	mu     sync.Mutex
	queues map[ids.Queue]struct{}
	all    bool
	peers  []ids.Node // whose peerings have come up
	awake  map[*replica]struct{}
}

func (a *workQueue) init() {
	a.wake, a.awake = make(chan struct{}, 1), map[*replica]struct{}{}
}

func (a *workQueue) add(queues []ids.Queue, all bool) {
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

func (a *workQueue) greet(node ids.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Contains(a.peers, node) {
		a.peers = append(a.peers, node)
	}
}

func (a *workQueue) take() (queues map[ids.Queue]struct{}, all bool, peers []ids.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	queues, all, peers = a.queues, a.all, a.peers
	a.queues, a.all, a.peers = nil, false, nil
	return queues, all, peers
}

func (a *workQueue) setAwake(r *replica, awake bool) {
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

func (a *workQueue) allAwake() []*replica {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.awake))
}

// supervisor compares the replicas with the table, the peerings and the clock. One goroutine runs it,
// and whatever may take long is a task.
type supervisor struct {
	*Host
	replacing  map[ids.Queue]time.Time // suspect replicas, and when their replacement was asked for
	deleting   atomic.Bool
	tombstones bool // some tombstone may name this node
}

func (h *Host) supervise() {
	var first ids.Incarnation
	h.changed.Await(h.ctx, func() bool {
		first = h.cluster.Sender().Incarnation
		return first != 0
	})
	if first == 0 || h.clock.Await(h.ctx) != nil || h.loadDamage(ids.Version(first)) != nil {
		return // The host is closing, or the log has failed and is stopping the node.
	}
	h.countLostWithRestart()
	h.active.Store(true)
	h.changed.Fire()
	h.work.add(nil, true)
	h.sendRunsToAll()
	h.reportUnknownGroups()
	h.tasks.Go(h.scrub)

	s := &supervisor{Host: h, replacing: map[ids.Queue]time.Time{}}
	often, seldom := time.NewTicker(reviewEvery), time.NewTicker(fullReviewEvery)
	defer often.Stop()
	defer seldom.Stop()
	for {
		select {
		case <-h.work.wake:
			s.doWork()
		case now := <-often.C:
			s.tick(now)
		case <-seldom.C:
			s.reviewAll()
		case <-h.ctx.Done():
			return
		}
	}
}

func (s *supervisor) doWork() {
	if s.history.fresh.Swap(false) {
		s.tasks.Go(s.checkLateRuns)
	}
	queues, all, peers := s.work.take()
	if all {
		s.reviewAwake() // They have clients waiting, so they go first.
		s.reviewAll()
	}
	for q := range queues {
		if session := s.sender(q); session != nil {
			s.senders.Review(session)
		}
		s.review(q)
	}
	for _, node := range peers {
		s.sendPositions(node)
		for _, r := range s.work.allAwake() {
			if reign := r.leader(); reign != nil {
				reign.remind(node)
			}
		}
	}
}

func (s *supervisor) tick(now time.Time) {
	s.senders.Tick(now)
	_, _ = s.history.store() // A failure is the log's, which stops the node.
	if s.reviewAwake() > 0 {
		s.showPosition()
	}
	for _, q := range s.log.Pinning() {
		if r := s.existing(q); r != nil {
			if g := r.awake.Load(); g != nil {
				s.tasks.GoOnce(&r.busy, g.takeSnapshot)
			}
		}
	}
	if s.tombstones && !s.deleting.Load() {
		s.deleteData()
	}
}

func (s *supervisor) reviewAwake() (count int) {
	awake := s.work.allAwake()
	for _, r := range awake {
		s.review(r.id)
	}
	return len(awake)
}

func (s *supervisor) reviewAll() {
	for session := range s.senders.All() {
		s.senders.Review(session)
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
	s.tombstones = true
}

func (s *supervisor) review(id ids.Queue) {
	q := s.table.QueueByID(id)
	epoch, placed := s.placed(q)
	r := s.existing(id)
	if q == nil {
		s.tombstones = true
		delete(s.replacing, id)
	}
	switch {
	case r != nil && (r.epoch != epoch || s.damage.suspects(id, epoch)):
		s.retire(r)
	case !placed:
		if q != nil && (s.orphaned(q) || s.undecided.has(q)) {
			s.search(id, inBackground) // No replica here would notice a change.
		}
	case s.damage.suspects(id, epoch):
		s.replace(q)
	default:
		delete(s.replacing, id)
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
	s.tasks.Go(func() {
		r.close()
		if accountable {
			r.reportDeletion()
		}
		s.replicas.Delete(r.id)
		s.work.add([]ids.Queue{r.id}, false)
	})
}
