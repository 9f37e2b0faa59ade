package amqpfront

import (
	"context"
	"maps"
	"net"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/frame"
)

// reader is the goroutine that reads a connection. The connection ends when it does. Nothing else touches it.
type reader struct {
	conn      *connection
	frames    *frame.Reader
	assembler frame.Assembler
	handshake *handshake // nil once the connection is open
	// channels has one for each number in use, and some that are closed.
	channels map[uint16]*channel
	recent   *channel // took the last command, and may have settlements to send

	done, owesCloseOK bool
}

const (
	// drainTimeout is how long the commands that a departed client left behind may make no progress
	// before they are dropped. It outlasts an election.
	drainTimeout = 3 * time.Second
	// exclusiveTimeout bounds the wait for a connection's exclusive queues to go. The client is then
	// answered anyway, and the effect follows.
	exclusiveTimeout = 5 * time.Second
	// spareChannels is how many closed channels may stay in the map, beyond one for each that is open.
	spareChannels = 8
)

var errNotOpen = frame.Errorf(frame.ChannelError, "expected 'channel.open'")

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

func newReader(c *connection) *reader {
	return &reader{
		conn: c, frames: frame.NewReader(meteredSocket{c.socket, &c.bytes.Received}, handshakeFrameMax),
		assembler: frame.Assembler{MaxBody: c.server.config.Broker.MaxMessageSize(), MaxPartial: 2 * c.server.bufferLimit()},
		handshake: newHandshake(c), channels: map[uint16]*channel{},
	}
}

// serve reports whether it left the socket open.
func (r *reader) serve() (lingers bool) {
	defer r.handshake.deadline.Stop()
	for reading := r.handshake.greet(r.frames); reading; reading = r.frames.Fill() == nil {
		for r.handleNext() {
			continue
		}
		if r.endBurst(); r.done {
			break
		}
	}
	return r.finish()
}

// endBurst carries out what the frames so far have asked for, and lets go of their bytes. It comes before every wait.
func (r *reader) endBurst() {
	r.switchTo(nil)
	r.assembler.Forget()
	r.conn.out.flush()
}

func (r *reader) switchTo(ch *channel) {
	if r.recent != nil && r.recent != ch {
		r.recent.locked(r.recent.sendSettlements)
	}
	r.recent = ch
}

// handleNext handles one frame, and reports whether to try another.
func (r *reader) handleNext() bool {
	c := r.conn
	if c.running() {
		r.awaitRoom()
	}
	f, ok, err := r.frames.Next()
	if ok {
		err = r.handleFrame(f)
	}
	if err != nil {
		r.switchTo(nil)
		c.abort(err, r.blame(f))
	}
	if r.handshake == nil && c.closing() {
		c.load.setAnnounced(0)
	}
	return ok && !r.done
}

// awaitRoom stops reading while the connection holds too much, or until the node has room for the
// bodies that the client has announced.
func (r *reader) awaitRoom() {
	c, node := r.conn, r.conn.server.config.Broker.Budget()
	c.load.setAnnounced(r.assembler.Announced())
	free := func() bool { return !c.load.full(node) && !c.out.repliesPiledUp() }
	if c.core.HasRoom() && free() && c.load.account.Covers(c.load.arriving()) {
		return
	}
	r.endBurst()
	c.liveness.paused.Store(true)
	defer c.liveness.paused.Store(false)
	// These fail only when the connection ends. Unless we have begun to close it, the socket is gone.
	if !c.core.AwaitRoom(c.ctx) || !c.changed.Await(c.ctx, free) || c.load.account.Reserve(c.ctx, c.load.arriving()) != nil {
		r.done = !c.closing()
	}
}

// blame names the method that an error in this frame is reported against.
func (r *reader) blame(f frame.Frame) frame.Method {
	if f.Channel != 0 && r.assembler.Unfinished(f.Channel) {
		return frame.BasicPublish
	}
	return f.Method()
}

func (r *reader) handleFrame(f frame.Frame) error {
	switch {
	case r.conn.closing():
		r.handleWhileClosing(f)
		return nil
	case f.Channel != 0 && f.Type != frame.TypeHeartbeat:
		return r.handleChannelFrame(f)
	case f.Channel == 0 && f.Type == frame.TypeHeartbeat:
		return nil
	case f.Type != frame.TypeMethod:
		return f.Unexpected()
	}
	command, err := r.assembler.Add(f)
	if command == nil {
		return err
	}
	return r.handleMethod(command)
}

func (r *reader) handleMethod(command *frame.Command) error {
	switch method := command.Method; {
	case method == frame.ConnectionClose:
		r.done, r.owesCloseOK = true, true
		r.conn.leaving.Store(true)
	case r.handshake != nil:
		err := r.handshake.handle(command, r.frames)
		if r.conn.core != nil {
			r.handshake = nil
		}
		return err
	case method == frame.ConnectionUpdateSecret:
		return r.updateSecret(command.Arguments)
	default:
		return refuseMethod(method, frame.Errorf(frame.ChannelError, "unexpected method in connection state running"))
	}
	return nil
}

