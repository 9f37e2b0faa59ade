package raftq

import (
	"maps"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// undecided holds the queues that, as far as this node has found, wait for a person to accept a loss.
// Its senders with them fail, so that no client waits with them.
type undecided struct {
	mu     sync.Mutex
	queues map[ids.Queue]wait
}

type wait struct {
	epoch ids.Version
	// spent is an incarnation whose sender was known to the queue before it was failed.
	spent ids.Incarnation
}

func (u *undecided) has(q *topology.Queue) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	w, ok := u.queues[q.ID]
	return ok && w.epoch == q.Epoch
}

// add reports whether the queue is new here.
func (u *undecided) add(q *topology.Queue, spent ids.Incarnation) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	w, known := u.queues[q.ID]
	if known = known && w.epoch == q.Epoch; !known {
		w = wait{epoch: q.Epoch}
	}
	if u.queues == nil {
		u.queues = map[ids.Queue]wait{}
	}
	w.spent = max(w.spent, spent)
	u.queues[q.ID] = w
	return !known
}

func (u *undecided) get(id ids.Queue) (wait, bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	w, ok := u.queues[id]
	return w, ok
}

func (u *undecided) remove(id ids.Queue) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.queues, id)
}

func (u *undecided) list() []ids.Queue {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Keys(u.queues))
}

func (rc *recovery) awaitDecision(q *topology.Queue) {
	if rc.undecided.add(q, 0) {
		rc.logger.Error("a queue has lost a majority of its copies and may lack confirmed messages, so it waits: "+
			"bring a copy back, or run trefoil accept-loss", rc.describe(q.ID))
	}
	if s := rc.senders.live(q.ID); s != nil {
		rc.senders.pool.Review(s)
		if s.Contacted() {
			rc.undecided.add(q, s.ID().Sender.Incarnation)
		}
	}
}

// resume ends the wait of a queue that has a leader after all. In the same epoch the queue may
// remember a sender that has failed here, and only a new incarnation can begin another.
func (rc *recovery) resume(q *topology.Queue) {
	if w, ok := rc.undecided.get(q.ID); ok {
		if w.epoch == q.Epoch && w.spent != 0 {
			rc.cluster.Resign(w.spent)
		}
		rc.undecided.remove(q.ID)
	}
}
