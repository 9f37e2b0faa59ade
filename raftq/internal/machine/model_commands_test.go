package machine

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The model's consumers, requests, settlements and dead letters.

func (q *model) choose() (best *modelConsumer) {
	if q.settings.Paused {
		return nil
	}
	if !q.settings.SingleActiveConsumer {
		for _, c := range q.rotation {
			if c.held < c.Limit && (best == nil || c.Priority > best.Priority) {
				best = c
			}
		}
		return best
	}
	for _, c := range q.consumers {
		if best == nil || c.Priority > best.Priority {
			best = c
		}
	}
	if best == nil || best.held >= best.Limit || best != q.latest && slices.Contains(q.consumers, q.latest) && q.latest.held > 0 {
		return nil
	}
	return best
}

func (q *model) dispatch() {
	for c := q.choose(); c != nil && q.next() != nil; c = q.choose() {
		extract(&q.rotation, func(other *modelConsumer) bool { return other == c })
		q.rotation, q.latest = append(q.rotation, c), c
		m := q.take(c.sender)
		m.consumer = c
		c.held++
		c.sender.tell(Event{Kind: Delivered, Consumer: c.id, Delivery: m.Delivery})
	}
}

func byArrival(a, b *modelMessage) int { return cmp.Compare(a.ID, b.ID) }

func (q *model) hold(s *modelSender, m *modelMessage, taken bool) {
	m.holder, m.taken = s, taken
	q.join(m)
	at, _ := slices.BinarySearchFunc(q.held, m, byArrival)
	q.held = slices.Insert(q.held, at, m)
}

func (q *model) take(s *modelSender) *modelMessage {
	m := drop(&q.ready, q.next())
	q.toTheBack(m.tenant)
	q.hold(s, m, false)
	q.totals.Delivered++
	if m.Redelivered {
		q.totals.Redelivered++
	}
	return m
}

func (q *model) command(s *modelSender, c testCommand) {
	named := func(other *modelConsumer) bool { return other.sender == s && other.id == c.consumer }
	switch c.op {
	case opSetLimit:
		if at := slices.IndexFunc(q.consumers, named); at >= 0 {
			q.consumers[at].Limit = c.options.Limit
		}
	case opSettle:
		for _, id := range c.messages {
			mine := func(m *modelMessage) bool { return m.ID == id && m.holder == s }
			if taken := q.unhold(mine); len(taken) > 0 {
				q.settle(taken[0], c.how)
			} else if at := slices.IndexFunc(q.letters, mine); at >= 0 {
				q.settleLetter(at, c.how)
			}
		}
	default:
		reply := q.answer(s, c, named)
		reply.Kind, reply.Request = Replied, c.request
		s.tell(reply)
	}
}

func (q *model) answer(s *modelSender, c testCommand, named func(*modelConsumer) bool) Event {
	ready, waiting := uint64(len(q.ready)), uint64(len(q.ready)+len(q.delayed)+len(q.allParked()))
	if q.closed {
		return Event{Err: queue.ErrGone}
	}
	switch c.op {
	case opConsume:
		return Event{Err: q.consume(s, c, named)}
	case opCancel:
		q.dropConsumers(named)
	case opGet:
		if q.usedAt = q.now; q.labelling() {
			return Event{Err: queue.ErrLabelling}
		}
		if q.next() != nil && !q.settings.Paused {
			return Event{Found: true, Delivery: q.take(s).Delivery, Count: ready - 1}
		}
	case opPurge:
		waiting = uint64(len(q.ready) + len(q.delayed) + len(q.parked))
		q.ready, q.delayed, q.parked = nil, nil, nil
		q.arrange()
		q.totals.Discarded[queue.Purged] += waiting
		return Event{Count: waiting}
	case opBrowse:
		return q.browse(s, c)
	case opRemove, opTake:
		return q.removeOrTake(s, c)
	case opUnpark:
		return q.unpark(s, c)
	case opInspect:
		q.usedAt = q.now
		return Event{Count: ready, Consumers: uint64(len(q.consumers))}
	case opClose:
		if c.ifEmpty && waiting > 0 {
			return Event{Err: queue.ErrNotEmpty}
		}
		if c.ifUnused && len(q.consumers) > 0 {
			return Event{Err: queue.ErrInUse}
		}
		q.close()
		q.byRequest = true
		return Event{Count: waiting}
	}
	return Event{}
}

