package amqp091

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// connection is what the parts of one client's connection share. It is safe for concurrent use.
type connection struct {
	*front.Conn
	terms        terms // set before it is running
	openChannels atomic.Int32
	loadingGets  chan struct{} // holds a token for each
}

// missedHeartbeats is how many intervals of silence end a connection.
const missedHeartbeats = 2

// Serve reads a connection, from after its protocol header until it ends.
func Serve(c *front.Conn) {
	newReader(&connection{Conn: c, loadingGets: make(chan struct{}, maxLoadingGets)}).serve()
}

// open hands the connection to the core.
func (c *connection) open(core *broker.Conn, agreed terms) {
	c.terms = agreed
	c.Out.Send(frame.Reply(0, frame.ConnectionOpenOK))
	pulse := front.Pulse{Heartbeat: frame.Heartbeat(), Every: agreed.heartbeat / 2, Patience: missedHeartbeats * agreed.heartbeat}
	c.Open(core, pulse, func(reason string) {
		if agreed.hearsBlocked && reason != "" {
			c.Out.Send(frame.Blocked(reason))
		} else if agreed.hearsBlocked {
			c.Out.Send(frame.Reply(0, frame.ConnectionUnblocked))
		}
	})
}

// abort closes the connection from our side.
func (c *connection) abort(err error, blamed frame.Method) {
	reason := replyFor(err)
	c.AbortWith(reason, frame.Close(0, reason, blamed))
}

func farewell(err error) []byte { return frame.Close(0, replyFor(err), 0) }

var replyCodes = map[errs.Kind]frame.Code{
	errs.Disconnected: frame.ConnectionForced, errs.Forbidden: frame.AccessRefused, errs.NotFound: frame.NotFound,
	errs.Locked: frame.ResourceLocked, errs.Invalid: frame.PreconditionFailed, errs.Malformed: frame.FrameError,
	errs.Overloaded: frame.ResourceError, errs.NotAllowed: frame.NotAllowed, errs.Unsupported: frame.NotImplemented,
}

// replyFor is the one place that gives an error its reply code.
func replyFor(err error) *frame.Error {
	if reason, ok := errors.AsType[*frame.Error](err); ok {
		return reason
	}
	return frame.Errorf(cmp.Or(replyCodes[errs.KindOf(err)], frame.InternalError), "%v", err)
}
