package conformance

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A client that misbehaves harms only itself.

// expectService checks that a well-behaved client of the same node gets messages through queue.
func (f *fixture) expectService(queue string) {
	f.Helper()
	ch := f.connect().channel().confirming()
	c := ch.consumeWith(queue, true, nil)
	ch.fill(queue, numbered(20)...)
	c.expect(numbered(20)...)
	c.cancel()
}

// flood writes chunk up to n times, and returns how often it did before the broker stopped reading or hung up.
func (r *rawClient) flood(chunk []byte, n int) int {
	for i := range n {
		_ = r.socket.SetWriteDeadline(time.Now().Add(2 * time.Second)) // if it fails, so does the write
		if _, err := r.socket.Write(chunk); err != nil {
			return i
		}
	}
	return n
}

func TestTrefoilFrameMax4096(t *testing.T) { trefoil(t).expectReframing(4096) }

func TestTrefoilOversizedBodyIsRefusedAtItsHeader(t *testing.T) {
	f := trefoil(t)
	for _, size := range []int{16<<20 + 1, 1 << 40, -1} {
		r := f.raw()
		r.write(publishFrame(1, uniqueName()), headerFrame(1, size, noProperties))
		r.expectChannelClose(1, amqp.PreconditionFailed)
	}
}

func TestTrefoilMalformedContentIsAnswered(t *testing.T) {
	t.Parallel()
	nested := entry("", 'V')
	for range 10000 {
		nested = entry("", 'F', table(nested))
	}
	for name, frames := range map[string][]byte{
		"body longer than announced": append(headerFrame(1, 1, noProperties), bodyFrame(1, "xx")...),
		"flags without properties":   headerFrame(1, 0, encode(uint16(0xFFFC))),
		"unknown field type":         headerFrame(1, 0, withHeadersOnly(entry("a", '?'))),
		"array longer than a frame":  headerFrame(1, 0, withHeadersOnly(entry("a", 'A', uint32(1<<32-1)))),
		"tables nested too deep":     headerFrame(1, 0, withHeadersOnly(nested)),
	} {
		trefoilCase(t, name, func(f *fixture) {
			q, r := f.queue(nil), f.raw()
			r.write(publishFrame(1, q), frames)
			if code := r.expect(0, connectionClose).short(); code != amqp.FrameError && code != amqp.SyntaxError {
				f.Fatalf("closed with %d, want FRAME_ERROR or SYNTAX_ERROR", code)
			}
			f.expectService(q)
		})
	}
}

func TestTrefoilArgumentsNestedTooDeepAreNamed(t *testing.T) {
	f := trefoil(t)
	nested := amqp.Table{}
	for range 64 {
		nested = amqp.Table{"in": nested}
	}
	f.queue(nested["in"].(amqp.Table))
	got := f.refusal(func(ch *channel) error { return ch.declare(uniqueName(), nested) })
	f.equal(got+" names the cause", strings.HasSuffix(got, "tables and arrays nest more than 64 deep"), true)
}

func TestTrefoilUnknownMethodsAreNotImplemented(t *testing.T) {
	f := trefoil(t)
	for channel, unknown := range []method{{10, 99}, {100, 10}} {
		r := f.raw()
		r.send(uint16(channel), unknown)
		f.equal("method blamed", r.expectConnectionClose(amqp.NotImplemented), unknown)
	}
}

func TestTrefoilHugeFrameIsRefusedUnread(t *testing.T) {
	r := trefoil(t).raw()
	r.write(encode(uint8(frameMethod), uint16(1), uint32(1<<32-1)))
	r.expectConnectionClose(amqp.FrameError)
}

func TestTrefoilOtherProtocolsGetOurHeader(t *testing.T) {
	f := trefoil(t)
	for _, greeting := range []string{"GET / HTTP/1.1\r\n\r\n", "AMQP\x02\x01\x00\x00"} {
		r := f.rawSocket()
		r.write([]byte(greeting))
		reply := make([]byte, len(protocolHeader))
		f.must(errOf(io.ReadFull(r.in, reply)))
		f.equal("reply", string(reply), protocolHeader)
		r.expectHangUp()
	}
}

func TestTrefoilNamesNeedNotBeUTF8(t *testing.T) {
	f := trefoil(t)
	name := uniqueName() + "\xff\x00\xc3"
	f.queues, f.exchanges = append(f.queues, name), append(f.exchanges, name)
	f.must(f.admin.declare(name, amqp.Table{"\xff": "\xfe"}))
	f.must(f.admin.ExchangeDeclare(name, "topic", true, false, false, false, nil))
	f.bind(name, name, name, nil)
	f.elsewhere().channel().confirming().publishConfirmed(name, name, false, text("m"))
	f.equal("routing key", f.expectContents(name, "m")[0].RoutingKey, name)
}

