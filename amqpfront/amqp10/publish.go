package amqp10

import (
	"errors"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
)

// publishing is a session's side of the core's publisher, which all its links share.
type publishing struct {
	publisher *broker.Publisher // nil until a link needs it
	// nextIncoming numbers the client's next transfer frame. announced is what it was at our last flow.
	nextIncoming, announced uint32
	blocked                 bool
	parked                  []parkedMessage
	lastToken               uint64
	unconfirmed             seqmap.Map[arrival] // by token
}

// inbound is a link on which the client sends.
type inbound struct {
	to            *address // nil if each message names its own
	exchange, key []byte
	pending       uint32 // messages that have no outcome yet, or requests whose replies have not left
	answered      uint32 // of those requests

	receiving bool // a message has begun and not ended
	current   arrival
	partial   []byte
}

// arrival is a message from the client.
type arrival struct {
	link    *link
	id      uint32
	settled bool
}

// parkedMessage waits for the node to take publishes again.
type parkedMessage struct {
	arrival
	message.Message
}

// publisherCredit is how many messages a link may have without an outcome. A queue that has no
// leader thus holds up its own links, long before the connection stops reading.
const publisherCredit = 4096

// maxMessageSize leaves room for the sections before the body.
func (c *connection) maxMessageSize() int { return c.Broker().MaxMessageSize() + message.MaxProperties }

func (s *session) startPublishing(l *link, to *address) {
	if l.in.to = to; to != nil {
		l.in.exchange, l.in.key = []byte(to.Exchange), []byte(to.key)
	}
	if s.publisher == nil && !l.management {
		s.publisher = s.core.Publisher(func() {
			s.locked(func() {
				s.sendOutcomes()
				s.resumePublishing()
			})
		})
		s.core.Describe(func(d *activity.Channel) { d.Confirms = true })
		s.publisher.Ready() // From now on, alarms concern the connection.
		s.blocked = s.conn.Core.Blocked() != ""
	}
	s.topUp(l)
}

// topUp gives a link credit again once half is used.
func (s *session) topUp(l *link) {
	most, pending := uint32(publisherCredit), l.in.pending
	if l.management {
		most = managementCredit
	}
	if l.credit+pending <= most/2 && l.attached && !l.detached {
		l.credit = most - pending
		s.sendFlow(l)
	}
}

// setBlocked closes the window during an alarm. The client's settlements are still read, so its consumers go on.
func (s *session) setBlocked(blocked bool) {
	if s.publisher != nil && s.blocked != blocked {
		s.blocked = blocked
		s.sendFlow(nil)
	}
}

// takeSendersFlow follows a sender that has used up credit without sending.
func (s *session) takeSendersFlow(l *link, f *wire.Flow) {
	if skipped := f.DeliveryCount.Value - l.count; f.DeliveryCount.Set && skipped <= l.credit {
		l.count, l.credit = l.count+skipped, l.credit-skipped
	}
	if s.topUp(l); f.Echo {
		s.sendFlow(l)
	}
}

// transfer takes a frame, which points into the read buffer.
func (s *session) transfer(t *wire.Transfer, payload []byte) error {
	if s.nextIncoming++; s.nextIncoming-s.announced >= incomingWindow/2 {
		s.sendFlow(nil)
	}
	l := s.link(t.Handle)
	if l == nil || l.detached {
		return nil
	}
	in := l.in
	switch {
	case in == nil || !l.attached:
		return wire.Errorf(wire.IllegalState, "a transfer came on the link %.100q, which has no credit for the client", l.name)
	case in.receiving:
		in.current.settled = in.current.settled || t.Settled
	case !t.DeliveryID.Set:
		return wire.Errorf(wire.InvalidField, "the first transfer of a message has no delivery-id")
	case l.credit == 0:
		s.failLink(l, wire.Errorf(wire.TransferLimitExceeded, "a message came without credit"))
		return nil
	case t.Format.Value != 0:
		s.failLink(l, wire.Errorf(wire.NotImplemented, "the message-format is %#x, and only 0 is supported", t.Format.Value))
		return nil
	default:
		l.count, l.credit, in.current = l.count+1, l.credit-1, arrival{l, t.DeliveryID.Value, t.Settled}
	}
	return s.receive(l, t, payload)
}

func (s *session) receive(l *link, t *wire.Transfer, payload []byte) error {
	c, in := s.conn, l.in
	if size := len(in.partial) + len(payload); size > c.maxMessageSize() {
		s.failLink(l, wire.Errorf(wire.MessageSizeExceeded, "a message is larger than the configured max size %d", c.Broker().MaxMessageSize()))
		return nil
	}
	if t.More && !t.Aborted || in.receiving {
		before := cap(in.partial)
		in.receiving, in.partial = true, append(in.partial, payload...)
		if payload = in.partial; c.arriving.Add(int64(cap(in.partial)-before)) > int64(2*c.BufferLimit()) {
			return wire.Errorf(wire.ResourceLimitExceeded,
				"half-sent messages exceed %d bytes on this connection: finish some before starting more", 2*c.BufferLimit())
		}
	}
	if t.More && !t.Aborted {
		return nil
	}
	if s.dropPartial(l); !t.Aborted {
		s.publish(in.current, payload)
	}
	s.topUp(l)
	return nil
}

