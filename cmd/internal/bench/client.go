package bench

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"
)

// client is the least of an AMQP client, with one channel. It buffers its writes and allocates nothing
// for a message, so that on a small machine it is the broker that gets measured.
type client struct {
	socket   net.Conn
	in       *bufio.Reader
	out      *bufio.Writer // It keeps its first error for Flush.
	payload  []byte
	frameMax int
	release  func() bool
}

const (
	frameMethod, frameHeader, frameBody = 1, 2, 3
	frameEnd                            = 0xCE
	frameHead, frameOverhead            = 7, 8
	smallestFrame, largestFrame         = 4096, 128 << 10
	bufferBytes                         = 256 << 10
	// patience bounds the wait for a reply, and for any progress of a run.
	patience = time.Minute
)

// Methods, as class and number.
const (
	connectionStartOK = 10<<16 | 11
	connectionTuneOK  = 10<<16 | 31
	connectionOpen    = 10<<16 | 40
	connectionClose   = 10<<16 | 50
	channelOpen       = 20<<16 | 10
	channelClose      = 20<<16 | 40
	exchangeDeclare   = 40<<16 | 10
	exchangeDelete    = 40<<16 | 20
	queueDeclare      = 50<<16 | 10
	queueBind         = 50<<16 | 20
	queueDelete       = 50<<16 | 40
	basicQos          = 60<<16 | 10
	basicConsume      = 60<<16 | 20
	basicPublish      = 60<<16 | 40
	basicDeliver      = 60<<16 | 60
	basicAck          = 60<<16 | 80
	basicNack         = 60<<16 | 120
	confirmSelect     = 85<<16 | 10
)

var (
	be         = binary.BigEndian
	errNotAMQP = errors.New("the answer is not AMQP 0-9-1: check the URL's scheme and port")
)

// fields builds a frame's payload.
type fields []byte

func method(id uint32) fields          { return fields{}.u32(id) }
func (f fields) u8(v byte) fields      { return append(f, v) }
func (f fields) u16(v uint16) fields   { return be.AppendUint16(f, v) }
func (f fields) u32(v uint32) fields   { return be.AppendUint32(f, v) }
func (f fields) u64(v uint64) fields   { return be.AppendUint64(f, v) }
func (f fields) short(s string) fields { return append(f.u8(byte(len(s))), s...) }
func (f fields) long(s string) fields  { return append(f.u32(uint32(len(s))), s...) }
func (f fields) table(t fields) fields { return f.long(string(t)) }

// A target is a parsed AMQP URL.
type target struct {
	address, user, password, vhost string
	tls                            bool
}

func parseTarget(raw string) (target, error) {
	const longestName = 255
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" || u.Hostname() == "" || len(u.Path) > longestName {
		return target{}, errors.New("--url is not an AMQP URL: write it like amqp://user:password@host:5672/vhost") // It may hold a password.
	}
	t := target{user: "guest", password: "guest", vhost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"), tls: u.Scheme == "amqps"}
	t.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[bool]string{false: "5672", true: "5671"}[t.tls]))
	if u.User != nil {
		t.user = u.User.Username()
		t.password, _ = u.User.Password()
	}
	return t, nil
}

// dial opens a connection, which the end of ctx cuts.
func (t target) dial(ctx context.Context) (*client, error) {
	dialer := &net.Dialer{Timeout: patience}
	connect := dialer.DialContext
	if t.tls {
		connect = (&tls.Dialer{NetDialer: dialer}).DialContext
	}
	socket, err := connect(ctx, "tcp", t.address)
	if err != nil {
		return nil, fmt.Errorf("%w: start the broker, or give its address with --url", err)
	}
	c := &client{socket: socket, in: bufio.NewReaderSize(socket, bufferBytes), out: bufio.NewWriterSize(socket, bufferBytes), frameMax: largestFrame}
	c.release = context.AfterFunc(ctx, func() { socket.Close() })
	if err := c.logIn(t); err != nil {
		c.release()
		socket.Close()
		return nil, fmt.Errorf("cannot log in to %s as %q: %w", t.address, t.user, err)
	}
	return c, nil
}

