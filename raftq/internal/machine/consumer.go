package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

type consumer struct {
	sender      *sender // nil once it is cancelled
	id          queue.ConsumerID
	joined      uint64 // the turn at which it was added
	served      uint64 // the turn of its latest delivery, or joined
	limit, held uint32
	priority    int32
	exclusive   bool
	group       *readerGroup

	rankedAt, willingAt int32
}

// consumers orders a queue's consumers, so that choosing one does not mean looking at all.
type consumers struct {
	ranked  heap[*consumer] // all: highest priority first, then oldest
	willing heap[*consumer] // those with room: highest priority first, then longest unserved
	latest  *consumer       // got the latest delivery; nil once it is cancelled
	turns   uint64
}

func newConsumers() consumers {
	return consumers{
		ranked: heap[*consumer]{
			less: func(a, b *consumer) bool {
				return a.priority > b.priority || a.priority == b.priority && a.joined < b.joined
			},
			place: func(c *consumer) *int32 { return &c.rankedAt },
		},
		willing: heap[*consumer]{
			less: func(a, b *consumer) bool {
				return a.priority > b.priority || a.priority == b.priority && a.served < b.served
			},
			place: func(c *consumer) *int32 { return &c.willingAt },
		},
	}
}

func (cs *consumers) count() int { return cs.ranked.len() }

func (cs *consumers) add(c *consumer) {
	if c.sender.consumers == nil {
		c.sender.consumers = make(map[queue.ConsumerID]*consumer)
	}
	c.sender.consumers[c.id] = c
	c.willingAt = absent
	cs.ranked.push(c)
	cs.reconsider(c)
}

// reconsider follows a change in a consumer's limit or in what it holds.
func (cs *consumers) reconsider(c *consumer) {
	if willing := c.sender != nil && c.held < c.limit; willing != (c.willingAt != absent) {
		cs.willing.include(c, willing)
	}
}

func (m *Machine) consume(s *sender, command control) {
	exclusive := command.flags&controlExclusive != 0
	switch cs := &m.consumers; {
	case s.consumers[command.consumer] != nil:
		s.refuse(command.request, queue.ErrInUse)
	case exclusive && (cs.count() > 0 || m.settings.SingleActiveConsumer), cs.count() > 0 && cs.ranked.top().exclusive:
		s.refuse(command.request, queue.ErrExclusiveUse)
	default:
		cs.turns++
		cs.add(&consumer{
			sender: s, id: command.consumer, joined: cs.turns, served: cs.turns,
			limit: command.limit, priority: command.priority, exclusive: exclusive,
		})
		m.lifetime.hadConsumer = true
		s.reply(command.request, 0)
	}
}

// setLimit is also how a member of a group says that it has yielded.
func (m *Machine) setLimit(s *sender, command control) {
	if c := s.consumers[command.consumer]; c != nil && c.group != nil {
		c.group.yielded(c)
	} else if c != nil {
		c.limit = command.limit
		m.consumers.reconsider(c)
	}
}

func (m *Machine) cancel(s *sender, command control) {
	if c := s.consumers[command.consumer]; c != nil {
		m.removeConsumer(c)
	}
	s.reply(command.request, 0)
}

func (m *Machine) removeConsumer(c *consumer) {
	if c.group != nil {
		m.stream.leave(c)
	}
	delete(c.sender.consumers, c.id)
	c.sender = nil
	m.consumers.ranked.remove(c.rankedAt)
	m.consumers.reconsider(c)
	if m.consumers.latest == c {
		m.consumers.latest = nil
	}
	m.markUsed()
}

// Active returns the consumer that a single-active queue serves or is about to, and otherwise zero.
func (m *Machine) Active() queue.Consumer {
	if !m.settings.SingleActiveConsumer || m.consumers.count() == 0 {
		return queue.Consumer{}
	}
	best := m.consumers.ranked.top()
	return queue.Consumer{Sender: best.sender.Sender, ID: best.id}
}

// Hungry reports whether the queue is empty, and a consumer whose priority is not negative could take a message.
func (m *Machine) Hungry() bool {
	next := m.nextConsumer()
	return m.ready.messages == 0 && next != nil && next.priority >= 0
}
