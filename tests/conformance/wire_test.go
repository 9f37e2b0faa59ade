package conformance

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestHandshakeOffers(t *testing.T) {
	f := setup(t)
	capabilities, _ := f.admin.conn.Properties["capabilities"].(amqp.Table)
	f.expectFields(capabilities, amqp.Table{
		"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
		"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
		"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
	})

	r := f.rawSocket()
	r.write([]byte(protocolHeader))
	start := r.expect(0, connectionStart)
	f.equal("version", []uint8{start.octet(), start.octet()}, []uint8{0, 9})
	start.longstr() // server properties
	mechanisms := strings.Fields(start.longstr())
	f.equal("offers PLAIN", slices.Contains(mechanisms, "PLAIN"), true)
	f.equal("offers AMQPLAIN", slices.Contains(mechanisms, "AMQPLAIN"), true)
	f.equal("locales", start.longstr(), "en_US")

	r = f.rawSocket()
	r.login(r.uri.Password)
	tune := r.expect(0, connectionTune)
	f.equal("tuning", tuning{tune.short(), tune.long(), tune.short()}, tuning{2047, 131072, 60})
}

func TestHandshakeRefusals(t *testing.T) {
	t.Parallel()
	subcase(t, "unsupported protocol version", func(f *fixture) {
		r := f.rawSocket()
		r.write([]byte("AMQP\x00\x00\x07\x07"))
		f.must(r.socket.SetReadDeadline(time.Now().Add(waitLimit)))
		// The reply is a header the broker does support. RabbitMQ picks AMQP 1.0's; any will do.
		reply := make([]byte, len(protocolHeader))
		f.must(errOf(io.ReadFull(r.in, reply)))
		f.equal("start of the reply", string(reply[:4]), "AMQP")
		r.expectHangUp()
	})
	subcase(t, "wrong password", func(f *fixture) {
		r := f.rawSocket()
		r.login("not " + r.uri.Password)
		r.expectConnectionClose(amqp.AccessRefused)
	})
	subcase(t, "unknown virtual host", func(f *fixture) {
		r := f.rawSocket()
		r.login(r.uri.Password)
		r.expect(0, connectionTune)
		r.tuneAndOpen(defaultTuning, uniqueName())
		r.expectConnectionClose(amqp.NotAllowed)
	})
}

func TestSilentHandshakeIsCut(t *testing.T) {
	onceIsEnough(t)
	f := setup(t)
	silent, stalled := f.rawSocket(), f.rawSocket()
	stalled.write([]byte(protocolHeader))
	stalled.expect(0, connectionStart)
	silent.expectHangUp()
	_ = stalled.socket.SetReadDeadline(time.Now().Add(waitLimit)) // if it fails, so does the read
	if _, err := io.ReadAll(stalled.in); errors.Is(err, os.ErrDeadlineExceeded) {
		f.Fatal("the broker left the socket open")
	}
}

func TestCloseHandshakes(t *testing.T) {
	f := setup(t)
	r := f.raw()
	r.send(1, basicGet, uint16(0), uniqueName(), uint8(0))
	f.equal("method blamed", r.expectChannelClose(1, amqp.NotFound), basicGet)
	r.send(1, channelCloseOk)

	r.openChannel(1)
	r.send(1, channelClose, uint16(200), "", uint16(0), uint16(0))
	r.expect(1, channelCloseOk)
	r.send(0, connectionClose, uint16(200), "", uint16(0), uint16(0))
	r.expect(0, connectionCloseOk)
}

func TestHeartbeatsKeepAnIdleConnectionOpen(t *testing.T) {
	f := setup(t)
	r := f.rawTuned(tuning{channelMax: 2047, frameMax: 131072, heartbeat: 2})
	for range 4 {
		fr, err := r.readFrame(time.Now().Add(waitLimit))
		f.must(err)
		f.equal("frame", fr, frame{kind: frameHeartbeat, payload: []byte{}})
		r.write(rawFrame(frameHeartbeat, 0, nil))
	}
	r.expectOpen(1)
}

func TestMissedHeartbeatsDropTheConnection(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "held")
	r := f.rawTuned(tuning{channelMax: 2047, frameMax: 131072, heartbeat: 1})
	r.send(1, basicGet, uint16(0), q, uint8(0))
	r.expect(1, basicGetOk)
	r.readContent(1)
	r.expectHangUp() // no connection.close comes first
	f.equal("redelivered", f.expectContents(q, "held")[0].Redelivered, true)
}

func TestMalformedFramesCloseTheConnection(t *testing.T) {
	t.Parallel()
	qos := func(channel uint16) []byte { return methodFrame(channel, basicQos, uint32(0), uint16(0), uint8(0)) }
	badEnd := qos(1)
	badEnd[len(badEnd)-1] = 0
	publish := publishFrame(1, uniqueName())
	for name, c := range map[string]struct {
		code   int
		frames [][]byte
	}{
		"bad frame-end octet":      {amqp.FrameError, [][]byte{badEnd}},
		"unknown frame type":       {amqp.FrameError, [][]byte{rawFrame(9, 1, []byte("?"))}},
		"truncated method":         {amqp.FrameError, [][]byte{methodFrame(1, basicQos, uint16(0))}},
		"frame over frame_max":     {amqp.FrameError, [][]byte{publish, headerFrame(1, 9000, noProperties), bodyFrame(1, strings.Repeat("x", 9000))}},
		"channel not open":         {amqp.ChannelError, [][]byte{qos(2)}},
		"channel opened twice":     {amqp.ChannelError, [][]byte{methodFrame(1, channelOpen, "")}},
		"header without a method":  {amqp.UnexpectedFrame, [][]byte{headerFrame(1, 1, noProperties)}},
		"body without a header":    {amqp.UnexpectedFrame, [][]byte{publish, bodyFrame(1, "x")}},
		"method instead of a body": {amqp.UnexpectedFrame, [][]byte{publish, headerFrame(1, 1, noProperties), qos(1)}},
	} {
		subcase(t, name, func(f *fixture) {
			r := f.rawTuned(tuning{channelMax: 2047, frameMax: 8192})
			r.write(c.frames...)
			r.expectConnectionClose(c.code)
			f.admin.expectOpen() // other connections carry on
		})
	}
}
