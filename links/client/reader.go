package client

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// reader turns the socket's bytes into commands.
type reader struct {
	frames    *frame.Reader
	assembler frame.Assembler
	fill      func() error
}

// next calls idle before it waits for the socket.
func (r *reader) next(idle func()) (*frame.Command, error) {
	for {
		f, ok, err := r.frames.Next()
		switch {
		case err != nil:
			return nil, err
		case !ok:
			idle()
			if err := r.fill(); err != nil {
				return nil, err
			}
		case f.Type != frame.TypeHeartbeat:
			if command, err := r.assembler.Add(f); command != nil || err != nil {
				return command, err
			}
		}
	}
}

// read serves the connection until it ends.
func (c *Conn) read() {
	defer c.announce()
	for {
		command, err := c.reader.next(c.idle)
		if err == nil {
			err = c.handle(command)
		}
		if err != nil {
			c.fail(err)
			return
		}
	}
}

// announce lets a transfer know of all that one read has brought.
func (c *Conn) announce() {
	if consumer := c.consumer.Load(); consumer != nil {
		consumer.wake()
	}
	if publisher := c.publisher.Load(); publisher != nil {
		publisher.wake()
	}
}

func (c *Conn) idle() {
	c.announce()
	if consumer := c.consumer.Load(); consumer != nil {
		c.paused.Store(true)
		consumer.awaitRoom()
		c.paused.Store(false)
	}
}

func (c *Conn) handle(command *frame.Command) error {
	consumer, publisher := c.consumer.Load(), c.publisher.Load()
	switch method := command.Method; {
	case command.Oversize > 0:
		return errs.New(errs.Invalid, "a message has %d bytes, expected at most %d", command.Oversize, c.reader.assembler.MaxBody)
	case method == frame.BasicDeliver && consumer != nil:
		return consumer.deliver(command)
	case (method == frame.BasicAck || method == frame.BasicNack) && publisher != nil:
		return publisher.confirm(command)
	case method == frame.BasicReturn:
		return errs.New(errs.NotFound, "its queue no longer exists")
	case method == frame.BasicCancel:
		return errs.New(errs.NotFound, "it cancelled the consumer, as it does when the queue is deleted or a message was held for too long")
	case method == frame.BasicCancelOK && consumer != nil:
		consumer.cancelled()
	case method == frame.BasicDeliver, method == frame.BasicCancelOK: // They crossed the consumer's close.
	case method == frame.ConnectionBlocked, method == frame.ConnectionUnblocked:
		if reason, _ := frame.DecodeText(command.Arguments); publisher != nil { // The second has no text.
			publisher.setBlocked(method == frame.ConnectionBlocked, reason)
		}
	case method == frame.ConnectionCloseOK:
		return errClosed
	case method == frame.ConnectionClose, method == frame.ChannelClose && (consumer != nil || publisher != nil):
		return refusal(command)
	case method == frame.ChannelClose:
		c.out.send(frame.Reply(channel, frame.ChannelCloseOK))
		return c.answer(answer{refusal: refusal(command)})
	default:
		return c.answer(answer{method: method, arguments: bytes.Clone(command.Arguments)})
	}
	return nil
}

func (c *Conn) answer(a answer) error {
	select {
	case c.answers <- a:
		return nil
	default:
		return cmp.Or(a.refusal, fmt.Errorf("the broker sent method %d.%d, which was not asked for", a.method>>16, uint16(a.method)))
	}
}

func refusal(closing *frame.Command) error {
	code, text, err := frame.DecodeClose(closing.Arguments)
	return cmp.Or(err, error(errs.New(errs.Kind(code), "%s", text)))
}