func TestTrefoilSurvivesCorruptedConversations(t *testing.T) {
	f := trefoil(t)
	random := rand.New(rand.NewPCG(1, 2))
	q := f.queue(nil)
	// Nothing here declares or deletes, so no corruption touches another case's objects.
	conversation := encode(
		methodFrame(1, confirmSelect, uint8(0)), methodFrame(1, basicQos, uint32(0), uint16(2), uint8(1)),
		methodFrame(1, basicConsume, uint16(0), q, "tag", uint8(0), table(entry("x-priority", 'b', uint8(1)))),
		publishFrame(1, q), headerFrame(1, 1, withHeadersOnly(entry("CC", 'A', table(encode(byte('S'), longstr(q)))))), bodyFrame(1, "m"),
		methodFrame(1, basicGet, uint16(0), q, uint8(0)), methodFrame(1, basicAck, uint64(0), uint8(1)),
		methodFrame(1, basicCancel, "tag", uint8(0)),
	)
	for range 150 {
		corrupted := bytes.Clone(conversation)
		corrupted[random.IntN(len(corrupted))] ^= 1 << random.IntN(8)
		r := f.raw()
		r.write(corrupted, methodFrame(1, basicQos, uint32(0), uint16(0), uint8(0)))
		_, _ = r.readFrame(time.Now().Add(pollInterval)) // any answer or none may be right
		f.must(r.socket.Close())
	}
	f.expectService(f.queue(nil))
}

func TestTrefoilConsumerThatStopsReadingDelaysNobody(t *testing.T) {
	f := trefoil(t)
	const count = 1500 // of 64 KiB: far more than sockets and the broker's buffers should hold
	q, stuck := f.queue(nil), f.raw()
	stuck.send(1, basicConsume, uint16(0), q, "tag", uint8(0), table(nil))
	stuck.expect(1, basicConsumeOk)
	f.fill(q, slices.Repeat([]string{strings.Repeat("x", 64<<10)}, count)...)
	f.expectService(f.queue(nil))
	f.must(stuck.socket.Close())
	f.expectDepth(q, count)
}

func TestTrefoilStuckAutoAckConsumerLeavesTheRestToOthers(t *testing.T) {
	f := trefoil(t)
	const count = 20000 // of 2 KiB
	q, stuck := f.queue(nil), f.raw()
	stuck.consume(1, q, "")
	f.fill(q, slices.Repeat([]string{strings.Repeat("x", 2<<10)}, count)...)
	f.channel().consumeWith(q, true, nil).take(count / 4)
}

func TestTrefoilFloodsDelayNobody(t *testing.T) {
	onceIsEnough(t)
	t.Parallel()
	block := strings.Repeat("x", int(defaultTuning.frameMax)-frameOverhead)
	trefoilCase(t, "requests whose replies are never read", func(f *fixture) {
		r, chunks := f.raw(), 4000 // of 64 KiB
		chunk := bytes.Repeat(methodFrame(1, basicCancel, strings.Repeat("t", 242), uint8(0)), 256)
		f.equal("the broker stopped taking them", r.flood(chunk, chunks) < chunks, true)
		f.expectService(f.queue(nil))
	})
	trefoilCase(t, "channels", func(f *fixture) {
		r := f.raw()
		var churn []byte
		for channel := uint16(2); channel <= 2047; channel++ {
			churn = append(churn, methodFrame(channel, channelOpen, "")...)
		}
		for channel := uint16(2); channel <= 2047; channel++ {
			churn = append(churn, methodFrame(channel, channelClose, uint16(200), "", uint16(0), uint16(0))...)
		}
		r.flood(churn, 10)
		f.expectService(f.queue(nil))
	})
	trefoilCase(t, "half-sent bodies", func(f *fixture) {
		q, r := f.queue(nil), f.raw()
		for channel := uint16(2); channel <= 2047; channel++ { // together they announce 32 GiB
			r.flood(encode(methodFrame(channel, channelOpen, ""), publishFrame(channel, q),
				headerFrame(channel, 16<<20, noProperties), bodyFrame(channel, "x")), 1)
		}
		f.expectService(q)
	})
	trefoilCase(t, "a transaction that never commits", func(f *fixture) {
		q, r := f.queue(nil), f.raw()
		r.send(1, txSelect)
		r.expect(1, txSelectOk)
		r.flood(messageFrames(1, q, block, int(defaultTuning.frameMax)), 2400) // 300 MiB
		if m := (&decoder{f, r.next().payload}).method(); m != channelClose && m != connectionClose {
			f.Fatalf("got method %v, want a close", m)
		}
		f.expectService(q)
	})
}
