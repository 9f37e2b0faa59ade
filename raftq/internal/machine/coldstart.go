package machine

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// startCold acts on a restart of the whole cluster. It comes before expiry, so that a transient
// message cannot outlive the restart by becoming a dead letter. One that already is a dead letter
// or parked stays, because no fault may lose those.
func (m *Machine) startCold(version ids.Version) {
	m.coldStart = version
	m.markUsed() // No client could use the queue while the cluster was down.
	if !m.settings.KeepTransient {
		m.dropTransient()
		for _, s := range m.senders {
			m.dropHeldTransient(s)
		}
	}
	for _, s := range m.senders {
		if m.predatesColdStart(s.Sender) {
			m.end(s)
		}
	}
}

func (m *Machine) dropTransient() {
	drop := func(msg message) bool {
		if !msg.persistent {
			m.discard(&msg, queue.TransientAtColdStart)
		}
		return !msg.persistent
	}
	if m.ready.persistent < m.ready.messages {
		for _, c := range m.ready.chunks() {
			m.totals.discarded[queue.TransientAtColdStart] += m.ready.discardFrom(c, func(msg message) bool { return !msg.persistent })
		}
	}
	if m.delayed.persistent < m.delayed.messages {
		for _, c := range slices.Clone(m.delayed.chunks.items) {
			m.delayed.removeFrom(c, drop)
		}
	}
}

func (m *Machine) dropHeldTransient(s *sender) {
	for _, h := range s.held.sorted() {
		if !h.persistent && !h.parked && m.removeUnacked(s, h.id, &h) {
			m.discard(&h.message, queue.TransientAtColdStart)
		}
	}
}

// predatesColdStart relies on incarnations being catalog versions too.
func (m *Machine) predatesColdStart(id ids.Sender) bool {
	return ids.Version(id.Incarnation) < m.coldStart
}
