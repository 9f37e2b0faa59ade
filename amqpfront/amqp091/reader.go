package amqp091

import (
	"context"
	"maps"

	"github.com/trefoil-mq/trefoil/broker/front"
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

// spareChannels is how many closed channels may stay in the map, beyond one for each that is open.
const spareChannels = 8

var errNotOpen = frame.Errorf(frame.ChannelError, "expected 'channel.open'")

func newReader(c *connection) *reader {
	return &reader{
		conn: c, frames: frame.NewReader(c.In, c.MaxHandshakeFrame()),
		assembler: frame.Assembler{MaxBody: c.Broker().MaxMessageSize(), MaxPartial: 2 * c.BufferLimit()},
		handshake: &handshake{conn: c, expected: frame.ConnectionStartOK}, channels: map[uint16]*channel{},
	}
}

func (r *reader) serve() {
	for reading := r.handshake.greet(); reading; reading = r.frames.Fill() == nil {
		for r.handleNext() {
			continue
		}
		if r.endBurst(); r.done {
			break
		}
	}
	r.finish()
}

// endBurst carries out what the frames so far have asked for, and lets go of their bytes. It comes before every wait.
func (r *reader) endBurst() {
	r.switchTo(nil)
	r.assembler.Forget()
	r.conn.Out.Flush()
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
	if c.Running() {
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
	if r.handshake == nil && c.Closing() {
		c.Load.SetAnnounced(0)
	}
	return ok && !r.done
}

// awaitRoom stops reading while the connection holds too much, or until the node has room for the
// bodies that the client has announced.
func (r *reader) awaitRoom() {
	if c := r.conn; !c.MayRead(r.assembler.Announced()) {
		if r.endBurst(); !c.AwaitRoom() {
			r.done = !c.Closing() // Unless we have begun to close the connection, the socket is gone.
		}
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
	case r.conn.Closing():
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
		r.conn.Leaving.Store(true)
	case r.handshake != nil:
		err := r.handshake.handle(command, r.frames)
		if r.conn.Core != nil {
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
	if c.Pause(func() { err = c.Core.Renew(c.Context(), token) }); err == nil { // The provider may take seconds.
		c.Out.Send(frame.Reply(0, frame.ConnectionUpdateSecretOK))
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
		abandon(r.conn.Core, f.Payload[4:])
	}
}

// finish undoes the connection, however it ended.
func (r *reader) finish() {
	c := r.conn
	c.Leaving.Store(true)
	if r.endBurst(); c.Core != nil {
		r.assembler = frame.Assembler{}
		c.Load.SetAnnounced(0)
		r.drain()
		r.closeChannels()
	}
	if r.owesCloseOK {
		c.AnswerClose(frame.Reply(0, frame.ConnectionCloseOK))
	}
}

// drain lets the commands that arrived before the end take effect, for as long as they advance.
func (r *reader) drain() {
	c := r.conn
	progress := func() (sum [3]int64) {
		for _, ch := range r.channels {
			ch.locked(func() { sum[0] += int64(ch.publisher.unsent()) })
		}
		return [...]int64{sum[0], c.Load.Parked.Load(), c.Load.Operations.Load()}
	}
	drained := func() bool {
		return !c.Running() || c.Load.Parked.Load() == 0 && (!r.owesCloseOK || c.Load.Operations.Load() == 0)
	}
	for _, ch := range r.channels {
		ch.locked(ch.resume)
	}
	for before := progress(); !c.Changed.AwaitFor(context.Background(), front.DrainTimeout, drained); {
		if now := progress(); now != before {
			before = now
		} else {
			return
		}
	}
}

func (r *reader) closeChannels() {
	c := r.conn
	c.Stop()
	for _, ch := range r.channels {
		ch.locked(ch.resume) // No command runs after this, and those that are parked are dropped.
	}
	c.CloseCore()
	for _, ch := range r.channels {
		ch.locked(ch.forget)
	}
}
