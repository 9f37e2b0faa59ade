package machine

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// deadLetters holds the messages that wait to be forwarded, in the order in which they died.
// One sender at a time, the forwarder, carries the oldest of them, so they also arrive in that order.
type deadLetters struct {
	tally
	window    []letter // the oldest: those that have been handed out, and may have come back
	waiting   []*chunk // all others
	forwarder *sender  // nil if no letter is carried
	carried   int
	retryAt   instant // nothing is handed out before it
	stalled   bool    // a destination has held one up, and they have not all left since
}

type letter struct {
	message
	carried bool
}

const (
	// maxCarried bounds the bodies that a forwarder loads and the publishes that it has in flight.
	// Other letters wait for these to be settled.
	maxCarried = 256
	// retryPause is the milliseconds for which forwarding rests after the forwarder gives a letter
	// back, since the destination that was full or away a moment ago probably still is.
	retryPause = 1000
)

// NeedsForwarder reports that an entry with a live Leader would start forwarding dead letters.
// It is false during the pause before a retry, which Deadline covers.
func (m *Machine) NeedsForwarder() bool {
	return m.letters.messages > 0 && m.letters.forwarder == nil && m.letters.retryAt <= m.clock.now
}

// deadLetter makes a dead letter of a message that is nowhere else, or discards it if the queue has none.
func (m *Machine) deadLetter(msg *message, reason queue.Reason) {
	if !m.settings.DeadLetters {
		m.discard(msg, reason)
		return
	}
	if !failed(reason) {
		m.ready.keys.release(msg)
	}
	msg.reason, msg.timing, msg.lifetime = reason, m.clock.wall, 0
	// A dead letter is new to its next queue, unless it came here marked as a possible second copy.
	msg.redelivered = msg.redelivered && msg.returns == 0
	d := &m.letters
	d.add(msg)
	d.waiting = appendToChunks(d.waiting, msg)
}

// failed reports whether a message died of what consumers did with it.
func failed(reason queue.Reason) bool {
	return reason == queue.Rejected || reason == queue.OverDeliveryLimit
}

// handOutLetters ends each entry. The leader becomes the forwarder only when nobody carries a letter.
func (m *Machine) handOutLetters(leader ids.Sender) {
	d := &m.letters
	if uint64(d.carried) == min(d.messages, maxCarried) || m.clock.now < d.retryAt {
		return
	}
	if d.forwarder == nil {
		if d.forwarder = m.admit(leader); d.forwarder == nil {
			return
		}
	}
	d.fillWindow()
	for i := range d.window {
		if l := &d.window[i]; !l.carried {
			l.carried = true
			d.forwarder.emitAbout(&l.message, DeadLettered, byte(l.reason), 0, uint64(l.diedAt()))
		}
	}
	d.carried = len(d.window)
}

func (d *deadLetters) fillWindow() {
	for len(d.window) < maxCarried && len(d.waiting) > 0 {
		c := d.waiting[0]
		d.window = append(d.window, letter{message: c.head})
		if !c.advance() {
			d.waiting[0], d.waiting = nil, d.waiting[1:]
		}
	}
}

// settleLetter ignores a letter that this sender does not carry.
func (m *Machine) settleLetter(s *sender, how queue.Settlement, id queue.MessageID) {
	d := &m.letters
	if d.forwarder != s {
		return
	}
	at := slices.IndexFunc(d.window, func(l letter) bool { return l.id == id && l.carried })
	if at < 0 {
		return
	}
	if how == queue.Stall {
		d.stalled = m.format >= format.Second
		return
	}
	if how == queue.Park && m.format < format.Second {
		how = queue.Release // The leader has yet to hear that the level rose.
	}
	if d.carried--; d.carried == 0 {
		d.forwarder = nil
	}
	switch how {
	case queue.Ack:
		m.ready.keys.release(&d.window[at].message)
		m.totals.forwarded++
		d.drop(at)
	case queue.Park:
		m.park(&d.window[at].message, d.window[at].reason)
		d.drop(at)
	case queue.Requeue, queue.Return, queue.ReturnUncounted, queue.Release, queue.Reject:
		l := &d.window[at]
		l.carried, l.redelivered = false, l.redelivered || how != queue.Release
		d.retryAt = m.clock.now.after(retryPause)
	default:
		m.discard(&d.window[at].message, discardReasons[how])
		d.drop(at)
	}
}

// drop shifts the front of the window, where most letters are settled.
func (d *deadLetters) drop(at int) {
	d.remove(&d.window[at].message)
	copy(d.window[1:at+1], d.window[:at])
	d.window = d.window[1:]
	if d.messages == 0 {
		*d = deadLetters{}
	}
}

// takeBackFrom returns the letters of a sender that has ended. It may have forwarded any of them.
func (d *deadLetters) takeBackFrom(s *sender) {
	if d.forwarder != s {
		return
	}
	for i := range d.window {
		if l := &d.window[i]; l.carried {
			l.carried, l.redelivered = false, true
		}
	}
	d.forwarder, d.carried = nil, 0
}

func (d *deadLetters) nextRetry(now instant) instant {
	if d.retryAt <= now {
		return never
	}
	return d.retryAt
}
