package machine

import (
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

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
		m.rewrite(0, math.MaxUint64, everywhere&^queue.Parked, func(msg *message) { msg.redelivered = true })
	}
	m.expireMessages()
	m.releaseDue()
	m.ready.promote()
	m.ready.tidy()
}
