package stompfront

import (
	"bytes"

	"github.com/trefoil-mq/trefoil/internal/input"
	"github.com/trefoil-mq/trefoil/internal/stomp"
)

// maxHead bounds a frame's command and headers, in bytes.
const maxHead = 64 << 10

func malformed(format string, args ...any) error { return fatalf("Malformed frame", format, args...) }

// read fills in c.frame, whose body stays good until the next call.
func (c *connection) read() error {
	c.frame = stomp.Frame{Headers: c.frame.Headers[:0]}
	head, err := c.readHead()
	if err != nil {
		return err
	}
	length, err := c.frame.ParseHead(head, c.version)
	if err != nil {
		return malformed("%v", err)
	}
	most := c.Broker().MaxMessageSize()
	if c.Core == nil || c.frame.Command != "SEND" {
		most = c.MaxHandshakeFrame()
	}
	if length < 0 {
		c.frame.Body, err = c.readToZero(most)
		return err
	}
	if length > most {
		return tooLarge(most)
	}
	if length >= len(c.In.Bytes()) {
		c.settlements.Flush()
	}
	body, err := c.Take(length + 1)
	if err == nil && body[length] != 0 {
		return malformed("a frame does not end with a zero byte after its content-length of %d", length)
	} else if err == nil {
		c.frame.Body = body[:length]
	}
	return err
}

func tooLarge(most int) error {
	return fatalf("Frame too large", "A body may have at most %d bytes.", most)
}

func (c *connection) fill() error {
	c.settlements.Flush()
	return c.Fill()
}

// readHead passes over heart-beats.
func (c *connection) readHead() ([]byte, error) {
	if err := c.Admit(0); err != nil {
		return nil, err
	}
	most := maxHead
	if c.Core == nil {
		most = c.MaxHandshakeFrame()
	}
	for searched := 0; ; {
		c.In.Skip(len(c.In.Bytes()) - len(bytes.TrimLeft(c.In.Bytes(), "\r\n")))
		waiting := c.In.Bytes()[:min(len(c.In.Bytes()), most)]
		if size := stomp.HeadSize(waiting, searched); size > 0 {
			return c.In.Take(size)
		}
		if bytes.IndexByte(waiting[searched:], 0) >= 0 {
			return nil, malformed("a frame ends before the empty line after its headers")
		}
		if searched = len(waiting); searched == most {
			return nil, fatalf("Frame too large", "The headers may take at most %d bytes.", most)
		}
		if err := c.fill(); err != nil {
			return nil, err
		}
	}
}

// readToZero gathers a body that has no length. Only one that outgrows the socket's buffer is copied.
func (c *connection) readToZero(most int) (body []byte, _ error) {
	for searched := 0; ; {
		waiting := c.In.Bytes()
		end := bytes.IndexByte(waiting[searched:], 0)
		if end >= 0 {
			waiting = waiting[:searched+end]
		}
		switch searched = len(waiting); {
		case len(body)+len(waiting) > most:
			return nil, tooLarge(most)
		case end >= 0 && body == nil:
			c.In.Skip(len(waiting) + 1)
			return waiting, nil
		case end >= 0:
			c.In.Skip(len(waiting) + 1)
			return append(body, waiting...), nil
		case len(waiting) == input.MaxBuffered:
			if err := c.Admit(len(body) + len(waiting)); err != nil {
				return nil, err
			}
			c.In.Skip(len(waiting))
			body, searched = append(body, waiting...), 0
		}
		if err := c.fill(); err != nil {
			return nil, err
		}
	}
}
