package conformance

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// This file is a minimal frame-level client, for what a client library hides or refuses to send.

const protocolHeader = "AMQP\x00\x00\x09\x01"

const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE
	frameOverhead  = 8 // bytes of a frame that are not payload
	classBasic     = 60
)

type method struct{ class, id uint16 }

var (
	connectionStart   = method{10, 10}
	connectionStartOk = method{10, 11}
	connectionTune    = method{10, 30}
	connectionTuneOk  = method{10, 31}
	connectionOpen    = method{10, 40}
	connectionOpenOk  = method{10, 41}
	connectionClose   = method{10, 50}
	connectionCloseOk = method{10, 51}
	channelOpen       = method{20, 10}
	channelOpenOk     = method{20, 11}
	channelClose      = method{20, 40}
	channelCloseOk    = method{20, 41}
	exchangeDeclare   = method{40, 10}
	queueDeclare      = method{50, 10}
	queueDeclareOk    = method{50, 11}
	queueDelete       = method{50, 40}
	queueDeleteOk     = method{50, 41}
	basicQos          = method{60, 10}
	basicQosOk        = method{60, 11}
	basicConsume      = method{60, 20}
	basicConsumeOk    = method{60, 21}
	basicCancel       = method{60, 30}
	basicCancelOk     = method{60, 31}
	basicPublish      = method{60, 40}
	basicReturn       = method{60, 50}
	basicDeliver      = method{60, 60}
	basicGet          = method{60, 70}
	basicGetOk        = method{60, 71}
	basicGetEmpty     = method{60, 72}
	basicAck          = method{60, 80}
	basicRecoverAsync = method{60, 100}
	confirmSelect     = method{85, 10}
	confirmSelectOk   = method{85, 11}
	txSelect          = method{90, 10}
	txSelectOk        = method{90, 11}
)

type (
	longstr string // a plain string is encoded as a short string
	table   []byte // already encoded name-value pairs
)

// encode lays out fields in AMQP's wire format. A []byte is copied as it is.
func encode(fields ...any) []byte {
	var out []byte
	for _, field := range fields {
		switch v := field.(type) {
		case uint8:
			out = append(out, v)
		case uint16:
			out = binary.BigEndian.AppendUint16(out, v)
		case uint32:
			out = binary.BigEndian.AppendUint32(out, v)
		case uint64:
			out = binary.BigEndian.AppendUint64(out, v)
		case string:
			out = append(append(out, uint8(len(v))), v...)
		case longstr:
			out = append(binary.BigEndian.AppendUint32(out, uint32(len(v))), v...)
		case table:
			out = append(binary.BigEndian.AppendUint32(out, uint32(len(v))), v...)
		case []byte:
			out = append(out, v...)
		default:
			panic(fmt.Sprintf("cannot encode %T", field))
		}
	}
	return out
}

// entry encodes one name-value pair of a table.
func entry(name string, kind byte, value ...any) []byte {
	return encode(name, kind, encode(value...))
}

func rawFrame(kind uint8, channel uint16, payload []byte) []byte {
	return encode(kind, channel, uint32(len(payload)), payload, uint8(frameEnd))
}

func methodFrame(channel uint16, m method, fields ...any) []byte {
	return rawFrame(frameMethod, channel, encode(m.class, m.id, encode(fields...)))
}

// noProperties is a property list whose flags are all clear.
var noProperties = []byte{0, 0}

func headerFrame(channel uint16, bodySize int, properties []byte) []byte {
	return rawFrame(frameHeader, channel, encode(uint16(classBasic), uint16(0), uint64(bodySize), properties))
}

func bodyFrame(channel uint16, body string) []byte { return rawFrame(frameBody, channel, []byte(body)) }

// publishFrame is a basic.publish to queue through the default exchange.
func publishFrame(channel uint16, queue string) []byte {
	return methodFrame(channel, basicPublish, uint16(0), "", queue, uint8(0))
}

// messageFrames is a whole publish to queue, with the body cut to fit frames of frameMax bytes.
func messageFrames(channel uint16, queue, body string, frameMax int) []byte {
	out := append(publishFrame(channel, queue), headerFrame(channel, len(body), noProperties)...)
	for part := range slices.Chunk([]byte(body), frameMax-frameOverhead) {
		out = append(out, rawFrame(frameBody, channel, part)...)
	}
	return out
}

