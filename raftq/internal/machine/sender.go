package machine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// sender is the latest incarnation of a node that the queue has heard of. It stays after it has
// ended, so that its late batches are refused.
type sender struct {
	ids.Sender
	ended     bool
	changed   bool // since TakeChanged; not part of the replicated state
	applied   uint64
	outbox    outbox
	held      unackedTable
	consumers map[queue.ConsumerID]*consumer
	taken     *consumer // see taker
}

// taker stands in as the consumer of the messages that the sender took by id. Like a cancelled
// consumer, it is offered nothing.
func (s *sender) taker() *consumer {
	if s.taken == nil {
		s.taken = &consumer{willingAt: absent}
	}
	return s.taken
}

func (s *sender) took(h *unacked) bool { return h.consumer != nil && h.consumer == s.taken }

// Progress says how far a sender's conversation with the queue has come.
type Progress struct {
	Sender                ids.Sender
	Applied               uint64 // the sequence of its last batch
	EventsSeen, LastEvent uint64
}

// Progress reports on a node's live sender, if it has one.
func (m *Machine) Progress(node ids.Node) (Progress, bool) {
	if s := m.liveSender(node); s != nil {
		return s.progress(), true
	}
	return Progress{}, false
}

// Senders reports on all live senders, ordered by node.
func (m *Machine) Senders() []Progress {
	var all []Progress
	for _, s := range m.senders {
		if !s.ended {
			all = append(all, s.progress())
		}
	}
	return all
}

// TakeChanged appends the nodes whose Progress has changed since the last call. That includes a
// node whose sender has ended, and after Restore every node with a live one.
func (m *Machine) TakeChanged(into []ids.Node) []ids.Node {
	for _, s := range m.senders {
		if s.changed {
			into, s.changed = append(into, s.Node), false
		}
	}
	return into
}

// AppendEvents appends the encoded events of a node's live sender, from number after+1 to its last.
// After must not be below Progress.EventsSeen, because those events are forgotten.
func (m *Machine) AppendEvents(dst []byte, node ids.Node, after uint64) []byte {
	if s := m.liveSender(node); s != nil {
		return append(dst, s.outbox.after(after)...)
	}
	return dst
}

// Engaged returns the senders whose end would change the queue: those with consumers, held
// messages or dead letters.
func (m *Machine) Engaged() []ids.Sender {
	var engaged []ids.Sender
	for _, s := range m.senders {
		if len(s.consumers) > 0 || s.held.len() > 0 || m.letters.forwarder == s {
			engaged = append(engaged, s.Sender)
		}
	}
	return engaged
}

func (s *sender) progress() Progress {
	return Progress{Sender: s.Sender, Applied: s.applied, EventsSeen: s.outbox.seen, LastEvent: s.outbox.last()}
}

// emit adds an event. The table above eventSize says what the arguments mean for each kind.
func (s *sender) emit(kind EventKind, code byte, subject, number uint64) *encodedEvent {
	s.changed = true
	event := s.outbox.add()
	event.set(kind, code, subject, number)
	return event
}

func (s *sender) reply(r Request, count uint64) *encodedEvent {
	return s.emit(Replied, replyCode(nil), uint64(r), count)
}

func (s *sender) refuse(r Request, err error) { s.emit(Replied, replyCode(err), uint64(r), 0) }

func (s *sender) sortedConsumers() []*consumer {
	return slices.SortedFunc(maps.Values(s.consumers), func(a, b *consumer) int { return cmp.Compare(a.id, b.id) })
}

func (m *Machine) findSender(node ids.Node) (at int, found bool) {
	return slices.BinarySearchFunc(m.senders, node, func(s *sender, node ids.Node) int { return cmp.Compare(s.Node, node) })
}

func (m *Machine) liveSender(node ids.Node) *sender {
	if at, found := m.findSender(node); found && !m.senders[at].ended {
		return m.senders[at]
	}
	return nil
}

// admit returns the sender with this identity, or nil if it has ended. A new one ends its node's
// previous incarnation.
func (m *Machine) admit(id ids.Sender) *sender {
	if id.Incarnation == 0 || m.predatesColdStart(id) {
		return nil
	}
	at, found := m.findSender(id.Node)
	if !found {
		m.senders = slices.Insert(m.senders, at, &sender{Sender: id, changed: true})
	}
	s := m.senders[at]
	if s.Incarnation < id.Incarnation {
		m.end(s)
		m.rebalance()
		*s = sender{Sender: id, changed: true}
	}
	if s.ended || s.Incarnation != id.Incarnation {
		return nil
	}
	return s
}

func (m *Machine) endSender(id ids.Sender) {
	if s := m.admit(id); s != nil {
		m.end(s)
		m.rebalance()
	}
}

// end takes back all that a sender had. The caller rebalances.
func (m *Machine) end(s *sender) {
	for _, c := range s.sortedConsumers() {
		m.removeConsumer(c)
	}
	for _, h := range s.held.sorted() {
		m.unhold(s, &h)
		if s.took(&h) {
			m.putBack(&h.message)
		} else {
			m.requeue(&h.message, queue.Requeue)
		}
	}
	m.letters.takeBackFrom(s)
	*s = sender{Sender: s.Sender, ended: true, changed: s.changed || !s.ended}
}
