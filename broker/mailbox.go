package broker

import (
	"sync"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// mailbox holds, in memory, the messages of one consumer that has no queue to keep them: direct replies, or those of a relay.
type mailbox struct {
	conn    *Conn
	address string
	relay   ids.Queue // zero for replies
	arrived func()

	mu       sync.Mutex
	payloads [][]byte
	closed   bool
}

const (
	// maxPeerBacklog is how many bytes may wait for another node before messages for its mailboxes are dropped
	// and counted. They take no credit, so a flood of them would otherwise break the peering.
	maxPeerBacklog = 64 << 20
	// mailOverhead is charged for each message besides its bytes, so that tiny ones are bounded too.
	mailOverhead = 64
)

// mailboxes finds those of this node, by a reply-to address or the id of a relay.
type mailboxes struct{ open sync.Map }

func (ms *mailboxes) find(key mailboxKey) *mailbox {
	value, _ := ms.open.Load(key)
	m, _ := value.(*mailbox)
	return m
}

func (ms *mailboxes) relay(id ids.Queue) *mailbox { return ms.find(mailboxKey{relay: id}) }

type mailboxKey struct {
	address string
	relay   ids.Queue
}

func (m *mailbox) key() mailboxKey {
	if m.relay != 0 {
		return mailboxKey{relay: m.relay}
	}
	return mailboxKey{address: m.address}
}

func (ch *Channel) openMailbox(s *Subscription) error {
	s.countConsumer(1)
	ch.conn.broker.mailboxes.open.Store(s.mailbox.key(), s.mailbox)
	err := ch.add(s)
	if err != nil {
		s.Cancel()
	}
	return err
}

func (s *Subscription) nextMail(into []Delivery, maxCount, maxBytes int) ([]Delivery, error) {
	if s.mailbox.relay != 0 {
		s.mu.Lock()
		s.enforceRights()
		err := s.err
		if s.mu.Unlock(); err != nil {
			return into, err
		}
	}
	if maxCount == 0 {
		return into, nil
	}
	for size := 0; size < maxBytes && maxCount > 0; maxCount-- {
		payload := s.mailbox.take()
		if payload == nil {
			return into, nil
		}
		if m := new(message.Stored); m.Decode(payload) == nil {
			into, size = append(into, s.options.deliveryOf(m)), size+len(payload)
			s.channel.meter.Count(activity.DeliveredNoAck, 1)
		} else {
			s.mailbox.countDropped()
		}
	}
	s.Wake()
	return into, nil
}

// settleMail counts those that were not written, since they have nowhere to go back to.
func (s *Subscription) settleMail(how queue.Settlement, deliveries []DeliveryID) int {
	for i := 0; i < len(deliveries) && how != queue.Ack; i++ {
		s.mailbox.countDropped()
	}
	return len(deliveries)
}

func (m *mailbox) countDropped() {
	if m.relay == 0 {
		m.conn.countDiscard(discard.ReplyDropped, nil)
	} else {
		m.conn.broker.discards.Count(discard.Line{VHost: m.conn.vhost, Kind: discard.Queue, Name: m.address, Reason: discard.QoS0Dropped})
	}
}

// take removes the oldest payload, or returns nil.
func (m *mailbox) take() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.payloads) == 0 {
		m.payloads = nil
		return nil
	}
	stored := m.payloads[0]
	m.payloads[0], m.payloads = nil, m.payloads[1:]
	m.conn.mailBytes.Add(-int64(len(stored) + mailOverhead))
	return stored
}

// close drops the waiting messages and refuses later ones.
func (m *mailbox) close() {
	m.conn.broker.mailboxes.open.Delete(m.key())
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for m.take() != nil {
		m.countDropped()
	}
}

func (m *mailbox) put(stored []byte) {
	most := int64(maxReplyBacklog)
	if m.relay != 0 {
		most = maxRelayBacklog
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || len(stored) == 0 || m.conn.mailBytes.Load() > most {
		m.countDropped()
		return
	}
	m.conn.mailBytes.Add(int64(len(stored) + mailOverhead))
	if m.payloads = append(m.payloads, stored); len(m.payloads) == 1 {
		m.arrived()
	}
}
