package amqp10

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker/front"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// connection is what the parts of one client's connection share. It is safe for concurrent use.
type connection struct {
	*front.Conn
	frameMax int // the client's, or ours if that is lower
	// arriving is the bytes of half-received messages, and stalled those of deliveries that wait for a session's window.
	arriving, stalled atomic.Int64

	reviewed ids.Version // of the table; the ticker's own
	ticks    int

	mu       sync.Mutex
	sessions map[uint16]*session
}

// Serve reads a connection, from after its first protocol header until it ends.
func Serve(conn *front.Conn) {
	r := &reader{conn: &connection{Conn: conn, sessions: map[uint16]*session{}}}
	if r.handshake() {
		r.serve()
	}
}

func (c *connection) session(number uint16) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sessions[number]
}

// setSession removes one with nil.
func (c *connection) setSession(number uint16, s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[number] = s; s == nil {
		delete(c.sessions, number)
	}
}

// each runs a function under the mutex of every session.
func (c *connection) each(do func(*session)) {
	c.mu.Lock()
	sessions := slices.Collect(maps.Values(c.sessions))
	c.mu.Unlock()
	for _, s := range sessions {
		s.locked(func() { do(s) })
	}
}

// tidyTicks is how often a connection gives back the memory that a burst has left behind.
const tidyTicks = 20

func (c *connection) tick() {
	version := c.Broker().TableVersion()
	changed, tidy := version != c.reviewed, c.ticks%tidyTicks == 0
	if c.reviewed, c.ticks = version, c.ticks+1; !changed && !tidy && c.stalled.Load() == 0 {
		return
	}
	c.each(func(s *session) {
		if s.resumeDeliveries(); changed {
			s.detachOrphans()
		}
		if tidy {
			s.tidy()
		}
	})
}

var conditions = map[errs.Kind]wire.Condition{
	errs.Disconnected: wire.ConnectionForced, errs.Forbidden: wire.UnauthorizedAccess, errs.NotFound: wire.NotFound,
	errs.Locked: wire.ResourceLocked, errs.Invalid: wire.PreconditionFailed, errs.Malformed: wire.DecodeError,
	errs.Overloaded: wire.ResourceLimitExceeded, errs.NotAllowed: wire.NotAllowed, errs.Unsupported: wire.NotImplemented,
}

// errorFor is the one place that gives an error its condition.
func errorFor(err error) *wire.Error {
	if reason, ok := errors.AsType[*wire.Error](err); ok || err == nil {
		return reason
	}
	return wire.Errorf(cmp.Or(conditions[errs.KindOf(err)], wire.InternalError), "%v", err)
}
