package amqp10

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// link is one of a session's. It has in if the client sends on it, and out if we do.
type link struct {
	name   string
	handle uint32
	// attached means that we have answered. Once detached it takes no more part, and answered that the client has been told.
	attached, detached, answered bool
	management                   bool
	count, credit                uint32
	temporary                    string // a queue that ends with the link; only operations touch it
	in                           *inbound
	out                          *outbound
}

// maxAttachBytes bounds a link's name, source, target and properties together, which it keeps while it attaches.
const maxAttachBytes = 32 << 10

func (s *session) attach(a *wire.Attach) error {
	if a.Handle >= maxLinks {
		return wire.Errorf(wire.FramingError, "the handle %d is above the highest allowed (%d)", a.Handle, maxLinks-1)
	}
	if s.links[a.Handle] != nil {
		s.fail(wire.Errorf(wire.HandleInUse, "the handle %d is in use", a.Handle))
		return nil
	}
	size := len(wire.AppendFrame(nil, 0, a))
	if size > maxAttachBytes {
		return wire.Errorf(wire.ResourceLimitExceeded, "an attach takes %d bytes, expected at most %d", size, maxAttachBytes)
	}
	a.Source, a.Target, a.Properties, a.Unsettled = a.Source.Clone(), a.Target.Clone(), a.Properties.Clone(), a.Unsettled.Clone()
	l := &link{name: a.Name, handle: a.Handle}
	if a.Receiver {
		l.out = &outbound{presettled: a.SenderSettles == wire.SettlesAll, maxSize: a.MaxMessageSize}
	} else {
		l.in, l.count = &inbound{}, a.InitialDeliveryCount.Value
	}
	s.links[a.Handle] = l
	s.later(size, func(ctx context.Context) { s.establish(ctx, l, a) })
	return nil
}

// resolved is what the core has found for a link.
type resolved struct {
	terminus     wire.Terminus // as we answer it
	management   bool
	to           *address // nil if each message names its own
	subscription *broker.Subscription
}

