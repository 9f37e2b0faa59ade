package amqpfront

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
)

// connection is one client's socket. Its methods expect mu to be held, except those that start a
// goroutine's work or that a queue calls back.
type connection struct {
	server *Server
	broker *broker.Broker
	socket net.Conn
	ctx    context.Context // ends every wait for the cluster
	cancel context.CancelFunc

	reader *frame.Reader // for serve's goroutine only

	mu      sync.Mutex
	changed sync.Cond
	state   connectionState
	leaving bool // the client has closed or hung up, but its earlier commands still take effect
	dead    bool // the socket is closed
	paused  bool // the reader waits for us, not for the client

	assembler frame.Assembler
	login
	introduction introduction
	client       *broker.Client
	channels     map[uint16]*channel
	recent       *channel // spares most frames the look-up
	operations   int      // running on behalf of channels
	consumers    int

	now      time.Duration // since the socket was accepted
	deadline time.Duration // of the handshake, or of the closing one
	sweepAt  time.Duration
	silent   time.Duration // since the client last sent anything
	quiet    time.Duration // since we did

	output
	holding
	memory
	pumping
	counting
	publication broker.Publication
	settling    []*source // with settlements to send
	txBytes     int
}

type connectionState uint8

const (
	awaitingHeader connectionState = iota
	awaitingStartOK
	awaitingTuneOK
	awaitingOpen
	running
	closing // we have sent connection.close
	ended
)

const (
	// framesPerTurn is how many frames the reader handles before it lets others have the mutex. The
	// queues' callbacks and the server's ticker wait for it, and other connections wait for them.
	framesPerTurn = 256
	// closeTimeout bounds the wait for a client to answer our close, or to read our close-ok.
	closeTimeout = 2 * time.Second
	// drainTimeout is how long the commands that a departed client left behind may make no progress
	// before they are dropped. It outlasts blockAfter, so an election loses none of them.
	drainTimeout = 3 * time.Second
	// settleTimeout bounds the wait for queues to commit what a close or a cancel did. The client
	// is then answered anyway, and the effect follows.
	settleTimeout = 2 * time.Second
	// exclusiveTimeout bounds the wait for a connection's exclusive queues to go, likewise.
	exclusiveTimeout = 5 * time.Second
)

