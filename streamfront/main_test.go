package streamfront_test

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/stream"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

// client speaks the protocol frame by frame. It has a stream of its own, and a publisher 0 for that.
type client struct {
	t      *testing.T
	node   *fakenode.Node // nil with another broker
	dial   func() (net.Conn, error)
	socket net.Conn
	frames chan []byte
	held   *[][]byte // that came while another kind was awaited
	stream string
}

// compare runs a story that RabbitMQ passes too. STREAM_ADDRESS names such a broker, in place of a node on fake time.
func compare(t *testing.T, story func(client)) {
	if address := os.Getenv("STREAM_ADDRESS"); address != "" {
		story(client{t: t, dial: func() (net.Conn, error) { return net.Dial("tcp", address) }}.begin())
	} else {
		simulate(t, story)
	}
}

func simulate(t *testing.T, story func(client)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		story(client{t: t, node: n, dial: func() (net.Conn, error) { return n.Dial("tcp", n.Protocols["stream"]) }}.begin())
	})
}

func (c client) begin() client {
	c.stream = "s-" + rand.Text()[:8]
	c = c.another()
	c.ok(request(wire.Create).Text(c.stream).Map(nil))
	c.ok(request(wire.DeclarePublisher).U8(0).Text("").Text(c.stream))
	return c
}

func (c client) connect() client {
	socket, err := c.dial()
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { socket.Close() })
	c.socket, c.frames, c.held = socket, make(chan []byte, 4096), new([][]byte)
	go func() {
		defer close(c.frames)
		for size := uint32(0); binary.Read(socket, binary.BigEndian, &size) == nil; {
			frame := make([]byte, size)
			if _, err := io.ReadFull(socket, frame); err == nil && wire.Key(binary.BigEndian.Uint16(frame)) != wire.Heartbeat {
				c.frames <- frame
			}
		}
	}()
	return c
}

func (c client) logIn(user, password string) wire.Code {
	c.ok(request(wire.PeerProperties).Map(map[string]string{"connection_name": "tester"}))
	c.ok(request(wire.SASLHandshake))
	login := "\x00" + user + "\x00" + password
	code, _ := c.call(request(wire.SASLAuthenticate).Text("PLAIN").Count(len(login)).Raw([]byte(login)))
	if code == wire.OK {
		c.await(wire.Tune)
		c.send(wire.Begin(nil, wire.Tune).U32(1 << 20).U32(0))
	}
	return code
}

func (c client) another() client { return c.as("guest", "guest") }

func (c client) as(user, password string) client {
	c = c.connect()
	same(c.t, c.logIn(user, password), wire.OK)
	c.ok(request(wire.Open).Text("/"))
	return c
}

func request(key wire.Key) wire.Writer { return wire.Begin(nil, key).U32(7) }

func (c client) send(frame wire.Writer) {
	_, _ = c.socket.Write(frame.End()) // What is awaited next tells of a failure.
}

// next returns the fields of the next frame of a kind, or nil if none comes.
func (c client) next(key wire.Key, patience time.Duration) *wire.Reader {
	for i, timeout := 0, time.After(patience); ; i++ {
		if i == len(*c.held) {
			select {
			case frame, open := <-c.frames:
				if !open {
					return nil
				}
				*c.held = append(*c.held, frame)
			case <-timeout:
				return nil
			}
		}
		if frame := (*c.held)[i]; wire.Key(binary.BigEndian.Uint16(frame)) == key {
			*c.held = append((*c.held)[:i:i], (*c.held)[i+1:]...)
			return &wire.Reader{Rest: frame[4:]}
		}
	}
}

func (c client) await(key wire.Key) *wire.Reader {
	c.t.Helper()
	r := c.next(key, 10*time.Second)
	if r == nil {
		c.t.Fatalf("no frame %#x came, but %q", uint16(key), *c.held)
	}
	return r
}

func (c client) expectNo(key wire.Key) {
	c.t.Helper()
	if r := c.next(key, time.Second); r != nil {
		c.t.Fatalf("a frame %#x came: %q", uint16(key), r.Rest)
	}
}

func (c client) call(frame wire.Writer) (wire.Code, *wire.Reader) {
	c.t.Helper()
	c.send(frame)
	r := c.await(wire.Key(binary.BigEndian.Uint16(frame.Fields()[wire.SizeBytes:])) | wire.Response)
	r.U32()
	return wire.Code(r.U16()), r
}

func (c client) answers(want wire.Code, frame wire.Writer) *wire.Reader {
	c.t.Helper()
	code, r := c.call(frame)
	same(c.t, code, want)
	return r
}

func (c client) ok(frame wire.Writer) *wire.Reader {
	c.t.Helper()
	return c.answers(wire.OK, frame)
}

func same[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func record(body string) []byte {
	message := append(amqp10.AppendDataHead(nil, len(body)), body...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

// publishFrame numbers the bodies from an id on.
func publishFrame(publisher uint8, id uint64, bodies string) wire.Writer {
	w := wire.Begin(nil, wire.Publish).U8(publisher).Count(len(strings.Fields(bodies)))
	for i, body := range strings.Fields(bodies) {
		w = w.U64(id + uint64(i)).Raw(record(body))
	}
	return w
}

func (c client) confirmed(frame wire.Writer, count int) {
	c.t.Helper()
	for c.send(frame); count > 0; {
		r := c.await(wire.PublishConfirm)
		r.U8()
		count -= int(r.U32())
	}
}

// publish makes a chunk of each argument.
func (c client) publish(chunks ...string) {
	c.t.Helper()
	for _, bodies := range chunks {
		c.confirmed(publishFrame(0, 0, bodies), len(strings.Fields(bodies)))
	}
}

func (c client) subscription(id uint8) wire.Writer {
	return request(wire.Subscribe).U8(id).Text(c.stream)
}

func (c client) chunk() stream.Chunk {
	c.t.Helper()
	r := c.await(wire.Deliver)
	r.U8()
	chunk, _ := r.Chunk()
	return chunk
}

// expect takes chunks until they have these bodies.
func (c client) expect(bodies string) {
	c.t.Helper()
	var got []string
	for len(got) < len(strings.Fields(bodies)) {
		for e := range stream.Entries(c.chunk().Data) {
			sections, _ := amqp10.Parse(e.Record())
			body, _ := amqp10.Data(sections.Body)
			got = append(got, string(body))
		}
	}
	same(c.t, strings.Join(got, " "), bodies)
}

// closedWith expects the broker to close the connection.
func (c client) closedWith(code wire.Code, words string) {
	c.t.Helper()
	r := c.await(wire.Close)
	r.U32()
	if got, reason := wire.Code(r.U16()), r.Text(); got != code || !strings.Contains(reason, words) {
		c.t.Fatalf("closed with %d %q, want %d %q", got, reason, code, words)
	}
}
