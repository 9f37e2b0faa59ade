package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// link10 is a connection of AMQP 1.0 with one session and one link, on channel and handle 0.
type link10 struct {
	transport
	parser   amqp10.Parser
	frameMax int
	wake     func()

	mu                         sync.Mutex
	nextIncoming, nextOutgoing uint32
	window                     uint32 // frames that the broker takes
	count, credit              uint32
}

// sessionWindow is as good as none: link credit bounds both directions.
const sessionWindow = math.MaxInt32

var errNotAMQP10 = noGreeting(nil, "AMQP 1.0")

// attach connects, and returns once the broker has taken the link. handle is given every later frame, under the mutex.
func (l *link10) attach(ctx context.Context, uri link.URI, dial DialFunc, a *amqp10.Attach, handle func(amqp10.Performative, []byte) error, idle func()) error {
	return l.connect(ctx, uri, dial, func() (p pulse, err error) {
		if err = l.logIn(uri); err == nil {
			p, err = l.open(uri, a.Name)
		}
		if err == nil {
			err = l.begin(a)
		}
		return p, err
	}, func() {
		defer l.wake()
		for l.ctx.Err() == nil {
			p, payload, err := l.next(idle)
			if err == nil {
				l.mu.Lock()
				err = handle(p, payload)
				l.mu.Unlock()
			}
			if err != nil {
				l.fail(err)
			}
		}
	})
}

func (l *link10) greet(header string) error {
	_, err := l.stream.Write([]byte(header))
	var answer []byte
	if err == nil {
		answer, err = l.in.Take(len(header))
	}
	if string(answer) != header {
		return noGreeting(err, "AMQP 1.0")
	}
	return nil
}

// exchange10 is one step of the handshake, before the connection's goroutines run. The request may be nil.
func exchange10[P amqp10.Performative](l *link10, request amqp10.Performative) (answer P, err error) {
	if request != nil {
		if _, err = l.stream.Write(amqp10.AppendFrame(nil, 0, request)); err != nil {
			return answer, err
		}
	}
	for {
		p, _, err := l.next(func() {})
		if answer, ok := p.(P); ok || err != nil {
			return answer, err
		}
		if flow, ok := p.(*amqp10.Flow); ok {
			l.takeFlow(flow)
		} else {
			return answer, errNotAMQP10
		}
	}
}

func (l *link10) logIn(uri link.URI) error {
	choice := &amqp10.Init{Mechanism: "PLAIN", Response: amqp10.Binary([]byte("\x00" + uri.User + "\x00" + uri.Password))}
	switch {
	case uri.SASL == "none":
		return nil
	case uri.External:
		choice = &amqp10.Init{Mechanism: "EXTERNAL", Response: amqp10.Binary(nil)}
	case uri.SASL == "anon":
		choice = &amqp10.Init{Mechanism: "ANONYMOUS"}
	}
	if err := l.greet(amqp10.SASLHeader); err != nil {
		return err
	}
	if _, err := exchange10[*amqp10.Mechanisms](l, nil); err != nil {
		return errNotAMQP10
	}
	outcome, err := exchange10[*amqp10.Outcome](l, choice)
	if err == nil && outcome.Code != amqp10.LoginAccepted {
		return errs.New(errs.Forbidden, "the login was refused using authentication mechanism %s", choice.Mechanism)
	}
	return err
}

func (l *link10) open(uri link.URI, name string) (pulse, error) {
	if err := l.greet(amqp10.Header); err != nil {
		return pulse{}, err
	}
	host, _, _ := net.SplitHostPort(uri.Address)
	if uri.VHost != topology.DefaultVHost {
		host = "vhost:" + uri.VHost
	}
	theirs, err := exchange10[*amqp10.Open](l, &amqp10.Open{
		ContainerID: name, Hostname: cmp.Or(uri.Hostname, host), MaxFrame: amqp10.MaxFrame,
		IdleTimeout: amqp10.Optional{Set: uri.Heartbeat > 0, Value: uint32(uri.Heartbeat.Milliseconds())},
	})
	if err != nil {
		return pulse{}, err
	}
	l.frameMax = int(min(max(theirs.MaxFrame, amqp10.MinFrame), amqp10.MaxFrame))
	const shortest = 100 * time.Millisecond
	every := lower(uint32(uri.Heartbeat.Milliseconds()), theirs.IdleTimeout.Value)
	p := pulse{heartbeat: amqp10.EmptyFrame, patience: 2 * uri.Heartbeat}
	if every > 0 {
		p.every = max(time.Duration(every)*time.Millisecond/2, shortest)
	}
	return p, nil
}

func (l *link10) begin(a *amqp10.Attach) error {
	begun, err := exchange10[*amqp10.Begin](l, &amqp10.Begin{IncomingWindow: sessionWindow, OutgoingWindow: sessionWindow})
	if err != nil {
		return err
	}
	l.nextIncoming, l.window = begun.NextOutgoingID, begun.IncomingWindow
	attached, err := exchange10[*amqp10.Attach](l, a)
	switch {
	case err != nil:
	case a.Receiver && attached.Source.IsNull(), !a.Receiver && attached.Target.IsNull():
		_, err = exchange10[*amqp10.Detach](l, nil) // It fails, with the reason.
	case a.Receiver:
		l.count = attached.InitialDeliveryCount.Value
	}
	return err
}

// next calls idle before it waits for the socket. The end of the link, the session or the connection is an error.
func (l *link10) next(idle func()) (amqp10.Performative, []byte, error) {
	for {
		f, size, err := amqp10.ParseFrame(l.in.Bytes(), amqp10.MaxFrame)
		var p amqp10.Performative
		if l.in.Skip(size); err == nil && size > 0 {
			p, err = l.parser.Parse(&f)
		} else if err == nil {
			idle()
			err = l.fill()
		}
		switch p := p.(type) {
		case *amqp10.Detach:
			err = refusal10(p.Error)
		case *amqp10.End:
			err = refusal10(p.Error)
		case *amqp10.Close:
			err = refusal10(p.Error)
		}
		if err != nil {
			return nil, nil, err
		}
		if p != nil {
			return p, f.Payload, nil
		}
	}
}

var kinds10 = map[amqp10.Condition]errs.Kind{
	amqp10.NotFound: errs.NotFound, amqp10.ResourceDeleted: errs.NotFound, amqp10.UnauthorizedAccess: errs.Forbidden,
	amqp10.NotAllowed: errs.NotAllowed, amqp10.ResourceLocked: errs.Locked, amqp10.InvalidField: errs.Invalid, amqp10.PreconditionFailed: errs.Invalid,
}

func refusal10(e *amqp10.Error) error {
	if e == nil {
		return errors.New("the broker ended the link")
	}
	return errs.New(cmp.Or(kinds10[e.Condition], errs.Disconnected), "%v", e)
}

// takeFlow is for the side that sends.
func (l *link10) takeFlow(f *amqp10.Flow) {
	l.window = f.IncomingWindow - min(l.nextOutgoing-f.NextIncomingID.Value, f.IncomingWindow)
	if f.Credit.Set {
		l.credit = f.Credit.Value - min(l.count-f.DeliveryCount.Value, f.Credit.Value)
	}
}

func (l *link10) send(p amqp10.Performative) {
	l.out.gather(func(dst []byte) []byte { return amqp10.AppendFrame(dst, 0, p) })
	l.out.flush()
}

// Close implements transfer.Source and transfer.Destination.
func (l *link10) Close(ctx context.Context) {
	l.hangUp(ctx, amqp10.AppendFrame(nil, 0, &amqp10.Close{}))
}