func (q *model) consume(s *modelSender, c testCommand, named func(*modelConsumer) bool) error {
	if slices.ContainsFunc(q.consumers, named) {
		return queue.ErrInUse
	}
	if slices.ContainsFunc(q.consumers, func(other *modelConsumer) bool { return other.Exclusive || c.options.Exclusive }) ||
		c.options.Exclusive && q.settings.SingleActiveConsumer {
		return queue.ErrExclusiveUse
	}
	added := &modelConsumer{sender: s, id: c.consumer, ConsumerOptions: c.options}
	q.consumers, q.rotation, q.hadConsumer = append(q.consumers, added), append(q.rotation, added), true
	return nil
}

func (q *model) settle(m *modelMessage, how queue.Settlement) {
	if m.parked && how != queue.Ack && how != queue.DiscardDamaged {
		q.parked = append(q.parked, m)
		return
	}
	m.Redelivered = m.Redelivered || how == queue.ReturnUncounted
	returned := how == queue.Requeue || how == queue.Return
	if returned {
		m.Redelivered = true
		if m.Returns++; how == queue.Return && q.level >= format.Second {
			m.Unfailed++
		}
		q.postpone(m, how)
	}
	switch limit := q.settings.DeliveryLimit; {
	case how == queue.Ack:
		q.totals.Acknowledged++
	case how == queue.Reject:
		q.die(m, queue.Rejected)
	case how == queue.DiscardUnroutable:
		q.totals.Discarded[queue.DeadLetterUnroutable]++
	case how == queue.DiscardCycle:
		q.totals.Discarded[queue.DeadLetterCycle]++
	case how == queue.DiscardDamaged:
		q.totals.Discarded[queue.Damaged]++
	case returned && limit.Set && uint64(m.Returns) > limit.Value && q.settings.ParkOverLimit && !q.settings.DeadLetters:
		q.park(m, queue.OverDeliveryLimit)
	case returned && limit.Set && uint64(m.Returns) > limit.Value:
		q.die(m, queue.OverDeliveryLimit)
	case m.deadline <= q.now:
		q.die(m, queue.Expired)
	default:
		q.enqueue(m)
	}
}

func (q *model) settleLetter(at int, how queue.Settlement) {
	m := q.letters[at]
	switch how {
	case queue.Requeue, queue.Return, queue.Reject, queue.Release, queue.ReturnUncounted:
		m.holder, m.Redelivered, q.retryAt = nil, m.Redelivered || how != queue.Release, q.now+1000
		return
	case queue.Ack:
		q.forwarded++
	case queue.Park:
		q.park(m, m.reason)
	default:
		q.settle(m, how)
	}
	if q.letters = slices.Delete(q.letters, at, at+1); len(q.letters) == 0 {
		q.retryAt = 0
	}
}

func (q *model) forwarder() *modelSender {
	for _, m := range q.letters {
		if m.holder != nil {
			return m.holder
		}
	}
	return nil
}

func (q *model) forward(leader ids.Sender) {
	if len(q.letters) == 0 || q.now < q.retryAt {
		return
	}
	forwarder := q.forwarder()
	if forwarder == nil {
		if forwarder = q.sender(leader); forwarder == nil {
			return
		}
	}
	for _, m := range q.letters[:min(len(q.letters), 256)] {
		if m.holder == nil {
			m.holder = forwarder
			forwarder.tell(Event{Kind: DeadLettered, Delivery: m.Delivery, Reason: m.reason, DiedAt: m.diedAt})
		}
	}
}
