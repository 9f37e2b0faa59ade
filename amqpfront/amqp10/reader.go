package amqp10

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker/front"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
)

// reader is the goroutine that reads a connection. The connection ends when it does. Nothing else touches it.
type reader struct {
	conn     *connection
	parser   wire.Parser
	frameMax int
	recent   *session // took the last frame, and may have settlements to send

	done, owesClose bool
}

// next reports false if no whole frame has been read. After an error the buffered bytes are dropped.
func (r *reader) next() (f wire.Frame, p wire.Performative, ok bool, err error) {
	in := r.conn.In
	f, size, err := wire.ParseFrame(in.Bytes(), r.frameMax)
	if err == nil && size > 0 {
		p, err = r.parser.Parse(&f)
	}
	if err != nil {
		size = len(in.Bytes())
	}
	in.Skip(size)
	return f, p, size > 0, err
}

func (r *reader) serve() {
	for reading := true; reading; reading = !r.done && r.conn.In.Fill() == nil {
		for r.handleNext() {
			continue
		}
		r.endBurst()
	}
	r.finish()
}

// endBurst carries out what the frames so far have asked for. It comes before every wait.
func (r *reader) endBurst() {
	r.switchTo(nil)
	r.parser.Forget()
	r.conn.Out.Flush()
}

func (r *reader) switchTo(s *session) {
	if r.recent != nil && r.recent != s {
		r.recent.locked(r.recent.settlements.Flush)
	}
	r.recent = s
}

// handleNext handles one frame, and reports whether to try another.
func (r *reader) handleNext() bool {
	c := r.conn
	if c.Running() && !c.MayRead(int(c.arriving.Load())) {
		if r.endBurst(); !c.AwaitRoom() {
			r.done = !c.Closing() // Unless we have begun to close the connection, the socket is gone.
		}
	}
	f, p, ok, err := r.next()
	if p != nil {
		err = r.handle(&f, p)
	}
	if err != nil {
		r.switchTo(nil)
		c.Abort(err)
	}
	return ok && !r.done
}

func (r *reader) handle(f *wire.Frame, p wire.Performative) error {
	if _, closes := p.(*wire.Close); closes {
		r.done, r.owesClose = true, !r.conn.Closing()
		r.conn.Leaving.Store(true)
	}
	if r.done || r.conn.Closing() {
		return nil
	}
	if begin, ok := p.(*wire.Begin); ok {
		return r.begin(f.Channel, begin)
	}
	if r.recent == nil || r.recent.number != f.Channel {
		r.switchTo(r.conn.session(f.Channel))
	}
	if r.recent == nil {
		return wire.Errorf(wire.IllegalState, "a frame came on channel %d, which has no session", f.Channel)
	}
	return r.recent.handle(p, f.Payload)
}

func (r *reader) begin(number uint16, begin *wire.Begin) (err error) {
	c := r.conn
	switch {
	case int(number) >= c.Listing.ChannelMax:
		return wire.Errorf(wire.FramingError, "channel %d is above the highest allowed (%d)", number, c.Listing.ChannelMax-1)
	case begin.Answers:
		return wire.Errorf(wire.IllegalState, "a begin answers one that we did not send")
	}
	s := newSession(c, number, begin)
	r.switchTo(nil)
	c.Pause(func() {
		ctx, cancel := context.WithTimeout(c.Context(), front.OperationTimeout)
		defer cancel()
		// A client may use a channel again as soon as it has sent its end, but ours must come first.
		if old := c.session(number); old != nil && (!old.hasLeft() || !c.Changed.Await(ctx, func() bool { return c.session(number) == nil })) {
			err = wire.Errorf(wire.IllegalState, "channel %d has a session already", number)
			return
		}
		s.core, err = c.Core.OpenChannel(ctx, number)
	})
	if err == nil {
		c.setSession(number, s)
		s.send(&wire.Begin{Answers: true, RemoteChannel: number, IncomingWindow: incomingWindow, OutgoingWindow: outgoingWindow, HandleMax: maxLinks - 1})
	}
	return err
}

// finish undoes the connection, however it ended.
func (r *reader) finish() {
	c := r.conn
	if c.Leaving.Store(true); c.Core != nil {
		r.drain()
		c.Stop()
		c.each((*session).release)
		c.CloseCore()
	}
	if r.owesClose {
		c.AnswerClose(wire.AppendFrame(nil, 0, &wire.Close{}))
	}
}

// drain lets what arrived before the end take effect, for as long as that advances.
func (r *reader) drain() {
	c := r.conn
	left := func() int64 { return c.Load.Parked.Load() + c.Load.Operations.Load() }
	drained := func() bool { return !c.Running() || left() == 0 || c.Core.Blocked() != "" }
	for before := left(); !c.Changed.AwaitFor(context.Background(), front.DrainTimeout, drained) && left() != before; {
		before = left()
	}
}
