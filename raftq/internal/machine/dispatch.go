package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

// dispatch delivers ready messages for as long as a consumer can take them.
func (m *Machine) dispatch() {
	m.ready.promote()
	var msg message
	for m.ready.messages > 0 {
		c := m.nextConsumer()
		if c == nil {
			return
		}
		from := m.ready.next()
		if from == nil {
			return
		}
		m.ready.pop(from, &msg)
		m.deliver(c, &msg)
	}
}

// followOn follows a change that may have freed a key.
func (m *Machine) followOn() {
	if m.ready.keys != nil {
		m.dispatch()
	}
}

// nextConsumer returns the consumer whose turn it is, or nil if none may take a message now.
func (m *Machine) nextConsumer() *consumer {
	cs := &m.consumers
	if cs.willing.len() == 0 || m.settings.Paused || m.Labelling() {
		return nil
	}
	if !m.settings.SingleActiveConsumer {
		return cs.willing.top()
	}
	// A consumer that outranks the active one takes over once that has settled all it holds.
	// The successor of a cancelled one does not wait.
	best := cs.ranked.top()
	if best.held >= best.limit || cs.latest != nil && cs.latest != best && cs.latest.held > 0 {
		return nil
	}
	return best
}

func (m *Machine) deliver(c *consumer, msg *message) {
	cs := &m.consumers
	cs.turns++
	cs.latest, c.served = c, cs.turns
	if c.held++; c.held < c.limit {
		cs.willing.fix(c.willingAt)
	} else {
		cs.willing.remove(c.willingAt)
	}
	m.hold(c.sender, c, msg)
	c.sender.emitAbout(msg, Delivered, 0, uint64(c.id), 0)
}

func (m *Machine) get(s *sender, command control) {
	m.markUsed()
	if m.Labelling() {
		s.refuse(command.request, queue.ErrLabelling)
		return
	}
	from := m.ready.next()
	if from == nil || m.settings.Paused {
		s.reply(command.request, 0)
		return
	}
	var msg message
	m.ready.pop(from, &msg)
	m.hold(s, nil, &msg)
	s.emitAbout(&msg, Replied, replyCode(nil), uint64(command.request), m.ready.messages)
}

func (m *Machine) hold(s *sender, c *consumer, msg *message) {
	if m.ready.keys != nil {
		m.ready.keys.hold(msg)
	}
	s.held.put(msg, c)
	if m.held.add(msg); m.ready.tenants != nil {
		m.ready.tenants.delivered(msg)
	}
	m.totals.delivered++
	if msg.redelivered {
		m.totals.redelivered++
	}
}
