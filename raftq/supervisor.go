package raftq

import (
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

const (
	// reviewEvery is how often awake replicas are reviewed.
	reviewEvery = time.Second
	// fullReviewEvery is how often all are. It catches a clock that was stepped, and retries what failed.
	fullReviewEvery = 10 * time.Second
)

// supervisor compares the replicas with the table, the peerings and the clock. One goroutine runs it,
// and whatever may take long is a task.
type supervisor struct {
	*Host
	replacing  map[ids.Queue]time.Time // suspect replicas, and when their replacement was asked for
	deleting   atomic.Bool
	tombstones bool // some tombstone may name this node
}

func (s *supervisor) run() {
	var first ids.Incarnation
	s.changed.Await(s.ctx, func() bool {
		first = s.cluster.Sender().Incarnation
		return first != 0
	})
	if first == 0 || s.clock.Await(s.ctx) != nil || s.damage.load(ids.Version(first)) != nil {
		return // The host is closing, or the log has failed and is stopping the node.
	}
	s.countLostWithRestart()
	s.active.Store(true)
	s.changed.Fire()
	s.work.add(nil, true)
	s.peers.sendRunsToAll()
	s.reportUnknownGroups()
	s.tasks.Go(s.replicas.scrub)

	often, seldom := time.NewTimer(wake.UntilTick(reviewEvery)), time.NewTicker(fullReviewEvery)
	defer often.Stop()
	defer seldom.Stop()
	for {
		select {
		case <-s.work.wake:
			s.doWork()
		case now := <-often.C:
			s.tick(now)
			often.Reset(wake.UntilTick(reviewEvery))
		case <-seldom.C:
			s.reviewAll()
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *supervisor) doWork() {
	if s.history.fresh.Swap(false) {
		s.tasks.Go(s.damage.checkLateRuns)
	}
	queues, all, peers := s.work.take()
	if all {
		s.reviewAwake() // They have clients waiting, so they go first.
		s.reviewAll()
	}
	for q := range queues {
		if own := s.senders.live(q); own != nil {
			s.senders.pool.Review(own)
		}
		s.review(q)
	}
	for _, node := range peers {
		s.comparisons.sendPositions(node)
		for _, r := range s.work.allAwake() {
			if lead := r.leader(); lead != nil {
				lead.tell(func(m *machine.Machine) []report { return lead.reporter.remind(m, node) })
			}
		}
	}
}

func (s *supervisor) tick(now time.Time) {
	s.senders.pool.Tick(now)
	_, _ = s.history.store() // A failure is the log's, which stops the node.
	if s.reviewAwake() > 0 {
		s.peers.showPosition()
	}
	for _, q := range s.log.Pinning() {
		if r := s.replicas.existing(q); r != nil {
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
	for own := range s.senders.pool.All() {
		s.senders.pool.Review(own)
	}
	for q := range s.table.Queues() {
		s.review(q.ID)
	}
	for _, id := range s.recovery.undecided.list() {
		if s.deleted(id) {
			s.recovery.undecided.remove(id)
		}
	}
	for r := range s.replicas.all() {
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
	r := s.replicas.existing(id)
	if q == nil {
		s.tombstones = true
		delete(s.replacing, id)
	}
	switch {
	case r != nil && (r.epoch != epoch || s.damage.suspects(id, epoch)):
		s.retire(r)
	case !placed:
		if q != nil && (s.orphaned(q) || s.recovery.undecided.has(q)) {
			s.elections.search(id, inBackground) // No replica here would notice a change.
		}
	case s.damage.suspects(id, epoch):
		s.replace(q)
	default:
		delete(s.replacing, id)
		if r == nil {
			r = s.replicas.place(id)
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
		s.replicas.byQueue.Delete(r.id)
		s.work.add([]ids.Queue{r.id}, false)
	})
}
