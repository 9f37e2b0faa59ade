package machine

import (
	"math"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// settle acts on a list of encoded ids. Nothing is delivered until the end of the list, so
// messages that return together leave again in their order.
func (m *Machine) settle(s *sender, how queue.Settlement, list []byte) {
	var h unacked
	for ; len(list) > 0; list = list[8:] {
		id := queue.MessageID(le.Uint64(list))
		if !m.removeUnacked(s, id, &h) {
			m.settleLetter(s, how, id)
			continue
		}
		if h.parked && how != queue.Ack && how != queue.DiscardDamaged {
			m.putBack(&h.message)
			continue
		}
		switch how {
		case queue.Ack:
			m.ready.keys.release(&h.message)
			m.totals.acknowledged++
		case queue.Requeue, queue.Return:
			m.requeue(&h.message, how)
		case queue.ReturnUncounted:
			h.redelivered = true
			m.putBack(&h.message)
		case queue.Release, queue.Park, queue.Stall:
			m.putBack(&h.message)
		case queue.Reject:
			m.deadLetter(&h.message, queue.Rejected)
		default:
			m.discard(&h.message, discardReasons[how])
		}
	}
}

var discardReasons = [...]queue.Reason{
	queue.DiscardUnroutable: queue.DeadLetterUnroutable,
	queue.DiscardCycle:      queue.DeadLetterCycle,
	queue.DiscardDamaged:    queue.Damaged,
}

// removeUnacked takes a message from a sender, if it holds it, and gives its consumer the room back.
func (m *Machine) removeUnacked(s *sender, id queue.MessageID, into *unacked) bool {
	if !s.held.take(id, into) {
		return false
	}
	m.unhold(s, into)
	if c := into.consumer; c != nil && c.sender != nil {
		c.held--
		m.consumers.reconsider(c)
	}
	return true
}

// unhold takes a message that was a sender's out of the counts.
func (m *Machine) unhold(s *sender, h *unacked) {
	if m.holders(&h.message).remove(&h.message); m.ready.tenants != nil && !s.took(h) {
		m.ready.tenants.settled(&h.message)
	}
}

// requeue returns a message that a client may have seen.
func (m *Machine) requeue(msg *message, how queue.Settlement) {
	msg.redelivered = true
	if msg.returns < math.MaxUint32 {
		msg.returns++
	}
	if how == queue.Return && m.format >= format.Second && msg.unfailed < math.MaxUint16 {
		msg.unfailed++
	}
	switch s := &m.settings; {
	case !exceeds(uint64(msg.returns), s.DeliveryLimit):
		m.postpone(msg, how)
		m.putBack(msg)
	case s.ParkOverLimit && !s.DeadLetters && m.format >= format.Second:
		m.park(msg, queue.OverDeliveryLimit)
	default:
		m.deadLetter(msg, queue.OverDeliveryLimit)
	}
}

// putBack returns a message to its place, unless its deadline passed while it was held.
func (m *Machine) putBack(msg *message) {
	switch {
	case msg.parked:
		m.parked.push(msg)
	case msg.deadline() <= m.clock.now:
		m.deadLetter(msg, queue.Expired)
	case msg.due() > m.clock.now:
		if msg.returns == 0 { // It was taken before it had fallen due, and joins its key only then.
			m.ready.keys.release(msg)
		}
		m.delayed.push(msg)
	default:
		m.ready.push(msg, true)
	}
}
