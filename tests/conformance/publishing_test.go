package conformance

import (
	"bytes"
	"crypto/rand"
	"math"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestConfirmsCoverEveryPublish(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		const n = 300
		q := f.queue(nil)
		ch := f.channel().confirming()
		confirms := ch.NotifyPublish(make(chan amqp.Confirmation, n))
		keys := []string{q, q, uniqueName()} // unroutable messages are acked too
		for i := range n {
			f.must(ch.send("", keys[i%3], amqp.Publishing{DeliveryMode: uint8(1 + i%2)}))
		}
		for i := range uint64(n) {
			f.equal("confirm", await(f, "a confirm", confirms), amqp.Confirmation{DeliveryTag: i + 1, Ack: true})
		}
		f.expectDepth(q, n*2/3)
	})
}

func TestReturnComesBeforeItsConfirm(t *testing.T) {
	f := setup(t)
	ch := f.channel().confirming()
	returns := ch.returns()
	f.equal("acked", ch.publishConfirmed("", uniqueName(), false, text("not mandatory")), true)
	f.equal("returns so far", len(returns), 0)
	f.equal("acked", ch.publishConfirmed("", uniqueName(), true, text("mandatory")), true)
	f.equal("returns so far", len(returns), 1)
	f.equal("returned body", string((<-returns).Body), "mandatory")
}

func TestUnimplementedOptionsCloseTheConnection(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]func(ch *channel) error{
		"immediate":               func(ch *channel) error { return ch.Publish("", uniqueName(), false, true, text("m")) },
		"recover without requeue": func(ch *channel) error { return ch.redeliver(false) },
		"channel.flow off":        func(ch *channel) error { return ch.Flow(false) },
	} {
		subcase(t, name, func(f *fixture) { f.closesConnection(amqp.NotImplemented, op) })
	}
	subcase(t, "prefetch size", func(f *fixture) {
		r := f.raw() // the client library refuses to send this
		r.send(1, basicQos, uint32(4096), uint16(0), uint8(0))
		f.equal("method blamed", r.expectConnectionClose(amqp.NotImplemented), basicQos)
	})
}

func TestBodySizes(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		c := f.channel().consumeWith(q, true, nil)
		full := f.admin.conn.Config.FrameSize - frameOverhead
		for _, size := range []int{0, 1, full - 1, full, full + 1, 8 << 20} {
			body := make([]byte, size)
			rand.Read(body)
			f.publish("", q, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
			if got := c.next().Body; !bytes.Equal(got, body) {
				f.Fatalf("a body of %d bytes came back changed, with %d bytes", size, len(got))
			}
		}
	})
}

func TestBodyOver16MiBIsRefused(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.equal("reply text", f.refusal(func(ch *channel) error {
		return ch.send("", q, amqp.Publishing{Body: make([]byte, 16<<20+1)})
	}), "PRECONDITION_FAILED - message size 16777217 is larger than configured max size 16777216")
	f.expectEmpty(q)
}

func TestChannelSeesItsOwnUnconfirmedPublishes(t *testing.T) {
	f := setup(t)
	q, ch := f.queue(nil), f.channel()
	for range 20 {
		f.must(ch.send("", q, text("m")))
		purged, err := ch.QueuePurge(q, false)
		f.must(err)
		f.equal("messages purged", purged, 1)
		f.must(ch.send("", q, text("m")))
		_, found, err := ch.Get(q, true)
		f.must(err)
		f.equal("found by basic.get", found, true)
	}
}

func TestPublishesJustBeforeACloseArrive(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, bodies := f.queue(nil), numbered(20)
		conn := f.connect()
		ch := conn.channel()
		for _, body := range bodies {
			f.must(ch.send("", q, text(body)))
		}
		f.must(conn.Close())
		f.expectContents(q, bodies...)
	})
}

func TestConfirmsCountFromTheSelect(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	message := messageFrames(1, q, "m", 4096)
	r.write(message, methodFrame(1, confirmSelect, uint8(1)), message) // no-wait
	f.equal("confirmed", r.expect(1, basicAck).longlong(), uint64(1))
	r.send(1, confirmSelect, uint8(0)) // a second select changes nothing
	r.expect(1, confirmSelectOk)
	r.write(message)
	f.equal("confirmed", r.expect(1, basicAck).longlong(), uint64(2))
}