func newConnection(s *Server, socket net.Conn) *connection {
	c := &connection{
		server: s, broker: s.config.Broker, socket: socket,
		assembler: frame.Assembler{MaxBody: s.config.MaxMessageSize, MaxPartial: 2 * s.bufferLimit()},
		channels:  map[uint16]*channel{},
		deadline:  handshakeTimeout, sweepAt: never,
	}
	c.input.Conn, c.account = socket, c.broker.Budget().Open()
	c.reader = frame.NewReader(&c.input, handshakeFrameMax)
	c.changed.L = &c.mu
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// serve is the reader's goroutine, and the life of the connection. It reports whether it left the socket open.
func (c *connection) serve() (lingers bool) {
	supported, err := false, c.secure()
	if err == nil {
		supported, err = c.reader.Greeting()
	}
	c.mu.Lock()
	defer c.unlock()
	switch {
	case err != nil || c.state != awaitingHeader:
	case supported:
		c.start()
		c.read()
	default:
		c.send([]byte(frame.ProtocolHeader))
	}
	return c.finish()
}

func (c *connection) read() {
	for {
		for frames := 1; c.handleNext(); frames++ {
			if frames%framesPerTurn == 0 {
				c.mu.Unlock() // Without emitting, so that the burst still shares one write.
				c.mu.Lock()
			}
		}
		if c.dead || c.leaving || c.state == ended {
			return
		}
		c.forgetMessage()
		c.remind(c.now + tidyAfter)
		c.unlock()
		err := c.reader.Fill()
		c.mu.Lock()
		if err != nil {
			return
		}
		c.silent = 0
	}
}

// handleNext handles one frame, and reports whether to try another.
func (c *connection) handleNext() bool {
	c.updateAccount()
	if c.mustPause() {
		c.paused = true
		c.forgetMessage()
		_ = c.wait(c.ctx, func() bool { return !c.mustPause() }) // It fails only when the connection ends.
		c.paused = false
	}
	c.reserve()
	if c.dead || c.leaving || c.state == ended {
		return false
	}
	f, ok, err := c.reader.Next()
	if ok {
		err = c.handleFrame(f)
	}
	if err != nil {
		c.abort(err, c.blame(f))
	}
	return ok
}

// blame names the method that an error in this frame is reported against.
func (c *connection) blame(f frame.Frame) frame.Method {
	if f.Channel != 0 && c.assembler.Unfinished(f.Channel) {
		return frame.BasicPublish
	}
	return f.Method()
}

func (c *connection) handleFrame(f frame.Frame) error {
	switch {
	case c.state == closing:
		c.handleWhileClosing(f)
		return nil
	case f.Channel != 0 && f.Type != frame.TypeHeartbeat:
		return c.handleChannelFrame(f)
	case f.Channel == 0 && f.Type == frame.TypeHeartbeat:
		return nil
	case f.Type != frame.TypeMethod:
		return f.Unexpected()
	}
	command, err := c.assembler.Add(f)
	if command == nil {
		return err
	}
	return c.handleMethod(command)
}

func (c *connection) handleMethod(command *frame.Command) error {
	switch method := command.Method; {
	case method == frame.ConnectionClose:
		c.leaving, c.owesCloseOK = true, true
		return nil
	case method == frame.ConnectionStartOK && c.state == awaitingStartOK:
		return c.startOK(command.Arguments)
	case method == frame.ConnectionTuneOK && c.state == awaitingTuneOK:
		return c.tuneOK(command.Arguments)
	case method == frame.ConnectionOpen && c.state == awaitingOpen:
		return c.open(command.Arguments)
	case method == frame.ConnectionUpdateSecret && c.state == running:
		c.send(frame.Reply(0, frame.ConnectionUpdateSecretOK)) // A password does not expire, so nothing is renewed.
		return nil
	default:
		return refuseMethod(method, c.unexpectedMethod())
	}
}

func (c *connection) unexpectedMethod() error {
	if c.state == running {
		return frame.Errorf(frame.ChannelError, "unexpected method in connection state running")
	}
	return frame.Errorf(frame.CommandInvalid, "unexpected method during the handshake")
}

func (c *connection) handleWhileClosing(f frame.Frame) {
	c.abandonUnread(f)
	if method := f.Method(); f.Channel == 0 && (method == frame.ConnectionClose || method == frame.ConnectionCloseOK) {
		c.state, c.owesCloseOK = ended, method == frame.ConnectionClose
	}
}

// abort closes the connection from our side.
func (c *connection) abort(err error, blamed frame.Method) {
	switch {
	case c.state >= closing:
		return
	case c.state == awaitingHeader:
		c.hangUp()
		return
	}
	reason := replyFor(err)
	if reason != errShutdown {
		c.log("closing a connection", "reason", reason.Error())
	}
	c.appendConfirms()
	c.send(frame.Close(0, reason, blamed))
	c.state, c.deadline = closing, c.now+closeTimeout
	c.cancel()
	c.releaseChannels()
	for _, ch := range c.channels {
		ch.state = channelClosed
	}
}

// replyFor is the one place that gives an error its reply code.
func replyFor(err error) *frame.Error {
	if reason, ok := errors.AsType[*frame.Error](err); ok {
		return reason
	}
	return frame.Errorf(cmp.Or(frame.Code(errs.KindOf(err)), frame.InternalError), "%v", err)
}

// hangUp closes the socket, which ends the reader and the writer.
func (c *connection) hangUp() {
	if !c.dead {
		c.dead = true
		c.closeSocket()
		c.cancel()
	}
}

// finish undoes the connection, however it ended. A client that asked to close is answered last,
// so that whatever it does next finds its deliveries requeued and its exclusive queues gone.
func (c *connection) finish() (lingers bool) {
	c.leaving, c.assembler = true, frame.Assembler{}
	if c.state == running {
		c.drain()
	}
	c.state = ended
	c.cancel()
	_ = c.wait(context.Background(), func() bool { return c.operations == 0 })
	c.releaseChannels()
	if c.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), exclusiveTimeout)
		c.unlocked(func() { c.client.Close(ctx) })
		cancel()
	}
	c.waitAtMost(settleTimeout, c.channelsSettled)
	c.appendConfirms()
	for _, ch := range c.channels {
		ch.state = channelClosed
	}
	if c.owesCloseOK {
		c.send(frame.Reply(0, frame.ConnectionCloseOK))
	}
	written := c.waitAtMost(closeTimeout, func() bool { return c.dead || !c.writing && c.out == nil })
	if lingers = c.owesCloseOK && written && !c.dead; lingers {
		c.dead = true
	}
	c.hangUp()
	c.discardOutput()
	return lingers
}

// drain lets the commands that arrived before the end take effect, for as long as they advance.
func (c *connection) drain() {
	progress := func() [3]int { return [...]int{c.parked, c.operations, c.copiesSpread} }
	c.resumeHeld()
	for c.state == running && (c.parked > 0 || c.owesCloseOK && c.operations > 0) {
		before := progress()
		if !c.waitAtMost(drainTimeout, func() bool { return progress() != before }) {
			return
		}
	}
}

func (c *connection) releaseChannels() {
	// A consumer that is still attached would be given what another channel returns.
	for _, ch := range c.channels {
		ch.stopConsumers()
	}
	for _, ch := range c.channels {
		ch.release()
		ch.replay()
	}
}

func (c *connection) channelsSettled() bool {
	for _, ch := range c.channels {
		if !ch.settled() {
			return false
		}
	}
	return true
}

// unlock carries out what was noted under the mutex, and releases it.
func (c *connection) unlock() {
	c.emit()
	c.mu.Unlock()
}

func (c *connection) emit() {
	c.updateAccount()
	c.sendSettlements()
	c.startWriter()
	c.changed.Broadcast()
}

// unlocked runs a call that may wait.
func (c *connection) unlocked(call func()) {
	c.unlock()
	defer c.mu.Lock()
	call()
}

// wait releases the mutex until done, which is called with it held, or until ctx ends.
func (c *connection) wait(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	c.emit()
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		c.changed.Wait()
	}
	return nil
}

func (c *connection) waitAtMost(limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return c.wait(ctx, done) == nil
}

func (c *connection) log(message string, attributes ...any) {
	logger := c.server.config.Logger.With("client", c.socket.RemoteAddr().String())
	if c.client != nil {
		logger = logger.With("user", c.client.User(), "vhost", c.client.VHost())
	}
	logger.Info(message, attributes...)
}