func (s *session) dropPartial(l *link) {
	if in := l.in; in != nil && in.receiving {
		s.conn.arriving.Add(-int64(cap(in.partial)))
		in.receiving, in.partial = false, nil
	}
}

func (s *session) publish(a arrival, encoded []byte) {
	m, err := message.ParseAMQP10(encoded)
	switch {
	case err != nil:
		s.refuse(a, wire.Errorf(wire.DecodeError, "the message cannot be decoded: %v", err))
	case a.link.management:
		s.request(a, m.Clone())
	default:
		if err := a.link.in.address(&m); err != nil {
			s.refuse(a, err)
		} else if a.link.in.pending++; len(s.parked) > 0 || !s.offer(a, &m) {
			s.parked = append(s.parked, parkedMessage{a, m.Clone()})
			s.conn.Load.Park(m.Size(), 1)
		}
	}
}

// address sets the message's exchange and key.
func (in *inbound) address(m *message.Message) error {
	if m.Exchange, m.Key = in.exchange, in.key; in.to != nil && !in.to.keyIsSubject {
		return nil
	}
	var properties [wire.Subject + 1]wire.Value
	sections, _ := wire.ParseHead(m.Properties)
	sections.Properties.Fields(properties[:])
	to := in.to
	if to == nil {
		if properties[wire.To].IsNull() {
			return wire.Errorf(wire.PreconditionFailed, "the link has no target address, so each message needs the property to")
		}
		named, err := parseAddress(properties[wire.To].Text())
		if err != nil {
			return err
		}
		to, m.Exchange, m.Key = &named, []byte(named.Exchange), []byte(named.key)
	}
	if to.keyIsSubject {
		m.Key = properties[wire.Subject].Bytes()
	}
	return nil
}

// offer reports false if the node cannot take the message now.
func (s *session) offer(a arrival, m *message.Message) bool {
	err := s.publisher.Send(m, broker.SendOptions{Token: s.lastToken + 1, Confirm: !a.settled, Reported: !a.settled})
	switch {
	case err == nil:
		s.lastToken++
		s.unconfirmed.Add(s.lastToken, a)
	case errors.Is(err, broker.ErrBlocked):
		return false
	default:
		a.link.in.pending--
		s.refuse(a, err)
	}
	return true
}

// refuse rejects a message, and ends its link or its session where RabbitMQ does, or where there is no other way to say so.
func (s *session) refuse(a arrival, cause error) {
	_, falseUser := errors.AsType[broker.FalseUser](cause)
	switch kind := errs.KindOf(cause); {
	case kind == errs.Disconnected:
		s.conn.Abort(cause)
	case kind == errs.Forbidden:
		s.fail(cause)
	case kind == errs.NotFound && a.link.in.to != nil:
		s.failLink(a.link, deleted(cause))
	case a.settled || falseUser:
		s.failLink(a.link, cause)
	default:
		s.send(&wire.Disposition{Receiver: true, First: a.id, Settled: true, State: wire.State(wire.Rejected, errorFor(cause).Value())})
	}
}

func (s *session) resumePublishing() {
	for len(s.parked) > 0 {
		parked, next := s.parked, s.parked[0]
		if s.parked = parked[1:]; !s.offer(next.arrival, &next.Message) { // A refusal may end the session, which empties the list.
			s.parked = parked
			return
		}
		parked[0] = parkedMessage{}
		s.conn.Load.Park(next.Size(), -1)
		s.topUp(next.link)
	}
	s.parked = nil
	s.conn.Changed.Fire()
}

func (s *session) abandonParked() {
	for i := range s.parked {
		s.conn.Core.CountAbandoned(s.parked[i].Exchange)
		s.conn.Load.Park(s.parked[i].Size(), -1)
	}
	s.parked = nil
}

var (
	outcomeLists = sync.Pool{New: func() any { return new([]broker.Outcome) }}

	queueFull = wire.State(wire.Rejected, wire.Errorf(wire.ResourceLimitExceeded, "a queue is full").Value())
	// states has none for an outcome that is unknown, which ends the connection.
	states = [...]wire.Value{
		queue.Stored: wire.State(wire.Accepted), queue.Unroutable: wire.State(wire.Released), queue.Refused: queueFull, queue.Congested: queueFull,
		queue.Interrupted: wire.State(wire.Rejected, wire.Errorf(wire.InternalError, "%v", queue.ErrInterrupted).Value()),
	}
)

// sendOutcomes turns what the queues have answered into dispositions. A run of deliveries with one outcome shares a frame.
func (s *session) sendOutcomes() {
	if s.publisher == nil {
		return
	}
	list := outcomeLists.Get().(*[]broker.Outcome)
	defer outcomeLists.Put(list)
	*list = s.publisher.Outcomes((*list)[:0])
	run, result := wire.Disposition{Receiver: true, Settled: true}, queue.Unknown
	endRun := func() {
		if run.State = states[result]; result != queue.Unknown {
			s.send(&run)
		}
	}
	for _, o := range *list {
		a := *s.unconfirmed.Find(o.Token)
		s.unconfirmed.Remove(o.Token)
		a.link.in.pending--
		switch s.topUp(a.link); {
		case a.settled || a.link.answered:
		case o.Result == result && a.id == run.Last.Value+1:
			run.Last.Value++
		default:
			endRun()
			run.First, run.Last, result = a.id, wire.Some(a.id), o.Result
		}
	}
	endRun()
}
