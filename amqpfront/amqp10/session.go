package amqp10

import (
	"context"
	"math"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

// session is one channel's links and windows. Its methods expect mu to be held, except handle,
// hasLeft, and those that run as operations or that the core calls.
type session struct {
	conn   *connection
	number uint16
	core   *broker.Channel

	mu         sync.Mutex
	links      map[uint32]*link // by handle, until the client detaches them
	operations []operation      // the first is running
	left       bool             // the client has sent its end
	ended      bool             // we have sent ours
	publishing
	delivering
}

// operation is work that may wait for the cluster. It runs without the mutex.
type operation struct {
	run  func(context.Context)
	size int // bytes that it holds
}

const (
	// incomingWindow is in frames. Link credit is what bounds a publisher, so it only has to be above that.
	incomingWindow = 1 << 16
	outgoingWindow = math.MaxInt32
	// operationOverhead is charged for each operation besides its bytes, so that tiny ones are bounded too.
	operationOverhead = 256
)

func newSession(c *connection, number uint16, begin *wire.Begin) *session {
	s := &session{conn: c, number: number, links: map[uint32]*link{}}
	s.nextIncoming, s.announced, s.window = begin.NextOutgoingID, begin.NextOutgoingID, begin.IncomingWindow
	return s
}

func (s *session) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *session) hasLeft() (left bool) {
	s.locked(func() { left = s.left })
	return left
}

func (s *session) send(p wire.Performative) {
	if !s.ended {
		s.conn.Out.Encode(func(b *front.Buffer) { b.Bytes = wire.AppendFrame(b.Bytes, s.number, p) })
	}
}

// handle takes a frame. An error closes the connection.
func (s *session) handle(p wire.Performative, payload []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left {
		return wire.Errorf(wire.IllegalState, "a frame came on channel %d after its end", s.number)
	}
	if d, ok := p.(*wire.Disposition); ok {
		s.settle(d)
		return nil
	}
	s.settlements.Flush() // Whatever comes next must see their effect.
	if _, ends := p.(*wire.End); s.ended && !ends {
		return nil
	}
	switch p := p.(type) {
	case *wire.Transfer:
		return s.transfer(p, payload)
	case *wire.Flow:
		s.flow(p)
	case *wire.Attach:
		return s.attach(p)
	case *wire.Detach:
		s.detach(p)
	case *wire.End:
		s.end()
	default:
		return wire.Errorf(wire.IllegalState, "a frame of the handshake came on an open connection")
	}
	return nil
}

// link returns nil, and ends the session, for a handle that names none.
func (s *session) link(handle uint32) *link {
	l := s.links[handle]
	if l == nil {
		s.fail(wire.Errorf(wire.UnattachedHandle, "no link has the handle %d", handle))
	}
	return l
}

func (s *session) flow(f *wire.Flow) {
	unseen := s.nextOutgoing - f.NextIncomingID.Value
	s.window = f.IncomingWindow - min(unseen, f.IncomingWindow)
	if !f.Handle.Set && f.Echo {
		s.sendFlow(nil)
	}
	if f.Handle.Set {
		switch l := s.link(f.Handle.Value); {
		case l == nil, l.detached: // A client may grant credit before it has seen our refusal.
		case l.out != nil:
			s.takeCredit(l, f)
		case l.attached:
			s.takeSendersFlow(l, f)
		}
	}
	s.resumeDeliveries()
}

// sendFlow states the session's windows, and the credit of a link if it is given one.
func (s *session) sendFlow(l *link) {
	f := wire.Flow{NextIncomingID: wire.Some(s.nextIncoming), IncomingWindow: incomingWindow, NextOutgoingID: s.nextOutgoing, OutgoingWindow: outgoingWindow}
	if s.announced = s.nextIncoming; s.blocked {
		f.IncomingWindow = 0
	}
	if l != nil {
		f.Handle, f.DeliveryCount, f.Credit, f.Drain = wire.Some(l.handle), wire.Some(l.count), wire.Some(l.credit), l.out != nil && l.out.drain
	}
	s.send(&f)
}

// later adds an operation that holds so many bytes.
func (s *session) later(size int, run func(context.Context)) {
	c := s.conn
	c.Load.Operations.Add(1)
	c.Load.AddRunning(size + operationOverhead)
	if s.operations = append(s.operations, operation{run, size + operationOverhead}); len(s.operations) == 1 {
		next := s.operations[0]
		c.Go(func() { s.operate(next) })
	}
}

func (s *session) operate(next operation) {
	for c := s.conn; next.run != nil; {
		ctx, cancel := context.WithTimeout(c.Context(), front.OperationTimeout)
		next.run(ctx)
		cancel()
		c.Load.AddRunning(-next.size)
		s.locked(func() {
			if s.operations[0], s.operations, next = (operation{}), s.operations[1:], (operation{}); len(s.operations) > 0 {
				next = s.operations[0]
			}
		})
		c.Load.Operations.Add(-1)
		c.Changed.Fire()
		c.Out.Flush()
	}
}

// end answers once the queues have committed what the session did, so that the client's next step sees it through any node.
func (s *session) end() {
	s.left = true
	c, links := s.conn, s.links
	s.stopDeliveries()
	s.later(0, func(ctx context.Context) {
		c.Changed.Await(ctx, func() (sent bool) {
			s.locked(func() { sent = len(s.parked) == 0 || s.blocked })
			return sent
		})
		s.locked(s.release)
		s.core.Flush(ctx)
		for _, l := range links {
			s.removeQueueOf(ctx, l)
		}
		s.locked(func() {
			s.send(&wire.End{})
			s.ended = true
		})
		s.core.Close()
		c.setSession(s.number, nil)
	})
}

// fail ends the session from our side.
func (s *session) fail(cause error) {
	if s.ended {
		return
	}
	s.conn.LogRefusal(errs.KindOf(cause), "ending a session", "channel", s.number, "reason", cause.Error())
	s.sendOutcomes()
	s.release()
	s.send(&wire.End{Error: errorFor(cause)})
	s.ended = true
}

func (s *session) stopDeliveries() {
	s.settlements.Flush()
	for _, l := range s.links {
		s.giveBackUnsent(l)
		l.detached = true
	}
	s.core.Stop()
}

// release gives back all that the session holds.
func (s *session) release() {
	s.stopDeliveries()
	for _, l := range s.links {
		s.dropPartial(l)
	}
	s.abandonParked()
}

func (s *session) tidy() {
	s.unsettled.Shrink()
	s.unconfirmed.Shrink()
	s.head = nil
}
