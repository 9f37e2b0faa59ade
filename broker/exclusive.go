package broker

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// parallelRemovals is how many exclusive queues a node deletes at once: enough to share the
	// catalog's commits, and few enough to leave it time for its lease.
	parallelRemovals = 64
	// removalRetryPause separates attempts to reach the catalog.
	removalRetryPause = 250 * time.Millisecond
)

// noteExclusive remembers the outcome of an exclusive declaration for Close.
func (c *Client) noteExclusive(change topology.DeclareQueue, q ids.Queue, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if errs.KindOf(err) == errs.Failed {
		c.inDoubt = append(c.inDoubt, change)
	}
	if err != nil {
		return
	}
	if c.exclusive == nil {
		c.exclusive = map[ids.Queue]struct{}{}
	}
	if len(c.exclusive) > c.pruneAt {
		maps.DeleteFunc(c.exclusive, func(q ids.Queue, _ struct{}) bool { return c.broker.table.QueueByID(q) == nil })
		c.pruneAt = 2 * len(c.exclusive)
	}
	c.exclusive[q] = struct{}{}
}

// Close deletes the client's exclusive queues. If ctx ends first, that goes on in the background.
// No other call may be running, or follow.
func (c *Client) Close(ctx context.Context) {
	c.recount(func(s *share) { *s = share{} })
	if len(c.exclusive) == 0 && len(c.inDoubt) == 0 {
		return
	}
	done := make(chan struct{})
	if c.broker.spawn(func() { defer close(done); c.removeExclusive() }) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (c *Client) removeExclusive() {
	var removals sync.WaitGroup
	slots := c.broker.removals
	remove := func(q ids.Queue) {
		if c.broker.table.QueueByID(q) == nil {
			return
		}
		slots <- struct{}{}
		removals.Go(func() {
			// Closing makes the queue count what it discards. It is deleted whatever the answer.
			_, _ = c.closeQueue(c.broker.ctx, q, false, false)
			c.insist(topology.DeleteQueue{ID: q})
			<-slots
		})
	}
	for q := range c.exclusive {
		remove(q)
	}
	for _, change := range c.inDoubt {
		remove(c.insist(change).Queue) // Declaring again is the one way to learn the outcome.
	}
	removals.Wait()
}

// insist submits a change until the catalog decides on it. It gives up with the incarnation,
// whose end deletes the exclusive queues anyway.
func (c *Client) insist(change topology.Change) topology.Result {
	for {
		result, err := c.submit(c.broker.ctx, change)
		if !(errs.KindOf(err) == errs.Failed) || !pause(c.broker.ctx, removalRetryPause) {
			return result
		}
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
