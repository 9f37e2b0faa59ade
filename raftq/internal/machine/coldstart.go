package machine

import (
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
		m.totals.discarded[queue.TransientAtColdStart] += m.ready.dropTransient() + m.delayed.dropTransient()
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

func (m *Machine) dropHeldTransient(s *sender) {
	for _, h := range s.held.sorted() {
		if !h.persistent && !h.parked && m.removeUnacked(s, h.id, &h) {
			m.totals.discarded[queue.TransientAtColdStart]++
		}
	}
}

// predatesColdStart relies on incarnations being catalog versions too.
func (m *Machine) predatesColdStart(id ids.Sender) bool {
	return ids.Version(id.Incarnation) < m.coldStart
}
