package conformance

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// expectReframing passes bodies both ways between a connection with small frames and one with large.
func (f *fixture) expectReframing(frameMax int) {
	q := f.queue(nil)
	small, large := f.rawTuned(tuning{channelMax: 2047, frameMax: uint32(frameMax)}), f.raw()
	full := frameMax - frameOverhead
	for _, size := range []int{full, full + 1, 3 * full, 300000} {
		body := strings.Repeat(rand.Text(), size/26+1)[:size]
		large.write(messageFrames(1, q, body, int(defaultTuning.frameMax)))
		f.expectDepth(q, 1)
		small.send(1, basicGet, uint16(0), q, uint8(1))
		small.expect(1, basicGetOk)
		got := small.readContent(1)
		f.equal("body intact", got.body == body, true)
		f.equal("frames fit", got.largestFrame <= frameMax, true)

		small.write(messageFrames(1, q, body, frameMax))
		f.expectDepth(q, 1)
		f.equal("body intact", string(f.drain(q)[0].Body) == body, true)
	}

	const mandatory = uint8(1)
	small.write(methodFrame(1, basicPublish, uint16(0), "", uniqueName(), mandatory), headerFrame(1, 2*full, noProperties),
		bytes.Repeat(bodyFrame(1, strings.Repeat("r", full)), 2))
	small.expect(1, basicReturn)
	f.equal("returned frames fit", small.readContent(1).largestFrame <= frameMax, true)
}

func TestBodiesAreReframedForEachConnection(t *testing.T) { setup(t).expectReframing(8192) }

func TestContentOfChannelsInterleaves(t *testing.T) {
	f := setup(t)
	first, second, r := f.queue(nil), f.queue(nil), f.raw()
	r.openChannel(2)
	r.write(
		publishFrame(1, first), publishFrame(2, second), headerFrame(2, 2, noProperties), headerFrame(1, 3, noProperties),
		bodyFrame(1, "a"), bodyFrame(2, "x"), rawFrame(frameHeartbeat, 0, nil), bodyFrame(1, ""), bodyFrame(1, "bc"), bodyFrame(2, "y"),
	)
	f.expectContents(first, "abc")
	f.expectContents(second, "xy")
}

func TestFramesArriveAByteAtATime(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	for _, b := range messageFrames(1, q, "slow", 4096) {
		r.write([]byte{b})
		time.Sleep(time.Millisecond)
	}
	f.expectContents(q, "slow")
}

func TestPipelinedMethodsAreAnsweredInOrder(t *testing.T) {
	f := setup(t)
	q, r := f.queueName(), f.raw()
	const durable = uint8(1 << 1)
	get := methodFrame(2, basicGet, uint16(0), q, uint8(1))
	r.write(methodFrame(2, channelOpen, ""), methodFrame(2, queueDeclare, uint16(0), q, durable, table(nil)),
		messageFrames(2, q, "m", 4096), get, get, methodFrame(2, basicQos, uint32(0), uint16(1), uint8(0)))
	r.expect(2, channelOpenOk)
	r.expect(2, queueDeclareOk)
	r.expect(2, basicGetOk)
	f.equal("body", r.readContent(2).body, "m")
	r.expect(2, basicGetEmpty)
	r.expect(2, basicQosOk)
}

func TestClosingChannelIgnoresAllButTheClose(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	r.send(1, basicAck, uint64(9), uint8(0))
	f.equal("method blamed", r.expectChannelClose(1, amqp.PreconditionFailed), basicAck)
	r.write(messageFrames(1, q, "ignored", 4096), methodFrame(1, basicGet, uint16(0), q, uint8(0)))
	r.send(1, channelClose, uint16(200), "", uint16(0), uint16(0)) // the two closes cross
	r.expect(1, channelCloseOk)
	r.send(1, channelCloseOk)
	r.openChannel(1)
	f.expectEmpty(q)
}

func TestReopenedChannelStartsAfresh(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	f.fill(q, "m")
	for range 3 {
		r.send(1, basicGet, uint16(0), q, uint8(0))
		f.equal("delivery tag", r.expect(1, basicGetOk).longlong(), uint64(1))
		r.readContent(1)
		r.send(1, txSelect)
		r.expect(1, txSelectOk)
		r.send(1, channelClose, uint16(200), "", uint16(0), uint16(0))
		r.expect(1, channelCloseOk)
		r.openChannel(1)
		f.expectDepth(q, 1)
	}
	r.send(1, confirmSelect, uint8(0))
	r.expect(1, confirmSelectOk)
}

