package frame

import (
	"errors"
	"io"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/input"
)

// These helpers spell the wire format out, so that the tests do not rest on the encoder.

func wire(kind Type, channel uint16, payload string) string {
	prefix := be.AppendUint32(be.AppendUint16([]byte{byte(kind)}, channel), uint32(len(payload)))
	return string(prefix) + payload + "\xce"
}

func methodFrame(channel uint16, method Method, arguments string) string {
	return wire(TypeMethod, channel, string(be.AppendUint32(nil, uint32(method)))+arguments)
}

const (
	publishArguments = "\x00\x00\x02ex\x03key\x01"
	persistent       = "\x10\x00\x02" // properties
)

func publishFrame(channel uint16) string { return methodFrame(channel, BasicPublish, publishArguments) }

func headerFrame(channel uint16, bodySize uint64) string {
	return wire(TypeHeader, channel, "\x00\x3c\x00\x00"+string(be.AppendUint64(nil, bodySize))+persistent)
}

func bodyFrame(channel uint16, body string) string { return wire(TypeBody, channel, body) }

func publishing(channel uint16, parts ...string) string {
	frames := publishFrame(channel) + headerFrame(channel, uint64(len(strings.Join(parts, ""))))
	for _, part := range parts {
		frames += bodyFrame(channel, part)
	}
	return frames
}

func published(channel uint16, body string) Command {
	c := Command{Channel: channel, Method: BasicPublish, Arguments: []byte(publishArguments), Properties: []byte(persistent)}
	if body != "" {
		c.Body = []byte(body)
	}
	return c
}

// trickle is a socket that gives at most chunk bytes a read, and then its ending.
type trickle struct {
	data     string
	chunk    int
	endings  []error // returned once each before io.EOF
	deadline time.Time
}

func (s *trickle) Read(p []byte) (int, error) {
	if s.data != "" {
		n := copy(p[:min(len(p), s.chunk)], s.data)
		s.data = s.data[n:]
		return n, nil
	}
	if len(s.endings) == 0 {
		return 0, io.EOF
	}
	err := s.endings[0]
	s.endings = s.endings[1:]
	return 0, err
}

func (s *trickle) SetReadDeadline(t time.Time) error {
	s.deadline = t
	return nil
}

// pump does what a connection does, until the bytes end or are refused.
func pump(r *Reader, a *Assembler, handle func(*Command)) error {
	for {
		f, ok, err := r.Next()
		switch {
		case err != nil:
			return err
		case !ok:
			err = r.Fill()
		case f.Type != TypeHeartbeat:
			var c *Command
			if c, err = a.Add(f); c != nil {
				handle(c)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func assemble(a *Assembler, stream string, chunk int) (commands []Command, err error) {
	err = pump(NewReader(input.New(&trickle{data: stream, chunk: chunk}), MinSize), a, func(c *Command) {
		commands = append(commands, *c.Clone())
	})
	return commands, err
}

func codeOf(err error) Code {
	var refusal *Error
	if errors.As(err, &refusal) {
		return refusal.Code
	}
	return 0
}