// withHeadersOnly is a property list that holds these table entries as its headers.
func withHeadersOnly(entries ...[]byte) []byte {
	return encode(uint16(1<<13), table(bytes.Join(entries, nil)))
}

// A decoder reads the fields of a payload in order.
type decoder struct {
	f    *fixture
	rest []byte
}

func (d *decoder) bytes(n int) []byte {
	if n > len(d.rest) {
		d.f.Fatalf("payload is truncated: need %d bytes, have %d", n, len(d.rest))
	}
	head := d.rest[:n]
	d.rest = d.rest[n:]
	return head
}

func (d *decoder) octet() uint8     { return d.bytes(1)[0] }
func (d *decoder) short() uint16    { return binary.BigEndian.Uint16(d.bytes(2)) }
func (d *decoder) long() uint32     { return binary.BigEndian.Uint32(d.bytes(4)) }
func (d *decoder) longlong() uint64 { return binary.BigEndian.Uint64(d.bytes(8)) }
func (d *decoder) shortstr() string { return string(d.bytes(int(d.octet()))) }
func (d *decoder) longstr() string  { return string(d.bytes(int(d.long()))) }
func (d *decoder) method() method   { return method{d.short(), d.short()} }

type frame struct {
	kind    uint8
	channel uint16
	payload []byte
}

type tuning struct {
	channelMax uint16
	frameMax   uint32
	heartbeat  uint16
}

var defaultTuning = tuning{channelMax: 2047, frameMax: 131072}

type rawClient struct {
	f      *fixture
	uri    amqp.URI
	socket net.Conn
	in     *bufio.Reader
}

