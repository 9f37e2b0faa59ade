package machine

import (
	"math/bits"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// delays holds the messages that are not due yet, packed in the order in which they came. Only the
// earliest time among them is looked at until it arrives, so they cost nothing while they wait.
type delays struct {
	tally
	chunks heap[*chunk] // by earliest, which here is the exact time at which a message is first due
	open   *chunk       // the one that still has room, if any
}

// maxBackoff, ten years in milliseconds, is where the pause before a retry stops growing.
const maxBackoff = 10 * 365 * 24 * 60 * 60 * 1000

func newDelays() delays { return delays{chunks: newDeadlineHeap()} }

func (d *delays) push(msg *message) {
	d.add(msg)
	c := d.open
	if c == nil {
		c = new(chunk)
		c.reset(msg)
		c.earliest = msg.due()
		d.insert(c)
		return
	}
	if c.add(msg); c.room == 0 {
		d.open = nil
	}
	c.earliest = min(c.earliest, msg.due())
	d.chunks.fix(c.deadlineAt)
}

// insert adds a chunk whose messages are already tallied.
func (d *delays) insert(c *chunk) {
	d.chunks.push(c)
	if c.room > 0 {
		d.open = c
	}
}

// removeFrom takes from one chunk the messages for which remove is true.
func (d *delays) removeFrom(c *chunk, remove func(message) bool) {
	if c.remove(remove, &d.tally, (*message).due) {
		d.chunks.fix(c.deadlineAt)
		return
	}
	d.chunks.remove(c.deadlineAt)
	if d.open == c {
		d.open = nil
	}
}

func (d *delays) earliest() instant {
	if d.chunks.len() == 0 {
		return never
	}
	return d.chunks.top().earliest
}

// releaseDue lets in the delayed messages whose time has come, in the order of those times.
func (m *Machine) releaseDue() {
	if m.delayed.earliest() > m.clock.now {
		return
	}
	due := heap[message]{less: func(a, b message) bool { return a.precedes(&b) }}
	isDue := func(msg message) bool {
		if msg.due() > m.clock.now {
			return false
		}
		due.push(msg)
		return true
	}
	for m.delayed.earliest() <= m.clock.now {
		m.delayed.removeFrom(m.delayed.chunks.top(), isDue)
		for due.len() > 0 && due.items[0].due() < m.delayed.earliest() {
			msg := due.top()
			due.remove(0)
			m.release(&msg)
		}
	}
}

// release treats a due message like one that is published now, except that it is never refused.
func (m *Machine) release(msg *message) {
	retried := msg.returns > 0
	// A TTL of zero gets its one chance of a consumer, however late this entry is.
	lastChance := !retried && msg.deadline() == msg.due()
	if retried {
		msg.setDelay(0) // Like any returned message, it goes ahead of those published after it.
	}
	switch c, expired := m.nextConsumer(), msg.deadline() <= m.clock.now; {
	case c != nil && (!expired || lastChance) && m.ready.passes(msg):
		m.deliver(c, msg)
	case expired:
		m.deadLetter(msg, queue.Expired)
	default:
		m.ready.push(msg, retried)
		m.followOn()
		m.dropHeads()
	}
	m.followOn()
}

// delayOf returns for how many milliseconds a message that is published now must wait.
func (m *Machine) delayOf(meta *queue.Meta) uint64 {
	delay := min(meta.Delay, horizon/2)
	if meta.DelayIsTime {
		return delay - min(delay, uint64(max(m.clock.wall, 0)))
	}
	return delay + 1 // The clock rounds down, and the message must not be early.
}

// postpone sets the time of a returned message's next delivery, if the queue pauses before one.
// Its TTL runs on, so it waits no longer than that.
func (m *Machine) postpone(msg *message, how queue.Settlement) {
	s := &m.settings
	if how == queue.Requeue && s.RetryFailed || how == queue.Return && s.RetryReturned {
		due := min(m.clock.now.after(backoff(s, msg.returns)+1), msg.deadline())
		msg.setDelay(uint64(due - msg.arrived))
	}
}

// backoff returns the milliseconds to wait after a message's nth return.
func backoff(s *queue.Settings, n uint32) uint64 {
	longest := uint64(maxBackoff)
	if s.RetryMax.Set {
		longest = min(longest, s.RetryMax.Value)
	}
	times := func(pause, factor uint64) uint64 {
		if overflow, product := bits.Mul64(pause, factor); overflow == 0 {
			return min(product, longest)
		}
		return longest
	}
	if !s.RetryMultiplier.Set {
		return times(s.RetryMin.Value, uint64(n))
	}
	pause := min(s.RetryMin.Value, longest)
	for range min(n-1, 64) { // Further steps change nothing: doubling has reached any cap by then.
		pause = times(pause, s.RetryMultiplier.Value)
	}
	return pause
}
