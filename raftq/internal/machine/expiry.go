package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

// expireMessages removes the messages of the backlog whose TTL has run out, wherever they stand.
func (m *Machine) expireMessages() {
	if m.expireValues(); m.ready.earliest() > m.clock.now {
		return
	}
	if !m.settings.DeadLetters {
		for m.ready.earliest() <= m.clock.now {
			m.totals.discarded[queue.Expired] += m.ready.discardFrom(m.ready.deadlines.top(), func(msg message) bool { return msg.deadline() <= m.clock.now })
		}
		return
	}
	// Dead letters leave in the order of their deadlines. A due message waits here only until no
	// unread chunk can hold an earlier one, so even a whole backlog passes through in little memory.
	due := heap[message]{less: diesBefore}
	isDue := func(msg message) bool {
		if msg.deadline() > m.clock.now {
			return false
		}
		due.push(msg)
		return true
	}
	for m.ready.earliest() <= m.clock.now {
		m.ready.removeFrom(m.ready.deadlines.top(), isDue)
		for due.len() > 0 && due.items[0].deadline() < m.ready.earliest() {
			msg := due.top()
			due.remove(0)
			m.deadLetter(&msg, queue.Expired)
		}
	}
}

func diesBefore(a, b message) bool {
	if first, second := a.deadline(), b.deadline(); first != second {
		return first < second
	}
	return a.id < b.id
}
