package machine

import "slices"

// Restart begins a new epoch at an index, in place of an entry. Every sender gives back what it held
// and is forgotten, so that its node can begin a new sender. If the state may lack later entries,
// any message may have been delivered in them, so all are marked.
func (m *Machine) Restart(index uint64, header Header, incomplete bool) {
	if m.index == 0 {
		m.clock.wall = header.Now
	}
	m.index, m.format = index, max(m.format, header.Format)
	m.clock.advance(header.Now, m.format)
	m.markUsed() // No client could use the queue while it waited.
	m.senders = slices.DeleteFunc(m.senders, func(s *sender) bool {
		live := !s.ended
		m.end(s)
		return live
	})
	if incomplete {
		for _, c := range slices.Concat(m.ready.order.items, m.delayed.chunks.items, m.letters.waiting) {
			c.markRedelivered()
		}
		for i := range m.letters.window {
			m.letters.window[i].redelivered = true
		}
	}
	m.expireMessages()
	m.releaseDue()
	m.ready.findOldest()
}

func (c *chunk) markRedelivered() {
	messages := slices.Collect(c.all())
	for i := range messages {
		messages[i].redelivered = true
	}
	c.head, c.last, c.packed, c.read = messages[0], messages[len(messages)-1], nil, 0
	for i := 1; i < len(messages); i++ {
		c.packed = messages[i].appendAfter(c.packed, &messages[i-1])
	}
}
