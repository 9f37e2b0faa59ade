package amqp10

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/message"
)

const (
	// managementCredit is how many requests a link may have whose replies have not been sent.
	managementCredit = 8
	// maxRequestBytes bounds a request, which has room for a token or for any arguments.
	maxRequestBytes = 128 << 10
)

// pairOf returns the management link of the same name that goes the other way, or nil.
func (s *session) pairOf(l *link) *link {
	for _, other := range s.links {
		if other.management && !other.detached && other.name == l.name && (other.in == nil) != (l.in == nil) {
			return other
		}
	}
	return nil
}

// request takes a message for the management link. It runs after the attaches that came before it.
func (s *session) request(a arrival, m message.Message) {
	if m.Size() > maxRequestBytes {
		s.refuse(a, wire.Errorf(wire.MessageSizeExceeded, "a request takes %d bytes, expected at most %d", m.Size(), maxRequestBytes))
		return
	}
	if !a.settled {
		s.send(&wire.Disposition{Receiver: true, First: a.id, Settled: true, State: wire.State(wire.Accepted)})
	}
	a.link.in.pending++
	s.later(m.Size(), func(ctx context.Context) {
		var replies *link
		s.locked(func() {
			if replies = s.pairOf(a.link); replies == nil {
				s.failLink(a.link, wire.Errorf(wire.PreconditionFailed, "the session has no link of this name from %s, to take the reply", managementAddress))
			}
		})
		if replies == nil {
			return
		}
		reply := s.conn.answer(ctx, &m)
		s.locked(func() {
			replies.out.unsent = append(replies.out.unsent, broker.Delivery{Message: reply})
			a.link.in.answered++
			s.write(replies)
		})
	})
}

// replied gives credit for the requests whose replies have left.
func (s *session) replied(replies *link) {
	if l := s.pairOf(replies); l != nil {
		sent := l.in.answered - min(l.in.answered, uint32(len(replies.out.unsent)))
		l.in.pending, l.in.answered = l.in.pending-sent, l.in.answered-sent
		s.topUp(l)
	}
}

// answer carries out a request, which is HTTP in the shape of a message.
func (c *connection) answer(ctx context.Context, m *message.Message) message.Message {
	var properties [wire.PropertyCount]wire.Value
	sections, _ := wire.ParseHead(m.Properties)
	sections.Properties.Fields(properties[:])
	r := request{conn: c, ctx: ctx, method: properties[wire.Subject].Text()}
	if r.path, r.query, _ = strings.Cut(properties[wire.To].Text(), "?"); len(sections.Body) > 0 {
		r.body = wire.Binary(m.Body)
	} else {
		for r.body = range wire.BodySections(m.Body) {
			break
		}
	}
	status, body, err := r.serve()
	if err != nil {
		status, body = r.statusOf(err), wire.String(strings.ToValidUTF8(err.Error(), "?"))
	}
	var reply [wire.CorrelationID + 1]wire.Value
	reply[wire.Subject], reply[wire.CorrelationID] = wire.String(strconv.Itoa(status)), properties[wire.MessageID]
	head := wire.Described(wire.SectionProperties, wire.List(reply[:]...)).Append(nil)
	return message.Message{
		Protocol: message.AMQP10, Body: wire.Described(wire.SectionValue, body).Append(nil),
		Properties: wire.AppendMapSection(head, wire.SectionApplicationProperties, wire.Value{}, wire.String("http:response"), wire.String("1.1")),
	}
}

func noContent(err error) (int, wire.Value, error) { return http.StatusNoContent, wire.Value{}, err }