func TestHalfSentMessageIsDropped(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	r.write(messageFrames(1, q, "whole", 4096), publishFrame(1, q), headerFrame(1, 10, noProperties), bodyFrame(1, "half"))
	f.expectDepth(q, 1)
	f.must(r.socket.Close())
	f.consistently("ready messages", quietPeriod, 1, func() any { return f.depth(q) })
}

func TestMoreChannelsThanAgreedAreRefused(t *testing.T) {
	r := setup(t).rawTuned(tuning{channelMax: 2, frameMax: 8192})
	r.openChannel(2)
	r.send(3, channelOpen, "")
	r.expectConnectionClose(amqp.NotAllowed)
}

func TestMisplacedFramesCloseTheConnection(t *testing.T) {
	t.Parallel()
	publish := publishFrame(1, uniqueName())
	declare := func(arguments []byte) []byte {
		return methodFrame(1, queueDeclare, uint16(0), uniqueName(), uint8(0), arguments)
	}
	for name, c := range map[string]struct {
		code   int
		frames [][]byte
	}{
		"channel method on channel 0":    {amqp.ChannelError, [][]byte{methodFrame(0, channelOpen, "")}},
		"content on channel 0":           {amqp.UnexpectedFrame, [][]byte{bodyFrame(0, "x")}},
		"heartbeat on a channel":         {amqp.UnexpectedFrame, [][]byte{rawFrame(frameHeartbeat, 1, nil)}},
		"second connection.open":         {amqp.ChannelError, [][]byte{methodFrame(0, connectionOpen, "/", "", uint8(0))}},
		"connection method on a channel": {amqp.CommandInvalid, [][]byte{methodFrame(1, connectionOpen, "/", "", uint8(0))}},
		"a server's method":              {amqp.CommandInvalid, [][]byte{methodFrame(1, basicQosOk)}},
		"two headers":                    {amqp.UnexpectedFrame, [][]byte{publish, headerFrame(1, 1, noProperties), headerFrame(1, 1, noProperties)}},
		"header of another class":        {amqp.UnexpectedFrame, [][]byte{publish, rawFrame(frameHeader, 1, encode(uint16(50), uint16(0), uint64(0), noProperties))}},
		"table longer than its frame":    {amqp.FrameError, [][]byte{declare(encode(uint32(1 << 31)))}},
		"name longer than its frame":     {amqp.FrameError, [][]byte{methodFrame(1, exchangeDeclare, uint16(0), uint8(200))}},
	} {
		subcase(t, name, func(f *fixture) {
			r := f.rawTuned(tuning{channelMax: 2047, frameMax: 8192})
			r.write(c.frames...)
			r.expectConnectionClose(c.code)
			r.send(0, connectionCloseOk)
			r.expectHangUp()
		})
	}
}

func TestAMQPlainLogin(t *testing.T) {
	f := setup(t)
	r := f.rawSocket()
	r.write([]byte(protocolHeader))
	r.expect(0, connectionStart)
	r.send(0, connectionStartOk, table(nil), "AMQPLAIN",
		table(append(entry("LOGIN", 'S', longstr(r.uri.Username)), entry("PASSWORD", 'S', longstr(r.uri.Password))...)), "en_US")
	r.expect(0, connectionTune)
}

func TestHandshakeRefusalTexts(t *testing.T) {
	f := setup(t)
	replyText := func(r *rawClient) string {
		refusal := r.expect(0, connectionClose)
		refusal.short()
		return refusal.shortstr()
	}
	r := f.rawSocket()
	r.login("not " + r.uri.Password)
	f.expectPrefix("reply text", replyText(r), "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN")

	r, vhost := f.rawSocket(), uniqueName()
	r.login(r.uri.Password)
	r.expect(0, connectionTune)
	r.tuneAndOpen(defaultTuning, vhost)
	f.equal("reply text", replyText(r), "NOT_ALLOWED - vhost "+vhost+" not found")
}

func TestBrokerCallsItselfRabbitMQ(t *testing.T) {
	f := setup(t)
	f.equal("product", f.admin.conn.Properties["product"], "RabbitMQ") // Celery chooses its prefetch mode by these
	version, _ := f.admin.conn.Properties["version"].(string)
	f.expectPrefix("version", version, "4.")
}
