package amqpfront

import (
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// acknowledging is a channel's record of what it has delivered.
type acknowledging struct {
	lastTag     uint64
	unacked     ledger[unacked] // by delivery tag
	nextTimeout time.Duration   // no delivery is overdue before this
	// forgiven is the highest tag that timed out. Up to it, an unknown tag may be a late ack.
	forgiven    uint64
	lastSettled *source
}

type unacked struct {
	source   *source
	id       queue.MessageID
	deadline time.Duration
	claimed  bool // settled in the open transaction
}

// source is a queue as one consumer, or one channel's gets, take from it. It gathers their
// settlements, so that a burst of acks is one command.
type source struct {
	channel  *channel
	consumer *consumer // nil for gets
	queue    *topology.Queue
	session  queue.Sender
	timeout  time.Duration // zero is off

	how     queue.Settlement
	settled []queue.MessageID
}

func (ch *channel) newSource(q *topology.Queue) *source {
	s := &source{channel: ch, session: ch.conn.client.Sender(q.ID)}
	s.follow(q)
	return s
}

// follow takes up the queue as it is now, which a policy may change. Earlier deliveries keep their deadlines.
func (s *source) follow(q *topology.Queue) {
	s.queue, s.timeout = q, s.channel.conn.server.config.ConsumerTimeout
	if q.Behaviour.HasConsumerTimeout {
		s.timeout = q.Behaviour.ConsumerTimeout
	}
}

// track gives a delivery the next tag, and sees to its settlement.
func (ch *channel) track(s *source, id queue.MessageID, noAck bool) uint64 {
	ch.lastTag++
	c := ch.conn
	if noAck {
		b := c.batch()
		b.autoAcks = append(b.autoAcks, autoAck{s, id})
		return ch.lastTag
	}
	deadline := never
	if s.timeout > 0 && s.timeout < never/2 {
		deadline = c.now + s.timeout + tick // c.now lags by up to a tick.
		ch.nextTimeout = min(ch.nextTimeout, deadline)
		c.remind(deadline)
	}
	ch.unacked.add(ch.lastTag, unacked{source: s, id: id, deadline: deadline})
	return ch.lastTag
}

// acknowledge handles basic.ack, basic.nack and basic.reject.
func (ch *channel) acknowledge(method frame.Method, arguments []byte) error {
	m, err := frame.DecodeSettlement(method, arguments)
	if err != nil {
		return err
	}
	how := queue.Reject
	switch {
	case method == frame.BasicAck:
		how = queue.Ack
	case m.Requeue && method == frame.BasicNack:
		how = queue.Return
	case m.Requeue:
		how = queue.Requeue
	}
	u := ch.unacked.find(m.Tag)
	known := u != nil && !u.claimed
	switch {
	case m.Multiple && m.Tag == 0:
		ch.acknowledgeUpTo(ch.lastTag, how)
	case !known && (m.Tag == 0 || m.Tag > ch.forgiven):
		return frame.Errorf(frame.PreconditionFailed, "unknown delivery tag %d", m.Tag)
	case m.Multiple:
		ch.acknowledgeUpTo(m.Tag, how)
	case known:
		ch.acknowledgeOne(m.Tag, u, how)
	}
	return nil
}

func (ch *channel) acknowledgeUpTo(last uint64, how queue.Settlement) {
	var done uint64
	if ch.tx != nil {
		done, ch.tx.claimedUpTo = ch.tx.claimedUpTo, max(ch.tx.claimedUpTo, last)
	}
	for tag, u := range ch.unacked.after(done) {
		if tag > last {
			break
		}
		if !u.claimed {
			ch.acknowledgeOne(tag, u, how)
		}
	}
}

func (ch *channel) acknowledgeOne(tag uint64, u *unacked, how queue.Settlement) {
	if ch.tx == nil {
		ch.retire(tag, u, how)
		return
	}
	u.claimed = true
	ch.tx.claims = append(ch.tx.claims, claim{tag, how})
}

// retire ends a delivery that the client has seen.
func (ch *channel) retire(tag uint64, u *unacked, how queue.Settlement) {
	if how == queue.Ack {
		ch.traffic[activity.Acknowledged]++
	}
	ch.conn.settle(u.source, how, u.id)
	if consumer := u.source.consumer; consumer != nil {
		consumer.hold(-1)
	}
	ch.unacked.remove(tag)
}

func (c *connection) settle(s *source, how queue.Settlement, id queue.MessageID) {
	if len(s.settled) > 0 && s.how != how {
		c.sendSettlements()
	}
	if len(s.settled) == 0 {
		s.how, c.settling = how, append(c.settling, s)
	}
	s.settled = append(s.settled, id)
}

// sendSettlements changes limits first, or a queue would refill a slot that is meant for another.
func (c *connection) sendSettlements() {
	for _, s := range c.settling {
		if s.consumer != nil {
			s.channel.updateLimits(s.consumer)
		}
	}
	for _, s := range c.settling {
		s.session.Settle(s.how, s.settled)
		s.settled, s.channel.lastSettled = s.settled[:0], s
	}
	clear(c.settling)
	c.settling = c.settling[:0]
}

func (ch *channel) recover(method frame.Method, arguments []byte) error {
	requeue, err := frame.DecodeFlag(arguments)
	if err != nil {
		return err
	}
	if !requeue {
		return frame.Errorf(frame.NotImplemented, "requeue=false")
	}
	for tag, u := range ch.unacked.after(0) {
		if !u.claimed {
			ch.retire(tag, u, queue.Return)
		}
	}
	if method == frame.BasicRecover {
		ch.reply(frame.BasicRecoverOK)
	}
	return nil
}

// expireDeliveries cancels each consumer that has an overdue delivery and requeues all that it
// holds. An overdue get is requeued alone.
func (ch *channel) expireDeliveries() {
	c := ch.conn
	if c.now < ch.nextTimeout {
		c.remind(ch.nextTimeout)
		return
	}
	overdue := map[*consumer]bool{}
	for _, u := range ch.unacked.after(0) {
		if u.deadline <= c.now && u.source.consumer != nil {
			overdue[u.source.consumer] = true
		}
	}
	for consumer := range overdue {
		consumer.timeOut()
	}
	ch.nextTimeout = never
	for tag, u := range ch.unacked.after(0) {
		if u.deadline > c.now && !overdue[u.source.consumer] {
			ch.nextTimeout = min(ch.nextTimeout, u.deadline)
			continue
		}
		if u.claimed {
			ch.tx.failed = true // Its commit could no longer do what the client asked.
		}
		ch.forgiven = max(ch.forgiven, tag)
		ch.retire(tag, u, queue.Requeue)
	}
	c.remind(ch.nextTimeout)
}
