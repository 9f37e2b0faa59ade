package amqpfront

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// connection is what the parts of one client's connection share. It is safe for concurrent use.
type connection struct {
	server *Server
	socket net.Conn
	ctx    context.Context // ends every wait for the cluster
	cancel context.CancelFunc
	bytes  activity.Bytes
	out    writer
	load   load
	// changed fires when an operation, a write or a round of deliveries has ended, or parked commands have run.
	changed  wake.Signal
	liveness liveness

	// terms and core are set before the state is running, and never change.
	terms terms
	core  *broker.Conn
	state atomic.Uint32
	// leaving is set once the client has closed or hung up. Its earlier commands still take effect.
	leaving      atomic.Bool
	openChannels atomic.Int32
	loadingGets  chan struct{} // holds a token for each
}

// The flags of a connection's state. Each is set once.
const (
	greeted = 1 << iota // the client speaks our protocol
	opened
	closing // we have sent connection.close, or the client has gone
)

// closeTimeout bounds the wait for a client to answer our close, or to read our close-ok.
const closeTimeout = 2 * time.Second

func newConnection(s *Server, socket net.Conn) *connection {
	c := &connection{server: s, socket: socket, loadingGets: make(chan struct{}, maxLoadingGets)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.out = writer{socket: socket, tasks: &s.tasks, sent: &c.bytes.Sent, written: &c.changed, failed: c.hangUp}
	return c
}

func (c *connection) running() bool { return c.state.Load() == greeted|opened }

func (c *connection) closing() bool { return c.state.Load()&closing != 0 }

// open hands the connection to the core.
func (c *connection) open(core *broker.Conn, agreed terms) {
	c.core, c.terms, c.load.account = core, agreed, core.Account()
	c.state.Or(opened)
	c.out.send(frame.Reply(0, frame.ConnectionOpenOK))
	blocked := false
	core.Notify(func() {
		reason := core.Blocked()
		switch was := blocked; {
		case core.Err() != nil:
			c.abort(core.Err(), 0)
		case !agreed.hearsBlocked:
		case reason != "" && !was:
			c.out.send(frame.Blocked(reason))
		case reason == "" && was:
			c.out.send(frame.Reply(0, frame.ConnectionUnblocked))
		}
		blocked = reason != ""
	}, c.out.write)
}

// abort closes the connection from our side.
func (c *connection) abort(err error, blamed frame.Method) {
	before := c.state.Or(closing)
	if before&closing != 0 {
		return
	}
	if before&greeted == 0 {
		c.hangUp()
		return
	}
	reason := replyFor(err)
	if reason != errShutdown {
		c.log("closing a connection", "reason", reason.Error())
	}
	if before&opened != 0 {
		c.core.End(err)
	}
	c.out.sendLast(frame.Close(0, reason, blamed))
	c.cancel()
	time.AfterFunc(closeTimeout, c.hangUp)
}

var replyCodes = map[errs.Kind]frame.Code{
	errs.Disconnected: frame.ConnectionForced, errs.Forbidden: frame.AccessRefused, errs.NotFound: frame.NotFound,
	errs.Locked: frame.ResourceLocked, errs.Invalid: frame.PreconditionFailed, errs.Malformed: frame.FrameError,
	errs.Overloaded: frame.ResourceError, errs.NotAllowed: frame.NotAllowed,
}

// replyFor is the one place that gives an error its reply code.
func replyFor(err error) *frame.Error {
	if reason, ok := errors.AsType[*frame.Error](err); ok {
		return reason
	}
	return frame.Errorf(cmp.Or(replyCodes[errs.KindOf(err)], frame.InternalError), "%v", err)
}

// hangUp closes the socket, which ends the reader and the writer.
func (c *connection) hangUp() {
	c.out.stop(true)
	c.cancel()
}

func (c *connection) log(message string, attributes ...any) {
	logger := c.server.config.Logger.With("client", c.socket.RemoteAddr().String())
	if c.state.Load()&opened != 0 {
		logger = logger.With("user", c.core.User(), "vhost", c.core.VHost())
	}
	logger.Info(message, attributes...)
}