func (r *reader) updateSecret(arguments []byte) error {
	c := r.conn
	token, err := frame.DecodeUpdateSecret(arguments)
	if err != nil {
		return err
	}
	r.endBurst()
	c.liveness.paused.Store(true) // The provider may take seconds.
	defer c.liveness.paused.Store(false)
	if err = c.core.Renew(c.ctx, token); err == nil {
		c.out.send(frame.Reply(0, frame.ConnectionUpdateSecretOK))
	}
	return err
}

func (r *reader) handleChannelFrame(f frame.Frame) error {
	if r.handshake != nil {
		return errDuringHandshake
	}
	if r.recent == nil || r.recent.number != f.Channel {
		r.switchTo(r.channel(f.Channel))
	}
	ch, method := r.recent, f.Method()
	if state := ch.outlook(); state != channelOpen {
		if state == channelClosed && method != frame.ChannelOpen && method != frame.ChannelCloseOK {
			return errNotOpen
		}
		r.assembler.Drop(f.Channel)
		if r.abandonUnread(f); f.Type != frame.TypeMethod || method == frame.BasicPublish {
			return nil
		}
	}
	command, err := r.assembler.Add(f)
	if command != nil {
		ch.dispatch(command)
	}
	return err
}

// channel returns the one that has this number, open or not.
func (r *reader) channel(number uint16) *channel {
	if r.channels[number] == nil {
		if len(r.channels) >= 2*int(r.conn.openChannels.Load())+spareChannels {
			maps.DeleteFunc(r.channels, func(_ uint16, ch *channel) bool { return ch.outlook() == channelClosed })
		}
		r.channels[number] = &channel{conn: r.conn, number: number}
	}
	return r.channels[number]
}

func (r *reader) handleWhileClosing(f frame.Frame) {
	r.abandonUnread(f)
	if method := f.Method(); f.Channel == 0 && (method == frame.ConnectionClose || method == frame.ConnectionCloseOK) {
		r.done, r.owesCloseOK = true, method == frame.ConnectionClose
	}
}

// abandonUnread counts a publish by its first frame, where the rest will not be assembled.
func (r *reader) abandonUnread(f frame.Frame) {
	if f.Method() == frame.BasicPublish && r.handshake == nil {
		abandon(r.conn.core, f.Payload[4:])
	}
}

// finish undoes the connection, however it ended. A client that asked to close is answered last,
// so that whatever it does next finds its deliveries requeued and its exclusive queues gone.
func (r *reader) finish() (lingers bool) {
	c := r.conn
	c.leaving.Store(true)
	if r.endBurst(); c.core != nil {
		r.assembler = frame.Assembler{}
		c.load.setAnnounced(0)
		r.drain()
		r.closeChannels()
	}
	c.state.Or(closing)
	if r.owesCloseOK {
		c.out.sendLast(frame.Reply(0, frame.ConnectionCloseOK))
	}
	c.out.flush()
	lingers = c.changed.AwaitFor(context.Background(), closeTimeout, c.out.idle) && r.owesCloseOK
	c.cancel()
	return c.out.stop(!lingers) && lingers
}

// drain lets the commands that arrived before the end take effect, for as long as they advance.
func (r *reader) drain() {
	c := r.conn
	progress := func() (sum [3]int64) {
		for _, ch := range r.channels {
			ch.locked(func() { sum[0] += int64(ch.publisher.unsent()) })
		}
		return [...]int64{sum[0], c.load.parked.Load(), c.load.operations.Load()}
	}
	drained := func() bool {
		return !c.running() || c.load.parked.Load() == 0 && (!r.owesCloseOK || c.load.operations.Load() == 0)
	}
	for _, ch := range r.channels {
		ch.locked(ch.resume)
	}
	for before := progress(); !c.changed.AwaitFor(context.Background(), drainTimeout, drained); {
		if now := progress(); now != before {
			before = now
		} else {
			return
		}
	}
}

func (r *reader) closeChannels() {
	c := r.conn
	c.state.Or(closing)
	c.cancel()
	for _, ch := range r.channels {
		ch.locked(ch.resume) // No command runs after this, and those that are parked are dropped.
	}
	c.changed.Await(context.Background(), func() bool { return c.load.operations.Load() == 0 })
	ctx, cancel := context.WithTimeout(context.Background(), exclusiveTimeout)
	defer cancel()
	for _, ch := range r.channels {
		ch.locked(ch.discardTransaction)
	}
	c.core.Close(ctx)
	for _, ch := range r.channels {
		ch.locked(ch.forget)
	}
}