func (c *client) logIn(t target) error {
	_, _ = c.out.WriteString("AMQP\x00\x00\x09\x01")
	if _, err := c.reply(); errors.Is(err, io.EOF) {
		return errNotAMQP
	} else if err != nil {
		return err
	}
	capabilities := fields{}.short("authentication_failure_close").u8('t').u8(1)
	properties := fields{}.short("connection_name").u8('S').long("trefoil bench").short("capabilities").u8('F').table(capabilities)
	c.send(frameMethod, 0, method(connectionStartOK).table(properties).short("PLAIN").long("\x00"+t.user+"\x00"+t.password).short("en_US"))
	tune, err := c.reply()
	if err != nil {
		return err
	}
	if len(tune) < 12 {
		return errNotAMQP
	}
	if offered := int(be.Uint32(tune[6:])); offered != 0 {
		c.frameMax = min(max(offered, smallestFrame), largestFrame)
	}
	const channels, heartbeat = 1, 0
	c.send(frameMethod, 0, method(connectionTuneOK).u16(channels).u32(uint32(c.frameMax)).u16(heartbeat))
	c.send(frameMethod, 0, method(connectionOpen).short(t.vhost).short("").u8(0))
	if _, err := c.reply(); err != nil {
		return err
	}
	return c.call(method(channelOpen).short(""))
}

// close says goodbye, so that the broker logs no lost connection. Nobody else may be writing.
func (c *client) close() {
	const success = 200
	_ = c.socket.SetDeadline(time.Now().Add(time.Second))
	c.send(frameMethod, 0, method(connectionClose).u16(success).short("").u32(0))
	_ = c.out.Flush() // The run's outcome is settled.
	c.release()
	c.socket.Close()
}

func (c *client) send(kind byte, channel uint16, payload []byte) {
	_, _ = c.out.Write(fields(c.out.AvailableBuffer()).u8(kind).u16(channel).u32(uint32(len(payload))))
	_, _ = c.out.Write(payload)
	_ = c.out.WriteByte(frameEnd)
}

// next reads one frame, which is valid until the next call. For a method it also gives its id.
func (c *client) next() (kind byte, id uint32, payload []byte, err error) {
	head, err := c.in.Peek(frameHead)
	if err != nil {
		return 0, 0, nil, fmt.Errorf("the connection ended: %w", err)
	}
	kind, size := head[0], int(be.Uint32(head[3:]))
	if size > largestFrame {
		return 0, 0, nil, errNotAMQP
	}
	if cap(c.payload) < size+frameOverhead {
		c.payload = make([]byte, size+frameOverhead)
	}
	if _, err := io.ReadFull(c.in, c.payload[:size+frameOverhead]); err != nil {
		return 0, 0, nil, fmt.Errorf("the connection ended: %w", err)
	}
	if payload = c.payload[frameHead : frameHead+size]; kind != frameMethod {
		return kind, 0, payload, nil
	}
	if size < 4 {
		return 0, 0, nil, errNotAMQP
	}
	if id = be.Uint32(payload); id == connectionClose || id == channelClose {
		return 0, 0, nil, closeError(payload)
	}
	return kind, id, payload, nil
}

func closeError(payload []byte) error {
	if len(payload) < 7 || len(payload) < 7+int(payload[6]) {
		return errNotAMQP
	}
	return fmt.Errorf("the broker answered %d %q", be.Uint16(payload[4:]), payload[7:7+int(payload[6])])
}

func (c *client) reply() ([]byte, error) {
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	defer c.socket.SetDeadline(time.Time{}) //nolint:errcheck // A dead socket fails its next use.
	if err := c.out.Flush(); err != nil {
		return nil, err
	}
	for {
		if kind, _, payload, err := c.next(); err != nil || kind == frameMethod {
			return payload, err
		}
	}
}

// call sends methods on the channel, each after the answer to the last.
func (c *client) call(methods ...fields) error {
	for _, m := range methods {
		c.send(frameMethod, 1, m)
		if _, err := c.reply(); err != nil {
			return err
		}
	}
	return nil
}
