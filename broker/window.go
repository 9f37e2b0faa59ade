package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/budget"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// window bounds one connection's publishes that have no outcome yet, counting a copy for each queue.
type window struct {
	budget        *budget.Budget
	account       *budget.Account
	copies, bytes atomic.Int64
	changed       wake.Signal // there may be room, or the node's state differs

	anyWaiting atomic.Bool
	mu         sync.Mutex
	waiting    map[*Publisher]struct{} // those that were told ErrBlocked
}

// Publishers are blocked while this many copies, or this many bytes, await their outcome.
const (
	maxPendingCopies = 32 << 10
	maxPendingBytes  = 16 << 20
)

func (w *window) add(copies, bytes int) {
	w.copies.Add(int64(copies))
	w.bytes.Add(int64(bytes))
	w.account.Add(bytes)
}

func (w *window) hasRoom() bool {
	return w.copies.Load() < maxPendingCopies && w.budget.Within(int(w.bytes.Load()), maxPendingBytes)
}

func (w *window) addWaiting(p *Publisher) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting == nil {
		w.waiting = map[*Publisher]struct{}{}
	}
	w.waiting[p] = struct{}{}
	w.anyWaiting.Store(true)
}

func (w *window) takeWaiting() map[*Publisher]struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiting := w.waiting
	w.waiting = nil
	w.anyWaiting.Store(false)
	return waiting
}

// Account is the connection's part of the node's budget, to which a front adds what it buffers.
func (c *Conn) Account() *budget.Account { return c.window.account }

// HasRoom reports whether the connection may have more publishes under way. A front stops reading while it may not.
func (c *Conn) HasRoom() bool { return c.window.hasRoom() }

// AwaitRoom reports false if ctx ended first.
func (c *Conn) AwaitRoom(ctx context.Context) bool { return c.window.changed.Await(ctx, c.HasRoom) }

// Blocked says why publishes are held for longer than a moment, or is "". As in RabbitMQ, an alarm
// does not concern a connection that never publishes.
func (c *Conn) Blocked() string {
	switch {
	case time.Duration(c.broker.registry.unleased.Load()) >= blockAfter:
		return "cut off from the majority of the cluster"
	case c.publishes.Load():
		return c.broker.AlarmIn(c.vhost)
	}
	return ""
}

// mayPublish must be asked after the publish was read: only then does the lease vouch for every
// change that its author can know of.
func (c *Conn) mayPublish() bool {
	return c.HasRoom() && c.broker.AlarmIn(c.vhost) == "" && c.broker.cluster.Leased()
}

// reviewBlocked wakes the blocked publishers if they may go on, or if the wait has become a long one.
func (c *Conn) reviewBlocked() {
	blocked := c.Blocked() != ""
	changed := c.blocked.Swap(blocked) != blocked
	if changed {
		c.signals.wake(&c.changed)
	}
	c.resumePublishers(changed)
}

func (c *Conn) resumePublishers(always bool) {
	c.window.changed.Fire()
	if c.window.anyWaiting.Load() && (always || c.mayPublish()) {
		for p := range c.window.takeWaiting() {
			c.signals.wake(&p.waker)
		}
	}
}
