package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

// lifetime is what decides when a queue ends.
type lifetime struct {
	lastUsed          instant
	hadConsumer       bool
	closed, byRequest bool
}

// Closed reports whether the queue has ended, and if so whether a Close command ended it rather
// than expiry or auto-delete.
func (m *Machine) Closed() (closed, byRequest bool) { return m.lifetime.closed, m.lifetime.byRequest }

func (m *Machine) markUsed() { m.lifetime.lastUsed = m.clock.now }

func (m *Machine) inspect(s *sender, command control) {
	m.markUsed()
	s.reply(command.request, m.ready.messages+m.kept()).setConsumers(m.consumers.count())
}

// idle reports whether the queue may end by itself. Dead letters and parked messages keep it open.
func (m *Machine) idle() bool {
	return !m.lifetime.closed && m.consumers.count() == 0 && m.letters.messages == 0 && m.parked.count() == 0
}

func (m *Machine) expiresAt() instant {
	if !m.settings.Expires.Set || !m.idle() {
		return never
	}
	return m.lifetime.lastUsed.after(m.settings.Expires.Value)
}

func (m *Machine) closeIfAbandoned() {
	if m.settings.AutoDelete && m.lifetime.hadConsumer && m.idle() || m.expiresAt() <= m.clock.now {
		m.close()
	}
}

func (m *Machine) closeByRequest(s *sender, command control) {
	switch waiting := m.ready.messages + m.delayed.messages + m.parked.count() + m.kept(); {
	case command.flags&controlIfEmpty != 0 && (waiting > 0 || m.letters.stalled):
		s.refuse(command.request, queue.ErrNotEmpty)
	case command.flags&controlIfUnused != 0 && m.consumers.count() > 0:
		s.refuse(command.request, queue.ErrInUse)
	default:
		m.close()
		m.lifetime.byRequest = true
		s.reply(command.request, waiting)
	}
}

// close drops every message. Senders stay, so that their later batches still get answers.
func (m *Machine) close() {
	m.lifetime.closed = true
	for _, s := range m.senders {
		for _, c := range s.sortedConsumers() {
			m.removeConsumer(c)
			s.emit(Cancelled, 0, uint64(c.id), 0)
		}
		s.held = unackedTable{}
	}
	m.totals.discarded[queue.Deleted] += m.held.messages + m.letters.messages + m.parked.taken.messages
	m.held, m.letters, m.parked.taken, m.window, m.once, m.unlabelled = tally{}, deadLetters{}, tally{}, window{}, names{}, unlabelled{}
	if m.discardWaiting(queue.Deleted); m.stream != nil {
		m.totals.discarded[queue.Deleted] += m.stream.messages()
		m.stream = new(streamLog)
	}
}
