package broker

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

const (
	// parallelRemovals is how many exclusive queues a node deletes at once: enough to share the
	// catalog's commits, and few enough to leave it time for its lease.
	parallelRemovals = 64
	// removalRetryPause separates attempts to reach the catalog.
	removalRetryPause = 250 * time.Millisecond
)

// exclusiveQueues is what a connection must delete when it closes.
type exclusiveQueues struct {
	mu      sync.Mutex
	queues  map[ids.Queue]struct{}
	pruneAt int                     // size of queues at which deleted ones are weeded out
	inDoubt []topology.DeclareQueue // declarations that may or may not have committed
}

func (e *exclusiveQueues) record(table *routing.Table, change topology.DeclareQueue, q ids.Queue, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if errs.KindOf(err) == errs.Failed {
		e.inDoubt = append(e.inDoubt, change)
	}
	if err != nil {
		return
	}
	if e.queues == nil {
		e.queues = map[ids.Queue]struct{}{}
	}
	if len(e.queues) > e.pruneAt {
		maps.DeleteFunc(e.queues, func(q ids.Queue, _ struct{}) bool { return table.QueueByID(q) == nil })
		e.pruneAt = 2 * len(e.queues)
	}
	e.queues[q] = struct{}{}
}

func (e *exclusiveQueues) all() ([]ids.Queue, []topology.DeclareQueue) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.queues)), e.inDoubt
}

// removeExclusive works in the background, and closes the channel when it is done.
func (c *Conn) removeExclusive() <-chan struct{} {
	done := make(chan struct{})
	queues, inDoubt := c.exclusive.all()
	if len(queues)+len(inDoubt) == 0 || !c.broker.tasks.Go(func() { defer close(done); c.removeQueues(queues, inDoubt) }) {
		close(done)
	}
	return done
}

func (c *Conn) removeQueues(queues []ids.Queue, inDoubt []topology.DeclareQueue) {
	var removals sync.WaitGroup
	slots := c.broker.removals
	remove := func(q ids.Queue) {
		declared := c.broker.table.QueueByID(q)
		if declared == nil {
			return
		}
		slots <- struct{}{}
		removals.Go(func() {
			// Closing makes the queue count what it discards. It is deleted whatever the answer.
			ready, err := c.closeQueue(c.broker.ctx, q, false, false)
			events := c.deletionOf(declared, ready)
			if c.insist(topology.DeleteQueue{ID: q}); err == nil {
				c.broker.Emit(c.actor(), events...)
			}
			<-slots
		})
	}
	for _, q := range queues {
		remove(q)
	}
	for _, change := range inDoubt {
		remove(c.insist(change).Queue) // Declaring again is the one way to learn the outcome.
	}
	removals.Wait()
}

// insist submits a change until the catalog decides on it. It gives up with the incarnation,
// whose end deletes the exclusive queues anyway.
func (c *Conn) insist(change topology.Change) topology.Result {
	for {
		result, err := c.submit(c.broker.ctx, change)
		if errs.KindOf(err) != errs.Failed || !wake.Sleep(c.broker.ctx, removalRetryPause, nil) {
			return result
		}
	}
}