func (s *session) establish(ctx context.Context, l *link, a *wire.Attach) {
	r, err := s.resolve(ctx, l, a)
	answer := &wire.Attach{Name: a.Name, Handle: a.Handle, Receiver: !a.Receiver, SenderSettles: a.SenderSettles, Source: a.Source, Target: a.Target}
	ours, terminus := &answer.Target, r.terminus.Target()
	if a.Receiver {
		ours, terminus = &answer.Source, r.terminus.Source()
		answer.InitialDeliveryCount, answer.ReceiverSettles = wire.Some(0), a.ReceiverSettles
	} else {
		answer.MaxMessageSize = uint64(s.conn.maxMessageSize())
	}
	if *ours = terminus; r.management {
		answer.Properties = wire.Map(wire.Symbol("paired"), wire.Bool(true))
	}
	if size := len(wire.AppendFrame(nil, 0, answer)); size > s.conn.frameMax {
		answer.Source, answer.Target = wire.Value{}, wire.Value{}
		err = cmp.Or[error](err, wire.Errorf(wire.FrameSizeTooSmall, "the link's attach takes %d bytes, but max-frame-size is %d", size, s.conn.frameMax))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.out != nil {
		l.out.core = r.subscription
	}
	if errs.KindOf(err) == errs.Forbidden { // As in RabbitMQ.
		s.fail(err)
		return
	}
	if err != nil {
		*ours = wire.Value{}
	}
	s.send(answer)
	switch l.attached, l.management = true, r.management; {
	case l.detached:
		s.stop(l)
	case err != nil:
		s.failLink(l, err)
	case a.Receiver:
		s.startDelivering(l, &r.terminus)
	default:
		s.startPublishing(l, r.to)
	}
}

func (s *session) resolve(ctx context.Context, l *link, a *wire.Attach) (r resolved, err error) {
	terminus := a.Target
	if a.Receiver {
		terminus = a.Source
	}
	for range a.Unsettled.Entries() {
		return r, wire.Errorf(wire.NotImplemented, "a link cannot be resumed: attach a new one")
	}
	if terminus.Descriptor() == wire.Coordinator {
		return r, wire.Errorf(wire.NotImplemented, "transactions are not supported over AMQP 1.0")
	}
	if r.terminus, err = wire.TerminusOf(terminus); err != nil {
		return r, err
	}
	filter := r.terminus.Filter
	r.terminus.Filter = wire.Value{} // The answer has only those in force.
	switch r.management = r.terminus.Address.Is(managementAddress); {
	case r.management:
	case a.Receiver:
		r.subscription, err = s.subscribe(ctx, l, a, &r.terminus, filter)
	case r.terminus.Dynamic || !r.terminus.Address.IsNull():
		var to address
		if to, err = s.locate(ctx, l, &r.terminus); err == nil {
			r.to, err = &to, s.conn.Core.CheckDestination(ctx, to.Destination)
		}
	}
	return r, err
}

// locate makes the queue that a terminus asks for, if any.
func (s *session) locate(ctx context.Context, l *link, t *wire.Terminus) (address, error) {
	if t.Dynamic {
		err := s.declareTemporary(ctx, l)
		t.Address = wire.String(message.QueueAddress(l.temporary))
		return queueAddress(l.temporary), err
	}
	a, err := parseAddress(t.Address.Text())
	if err == nil && a.declares {
		err = s.conn.Core.EnsureQueue(ctx, broker.QueueDeclaration{Name: a.Queue, Durable: t.Durable > 0})
	}
	return a, err
}

func (s *session) declareTemporary(ctx context.Context, l *link) error {
	status, err := s.conn.Core.DeclareQueue(ctx, broker.QueueDeclaration{Exclusive: true})
	l.temporary = status.Name
	return err
}

func (s *session) removeQueueOf(ctx context.Context, l *link) {
	if l.temporary != "" {
		_, _ = s.conn.Core.DeleteQueue(ctx, l.temporary, false, false) // It is exclusive, so at worst it goes with the connection.
		l.temporary = ""
	}
}

func (s *session) subscribe(ctx context.Context, l *link, a *wire.Attach, t *wire.Terminus, asked wire.Value) (*broker.Subscription, error) {
	options := broker.SubscribeOptions{Tag: a.Name, NoAck: l.out.presettled, OnCredit: true, AsStored: true, Arguments: amqp.Table{}}
	if t.Dynamic && t.Capabilities.Has("rabbitmq:volatile-queue") {
		if !options.NoAck {
			return nil, wire.Errorf(wire.InvalidField, "a link for direct replies needs the snd-settle-mode settled")
		}
		subscription, err := s.core.SubscribeToReplies(options)
		if err == nil {
			t.Address = wire.String(message.QueueAddress(subscription.Queue()))
		}
		return subscription, err
	}
	from, err := s.locate(ctx, l, t)
	switch {
	case err != nil:
	case from.Queue != "" && t.DistributionMode == "copy" && !s.conn.Core.IsStream(from.Queue):
		err = wire.Errorf(wire.NotImplemented, "a link takes the messages that it gets from a queue, so it cannot browse one")
	case from.Queue == "" && (from.keyIsSubject || strings.HasPrefix(t.Address.Text(), "/exchanges/")):
		err = wire.Errorf(wire.InvalidField, "the address %.100q names no queue: a source is /queues/QUEUE", t.Address.Text())
	case from.Queue == "":
		if err = s.declareTemporary(ctx, l); err == nil {
			from.Queue, err = l.temporary, s.conn.Core.Bind(ctx, topology.Binding{Source: from.Exchange, Destination: l.temporary, Key: from.key})
		}
	}
	if err != nil {
		return nil, err
	}
	if priority := a.Properties.Get("rabbitmq:priority"); !priority.IsNull() {
		options.Arguments["x-priority"] = message.FieldOf(priority)
	}
	if _, err := s.conn.Core.Stream(ctx, from.Queue, topology.Read); err == nil {
		f, err := s.readFilters(a.Name, asked, options.Arguments)
		if err != nil {
			return nil, err
		}
		if options.Reading = &f.reading; f.inForce != nil {
			t.Filter = wire.Map(f.inForce...)
		}
	}
	return s.core.Subscribe(ctx, from.Queue, options)
}

// detach answers once the link's deliveries are back in their queue.
func (s *session) detach(d *wire.Detach) {
	l := s.link(d.Handle)
	if l == nil {
		return
	}
	delete(s.links, l.handle)
	s.stop(l)
	answer := &wire.Detach{Handle: l.handle, Closed: d.Closed}
	s.later(0, func(ctx context.Context) {
		if s.removeQueueOf(ctx, l); l.out != nil && l.out.core != nil {
			ctx, cancel := context.WithTimeout(ctx, broker.SettleTimeout)
			defer cancel()
			broker.Flush(ctx, l.out.core)
		}
		s.locked(func() {
			if s.sendOutcomes(); !l.answered {
				s.send(answer)
			}
			l.answered = true
		})
	})
}

// failLink ends an attached link from our side.
func (s *session) failLink(l *link, cause error) {
	if l.detached {
		return
	}
	if _, falseUser := errors.AsType[broker.FalseUser](cause); falseUser {
		cause = wire.Errorf(wire.UnauthorizedAccess, "%v", cause)
	}
	s.conn.LogRefusal(errs.KindOf(cause), "detaching a link", "channel", s.number, "link", l.name, "reason", cause.Error())
	s.stop(l)
	s.send(&wire.Detach{Handle: l.handle, Closed: true, Error: errorFor(cause)})
	l.answered = true
}

// stop gives back all that a link holds.
func (s *session) stop(l *link) {
	l.detached = true
	s.dropPartial(l)
	if l.out == nil || l.out.core == nil {
		return
	}
	s.settlements.Flush()
	l.out.core.Cancel()
	if s.giveBackUnsent(l); !l.out.presettled {
		l.out.core.SettleAll(queue.Return)
	}
	for id, u := range s.unsettled.After(0) {
		if u.link == l {
			s.unsettled.Remove(id)
		}
	}
}

// deleted is the condition for a queue or an exchange that has gone from under a link.
func deleted(cause error) error {
	if errs.KindOf(cause) == errs.NotFound {
		return wire.Errorf(wire.ResourceDeleted, "%v", cause)
	}
	return cause
}

// detachOrphans ends the links whose target has been deleted.
func (s *session) detachOrphans() {
	for _, l := range s.links {
		if l.in != nil && l.in.to != nil && l.in.pending == 0 {
			if err := s.conn.Core.Missing(l.in.to.Destination); err != nil {
				s.failLink(l, deleted(err))
			}
		}
	}
}