// rawSocket connects and sends nothing.
func (f *fixture) rawSocket() *rawClient {
	f.Helper()
	uri, err := amqp.ParseURI(f.url)
	f.must(err)
	socket, err := dialSocket("tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	f.must(err)
	f.Cleanup(func() { socket.Close() })
	return &rawClient{f: f, uri: uri, socket: socket, in: bufio.NewReader(socket)}
}

// raw returns an open connection with channel 1 open.
func (f *fixture) raw() *rawClient {
	f.Helper()
	return f.rawTuned(defaultTuning)
}

func (f *fixture) rawTuned(t tuning, capable ...string) *rawClient {
	f.Helper()
	r := f.rawSocket()
	r.login(r.uri.Password, capable...)
	r.expect(0, connectionTune)
	r.tuneAndOpen(t, r.uri.Vhost)
	r.expect(0, connectionOpenOk)
	r.openChannel(1)
	return r
}

// login runs the handshake up to connection.start-ok, and announces the given capabilities.
func (r *rawClient) login(password string, capable ...string) {
	r.f.Helper()
	r.write([]byte(protocolHeader))
	r.expect(0, connectionStart)
	capabilities := table(entry("authentication_failure_close", 't', uint8(1)))
	for _, name := range capable {
		capabilities = append(capabilities, entry(name, 't', uint8(1))...)
	}
	r.send(0, connectionStartOk, table(entry("capabilities", 'F', capabilities)),
		"PLAIN", longstr("\x00"+r.uri.Username+"\x00"+password), "en_US")
}

func (r *rawClient) tuneAndOpen(t tuning, vhost string) {
	r.f.Helper()
	r.write(
		methodFrame(0, connectionTuneOk, t.channelMax, t.frameMax, t.heartbeat),
		methodFrame(0, connectionOpen, vhost, "", uint8(0)),
	)
}

func (r *rawClient) openChannel(channel uint16) {
	r.f.Helper()
	r.send(channel, channelOpen, "")
	r.expect(channel, channelOpenOk)
}

// write sends the chunks with a single write.
func (r *rawClient) write(chunks ...[]byte) {
	r.f.Helper()
	r.f.must(r.socket.SetWriteDeadline(time.Now().Add(waitLimit)))
	r.f.must(errOf(r.socket.Write(bytes.Join(chunks, nil))))
}

func (r *rawClient) send(channel uint16, m method, fields ...any) {
	r.f.Helper()
	r.write(methodFrame(channel, m, fields...))
}

func (r *rawClient) readFrame(deadline time.Time) (frame, error) {
	if err := r.socket.SetReadDeadline(deadline); err != nil {
		return frame{}, err
	}
	head := make([]byte, 7)
	if _, err := io.ReadFull(r.in, head); err != nil {
		return frame{}, err
	}
	size := binary.BigEndian.Uint32(head[3:])
	if size > defaultTuning.frameMax {
		r.f.Fatalf("the broker sent an oversized frame: it starts % x", head)
	}
	rest := make([]byte, size+1)
	if _, err := io.ReadFull(r.in, rest); err != nil {
		return frame{}, err
	}
	r.f.equal("frame-end octet", rest[size], uint8(frameEnd))
	return frame{head[0], binary.BigEndian.Uint16(head[1:]), rest[:size]}, nil
}

// next returns the next frame that is not a heartbeat.
func (r *rawClient) next() frame {
	r.f.Helper()
	deadline := time.Now().Add(waitLimit)
	for {
		fr, err := r.readFrame(deadline)
		if err != nil {
			r.f.Fatalf("waiting for a frame: %v", err)
		}
		if fr.kind != frameHeartbeat {
			return fr
		}
	}
}

// expect checks that the next frame is method m on channel and returns its fields.
func (r *rawClient) expect(channel uint16, m method) *decoder {
	r.f.Helper()
	fr := r.next()
	d := &decoder{r.f, fr.payload}
	if fr.kind != frameMethod || fr.channel != channel || d.method() != m {
		r.f.Fatalf("got frame type %d on channel %d, %.200q; want method %v on channel %d",
			fr.kind, fr.channel, fr.payload, m, channel)
	}
	return d
}

type content struct {
	properties   []byte // flags and property list, as sent
	body         string
	largestFrame int // of the body frames, overhead included
}

// readContent reads the header and body frames that follow a content-bearing method.
func (r *rawClient) readContent(channel uint16) (c content) {
	r.f.Helper()
	fr := r.next()
	r.f.equal("type and channel of the header frame", []int{int(fr.kind), int(fr.channel)}, []int{frameHeader, int(channel)})
	d := &decoder{r.f, fr.payload}
	r.f.equal("class and weight", []uint16{d.short(), d.short()}, []uint16{classBasic, 0})
	size := int(d.longlong())
	c.properties = d.rest
	for len(c.body) < size {
		fr = r.next()
		r.f.equal("type and channel of a body frame", []int{int(fr.kind), int(fr.channel)}, []int{frameBody, int(channel)})
		c.body += string(fr.payload)
		c.largestFrame = max(c.largestFrame, len(fr.payload)+frameOverhead)
	}
	r.f.equal("body size", len(c.body), size)
	return c
}

// consume starts a no-ack consumer and returns the tag in consume-ok.
func (r *rawClient) consume(channel uint16, queue, tag string) string {
	r.f.Helper()
	const noAck = uint8(1 << 1)
	r.send(channel, basicConsume, uint16(0), queue, tag, noAck, table(nil))
	return r.expect(channel, basicConsumeOk).shortstr()
}

// delivery reads one basic.deliver and its content.
func (r *rawClient) delivery(channel uint16) content {
	r.f.Helper()
	r.expect(channel, basicDeliver)
	return r.readContent(channel)
}

// expectOpen makes a round trip, which also shows that no other frame was on its way.
func (r *rawClient) expectOpen(channel uint16) {
	r.f.Helper()
	r.send(channel, basicQos, uint32(0), uint16(0), uint8(0))
	r.expect(channel, basicQosOk)
}

// expectChannelClose returns the method that the broker blames. It does not send close-ok.
func (r *rawClient) expectChannelClose(channel uint16, code int) method {
	r.f.Helper()
	d := r.expect(channel, channelClose)
	r.f.expectReply(int(d.short()), d.shortstr(), code)
	return d.method()
}

// expectConnectionClose returns the method that the broker blames. It does not send close-ok.
func (r *rawClient) expectConnectionClose(code int) method {
	r.f.Helper()
	d := r.expect(0, connectionClose)
	r.f.expectReply(int(d.short()), d.shortstr(), code)
	return d.method()
}

// expectHangUp waits for the broker to close the socket, with nothing but heartbeats before that.
func (r *rawClient) expectHangUp() {
	r.f.Helper()
	deadline := time.Now().Add(waitLimit)
	for {
		fr, err := r.readFrame(deadline)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
			r.f.Fatal("the broker left the socket open")
		case err != nil:
			return
		case fr.kind != frameHeartbeat:
			r.f.Fatalf("got frame type %d, %.200q; want the socket closed", fr.kind, fr.payload)
		}
	}
}
