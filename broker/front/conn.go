package front

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/input"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Conn is one client's socket. A front calls Greet, Authenticate, Connect and Open, in that order, and
// CloseCore before it returns. In and the handshake belong to the goroutine that reads; the rest is safe for concurrent use.
type Conn struct {
	Handshake
	In   *input.Buffer
	Out  Writer
	Load Load
	// Changed fires when an operation, a write or a round of deliveries has ended, and at every tick.
	Changed wake.Signal
	// Core is set by Open, and never changes.
	Core *broker.Conn
	// Leaving is set once the client has closed or hung up. Its earlier commands still take effect.
	Leaving atomic.Bool
	// Curt is set before Greet in a protocol whose clients do not answer our last words.
	Curt bool

	server   *Server
	socket   net.Conn
	ctx      context.Context
	cancel   context.CancelFunc
	bytes    activity.Bytes
	liveness liveness
	state    atomic.Uint32
	farewell func(error) []byte
	answer   []byte // to the client's own close
}

// The flags of a connection's state. Each is set once.
const (
	greeted = 1 << iota // the client speaks our protocol
	opened
	closing // we have sent our last words, or the client has gone
)

const (
	// OperationTimeout bounds a request's wait for the catalog or a queue. It then fails with an
	// error that names what did not answer.
	OperationTimeout = 30 * time.Second
	// DrainTimeout is how long the commands that a departed client left behind may make no progress
	// before they are dropped. It outlasts an election.
	DrainTimeout = 3 * time.Second
	// closeTimeout bounds the wait for a client to answer our close, or to read our answer to its own.
	closeTimeout = 2 * time.Second
	// exclusiveTimeout bounds the wait for a connection's exclusive queues to go. The client is then
	// answered anyway, and the effect follows.
	exclusiveTimeout = 5 * time.Second
	// loggedRefusals is how many errors of one kind are logged in a minute, of those that a connection survives.
	loggedRefusals = 10
)

// meteredSocket counts the bytes that are read.
type meteredSocket struct {
	net.Conn
	bytes *atomic.Uint64
}

func (s meteredSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.bytes.Add(uint64(n))
	return n, err
}

func newConn(s *Server, socket net.Conn) *Conn {
	c := &Conn{server: s, socket: socket}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.In = input.New(meteredSocket{socket, &c.bytes.Received})
	c.Out = Writer{socket: socket, tasks: &s.tasks, sent: &c.bytes.Sent, written: &c.Changed, failed: c.HangUp}
	return c
}

// Broker is the node's core.
func (c *Conn) Broker() *broker.Broker { return c.server.config.Broker }

// Version is Trefoil's.
func (c *Conn) Version() string { return c.server.config.Version }

// Context ends every wait for the cluster, once the connection is over.
func (c *Conn) Context() context.Context { return c.ctx }

// Go runs a task that the server waits for when it closes.
func (c *Conn) Go(task func()) { c.server.tasks.Go(task) }

// Running reports whether the connection is open, and nobody has begun to close it.
func (c *Conn) Running() bool { return c.state.Load() == greeted|opened }

// Closing reports whether we have sent our last words, or the client has gone.
func (c *Conn) Closing() bool { return c.state.Load()&closing != 0 }

// Greet notes that the client speaks the protocol, in which farewell encodes why a connection is closed.
// It reports false if it is too late for that.
func (c *Conn) Greet(farewell func(error) []byte) bool {
	c.farewell = farewell
	return c.state.Or(greeted)&closing == 0
}

// Open hands the connection to the core. If blocked is set, it is told when publishes begin and cease to be held.
func (c *Conn) Open(core *broker.Conn, pulse Pulse, blocked func(reason string)) {
	c.Core, c.liveness.Pulse, c.Load.account = core, pulse, core.Account()
	c.state.Or(opened)
	was := false
	core.Notify(func() {
		reason := core.Blocked()
		if core.Err() != nil {
			c.Abort(core.Err())
		} else if blocked != nil && was != (reason != "") {
			blocked(reason)
		}
		was = reason != ""
	}, c.Out.Write)
}

// Abort closes the connection from our side.
func (c *Conn) Abort(cause error) { c.AbortWith(cause, nil) }

// AbortWith is Abort with other last words than the usual.
func (c *Conn) AbortWith(cause error, lastWords []byte) {
	before := c.state.Or(closing)
	if before&closing != 0 {
		return
	}
	if before&greeted == 0 {
		c.HangUp()
		return
	}
	if cause != error(ErrShutdown) { //nolint:errorlint // It is never wrapped.
		c.Log("closing a connection", "reason", cause.Error())
	}
	if before&opened != 0 {
		c.Core.End(cause)
	}
	if lastWords == nil {
		lastWords = c.farewell(cause)
	}
	c.Out.sendLast(lastWords)
	if c.cancel(); !c.Curt {
		time.AfterFunc(closeTimeout, c.HangUp)
		return
	}
	c.Go(func() {
		c.Changed.AwaitFor(context.Background(), closeTimeout, c.Out.idle)
		c.HangUp()
	})
}

// HangUp closes the socket, which ends the reader and the writer.
func (c *Conn) HangUp() {
	c.Out.stop(true)
	c.cancel()
}

// Stop ends the waits of a connection whose reader has finished. No command may run after it.
func (c *Conn) Stop() {
	c.state.Or(closing)
	c.cancel()
}

// CloseCore follows Stop. It waits for the operations under way, requeues the deliveries and deletes the exclusive queues.
func (c *Conn) CloseCore() {
	c.Changed.Await(context.Background(), func() bool { return c.Load.Operations.Load() == 0 })
	ctx, cancel := context.WithTimeout(context.Background(), exclusiveTimeout)
	defer cancel()
	c.Load.SetAnnounced(0)
	c.Core.Close(ctx)
}

// AnswerClose sets what a client that asked to close is told. That comes last, so that whatever it does
// next finds its deliveries requeued and its exclusive queues gone.
func (c *Conn) AnswerClose(answer []byte) { c.answer = answer }

// finish reports whether it left the socket open.
func (c *Conn) finish() (lingers bool) {
	c.deadline.Stop()
	if c.state.Or(closing); c.answer != nil {
		c.Out.sendLast(c.answer)
	}
	c.Out.Flush()
	lingers = c.Changed.AwaitFor(context.Background(), closeTimeout, c.Out.idle) && c.answer != nil
	c.cancel()
	return c.Out.stop(!lingers) && lingers
}

// Log writes a line about the connection.
func (c *Conn) Log(message string, attributes ...any) {
	logger := c.server.config.Logger.With("client", c.socket.RemoteAddr().String())
	if c.state.Load()&opened != 0 {
		logger = logger.With("user", c.Core.User(), "vhost", c.Core.VHost())
	}
	logger.Info(message, attributes...)
}

type refusal struct {
	user, vhost string
	kind        errs.Kind
}

// LogRefusal is Log for an error that an open connection survives, and may therefore repeat at will.
func (c *Conn) LogRefusal(kind errs.Kind, message string, attributes ...any) {
	if c.server.refusals.Allow(refusal{c.Core.User(), c.Core.VHost(), kind}) {
		c.Log(message, attributes...)
	}
}
