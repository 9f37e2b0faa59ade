package client

import (
	"context"
	"encoding/binary"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// Sender is a transfer.Destination over AMQP 1.0. Only a message that is accepted counts as confirmed.
type Sender struct {
	link10
	sent     uint64
	tokens   seqmap.Map[uint64] // by one more than the delivery's id
	outcomes []transfer.Outcome
	// next is the coming frame of a message that waits for the window, with what is left of it.
	next       *amqp10.Transfer
	head, body []byte
}

// Send connects, to send messages to an address.
func Send(ctx context.Context, uri link.URI, dial DialFunc, name, address string, wake func()) (*Sender, error) {
	s := &Sender{link10: link10{wake: wake}}
	target := amqp10.Terminus{Address: amqp10.String(address), Durable: 2}
	return s, s.attach(ctx, uri, dial, &amqp10.Attach{
		Name: name, Source: new(amqp10.Terminus).Source(), Target: target.Target(), InitialDeliveryCount: amqp10.Some(0),
	}, s.handle, wake)
}

// Send implements transfer.Destination.
func (s *Sender) Send(d *transfer.Delivery, token uint64) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil || s.credit == 0 {
		return false, nil
	}
	s.next = &amqp10.Transfer{DeliveryID: amqp10.Some(uint32(s.sent)), Tag: amqp10.Binary(binary.BigEndian.AppendUint64(nil, s.sent)), Format: amqp10.Some(0)}
	s.head, s.body = d.AppendAMQP10(nil, message.Handover{Redelivered: d.Redelivered}), d.Body
	s.sent, s.count, s.credit = s.sent+1, s.count+1, s.credit-1
	s.tokens.Add(s.sent, token)
	s.write()
	return true, nil
}

func (s *Sender) write() {
	for ; s.next != nil && s.window > 0; s.window, s.nextOutgoing = s.window-1, s.nextOutgoing+1 {
		s.out.gather(func(dst []byte) []byte {
			dst, s.head, s.body = amqp10.AppendTransfer(dst, 0, s.next, s.head, s.body, s.frameMax)
			return dst
		})
		if more := s.next.More; more {
			s.next = &amqp10.Transfer{}
		} else {
			s.next = nil
		}
	}
}

func (s *Sender) handle(p amqp10.Performative, _ []byte) error {
	switch p := p.(type) {
	case *amqp10.Flow:
		s.takeFlow(p)
		s.write()
		s.out.flush()
	case *amqp10.Disposition:
		if state := p.State.Descriptor(); p.Settled || state >= amqp10.Accepted {
			s.resolve(p, state == amqp10.Accepted)
		}
	}
	return nil
}

func (s *Sender) resolve(d *amqp10.Disposition, accepted bool) {
	first := int64(s.sent) + int64(int32(d.First-uint32(s.sent)))
	for key, token := range s.tokens.After(uint64(max(first, 0))) {
		if int64(key)-1 > first+int64(d.Span()) {
			break
		}
		s.outcomes = append(s.outcomes, transfer.Outcome{Token: *token, Confirmed: accepted})
		s.tokens.Remove(key)
	}
	if !d.Settled {
		s.send(&amqp10.Disposition{First: d.First, Last: d.Last, Settled: true})
	}
}

// Outcomes implements transfer.Destination.
func (s *Sender) Outcomes(_ context.Context, into []transfer.Outcome) ([]transfer.Outcome, error) {
	s.out.flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	into, s.outcomes = append(into, s.outcomes...), s.outcomes[:0]
	return into, context.Cause(s.ctx)
}

// Blocked implements transfer.Destination. RabbitMQ closes the window during an alarm.
func (s *Sender) Blocked() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.window == 0 && (s.next != nil || s.tokens.Len() == 0) && s.tokens.Len() <= 1 {
		return "its session takes no transfers"
	}
	return ""
}