func TestEveryHeaderTypeArrivesAsSent(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.raw()
	properties := withHeadersOnly( // in order of name, because RabbitMQ sorts them
		entry("a", 't', uint8(1)), entry("b", 'b', uint8(0xFF)), entry("c", 'B', uint8(0xFF)),
		entry("d", 's', uint16(0xFFFE)), entry("e", 'u', uint16(0xFFFE)),
		entry("f", 'I', uint32(1<<31)), entry("g", 'i', uint32(1<<31)), entry("h", 'l', uint64(1<<63)),
		entry("i", 'f', math.Float32bits(1.5)), entry("j", 'd', math.Float64bits(-2.25)),
		entry("k", 'D', uint8(2), uint32(314)), entry("l", 'S', longstr("\xff not UTF-8")), entry("m", 'x', longstr("\x00")),
		entry("n", 'A', table(encode(byte('V'), byte('A'), table(nil), byte('S'), longstr("")))),
		entry("o", 'T', uint64(1700000000)), entry("p", 'F', table(entry("", 'F', table(nil)))), entry("q", 'V'),
	)
	r.consume(1, q, "")
	r.write(publishFrame(1, q), headerFrame(1, 0, properties))
	f.equal("properties", string(r.delivery(1).properties), string(properties))
}

func TestNoWaitForms(t *testing.T) {
	f := setup(t)
	outer, x, q := f.exchangeName(), f.exchangeName(), f.queueName()
	ch := f.channel()
	f.must(ch.ExchangeDeclare(outer, "fanout", true, false, false, true, nil))
	f.must(ch.ExchangeDeclare(x, "fanout", true, false, false, true, nil))
	f.must(errOf(ch.QueueDeclare(q, true, false, false, true, nil)))
	f.must(ch.ExchangeBind(x, "", outer, true, nil))
	f.must(ch.QueueBind(q, "", x, true, nil))
	f.must(ch.send(outer, "", text("purged")))
	f.must(errOf(ch.QueuePurge(q, true)))
	f.must(ch.send(outer, "", text("m")))
	f.must(ch.ExchangeUnbind(x, "", outer, true, nil))
	f.must(ch.send(outer, "", text("unrouted")))
	f.must(ch.send(x, "", text("last")))
	deliveries, err := ch.Consume(q, "tag", true, false, false, true, nil)
	f.must(err)
	(&consumer{ch, "tag", deliveries}).expect("m", "last")
	f.must(ch.Cancel("tag", true))
	f.must(errOf(ch.QueueDelete(q, true, false, true)))
	f.must(ch.ExchangeDelete(x, false, true))
	ch.expectOpen() // a stray reply to any of these would be taken for this one's, and fail
	f.equal("something is left", f.queueExists(q) || f.exchangeExists(x), false)

	f.closesChannel(amqp.NotFound, func(ch *channel) error { return ch.QueueBind(q, "", outer, true, nil) })
}

func TestFlowOnAndUpdateSecretAreAnswered(t *testing.T) {
	f := setup(t)
	uri, err := amqp.ParseURI(f.url)
	f.must(err)
	f.must(f.admin.Flow(true))
	f.must(f.admin.conn.UpdateSecret(uri.Password, "rotation"))
	f.admin.expectOpen()
}

// Together the copies are more than Trefoil lets one connection have under way.
func TestLargeMessageReachesManyQueuesInItsTurn(t *testing.T) {
	t.Parallel()
	bodies := []string{"before", strings.Repeat("x", 2<<20), "after"}
	sendAll := func(ch *channel, x string) {
		for _, body := range bodies {
			ch.f.must(ch.send(x, "", text(body)))
		}
	}
	for name, publish := range map[string]func(ch *channel, x string){
		"just before a close": func(ch *channel, x string) {
			sendAll(ch, x)
			ch.f.must(ch.conn.Close())
		},
		"in a transaction": func(ch *channel, x string) {
			sendAll(ch.transactional(), x)
			ch.f.must(ch.TxCommit())
		},
		"confirmed": func(ch *channel, x string) {
			for _, body := range bodies {
				ch.f.equal("acked", ch.confirming().publishConfirmed(x, "", true, text(body)), true)
			}
		},
	} {
		subcase(t, name, func(f *fixture) {
			x, ch := f.exchange("fanout", nil), f.connect().channel()
			var queues []string
			for range 10 {
				queues = append(queues, f.boundQueue(x, ""))
			}
			publish(ch, x)
			for _, q := range queues {
				f.expectDepth(q, 3)
				f.equal("bodies are intact and in order", slices.Equal(bodiesOf(f.drain(q)), bodies), true)
			}
		})
	}
}
