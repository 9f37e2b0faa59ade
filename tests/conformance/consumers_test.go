package conformance

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestConsumeDeliversInOrder(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		bodies := numbered(500)
		f.fill(q, bodies[:250]...)
		c := f.channel().consumeWith(q, true, nil)
		f.fill(q, bodies[250:]...)
		for i, d := range c.expect(bodies...) {
			f.equal("delivery tag", d.DeliveryTag, uint64(i+1))
			f.equal("consumer tag", d.ConsumerTag, c.tag)
			f.equal("redelivered", d.Redelivered, false)
		}
	})
}

func TestConsumerTags(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	r := f.raw()
	first, second := r.consume(1, q, ""), r.consume(1, q, "")
	if !strings.HasPrefix(first, "amq.ctag-") || first == second {
		f.Fatalf("got tags %q and %q, want different ones that start with amq.ctag-", first, second)
	}
	r.send(1, basicConsume, uint16(0), q, first, uint8(0), table(nil))
	r.expectConnectionClose(amqp.NotAllowed)
}

func TestGet(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b", "c")
		ch := f.channel()
		for i, body := range []string{"a", "b", "c"} {
			d := ch.get(q, body)
			f.equal("delivery tag", d.DeliveryTag, uint64(i+1))
			f.equal("messages left", d.MessageCount, uint32(2-i))
		}
		_, ok, err := ch.Get(q, false)
		f.must(err)
		f.equal("got a message from an empty queue", ok, false)
	})
}

func TestCancelStopsDeliveries(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		c := f.channel().consume(q)
		f.fill(q, "before")
		d := c.expect("before")[0]
		c.cancel()
		f.fill(q, "after")
		f.must(d.Ack(false)) // a delivery outlives its consumer
		c.ch.expectOpen()
		f.expectConsumers(q, 0)
		f.expectContents(q, "after")
	})
}

func TestCancelNotificationWhenQueueIsDeleted(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		ch := f.connect().channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		c := ch.consume(q)
		f.must(errOf(f.admin.QueueDelete(q, false, false, false)))
		f.equal("cancelled tag", await(f, "basic.cancel", cancels), c.tag)
		ch.expectOpen()
	})
}

func TestExclusiveConsumer(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	consume := func(exclusive bool) func(*channel) error {
		return func(ch *channel) error { return errOf(ch.Consume(q, "tag", false, exclusive, false, false, nil)) }
	}
	shared := f.channel().consume(q)
	f.closesChannel(amqp.AccessRefused, consume(true))
	shared.cancel()
	f.must(consume(true)(f.channel()))
	f.closesChannel(amqp.AccessRefused, consume(false))
}

func TestSingleActiveConsumer(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-single-active-consumer": true})
		first, second := f.channel().consume(q), f.channel().consume(q)
		f.fill(q, "a", "b", "c")
		f.must(first.expect("a", "b", "c")[2].Ack(true))
		second.expectNothing()
		first.cancel()
		f.fill(q, "d", "e")
		second.expect("d", "e")
	})
}

func TestConsumerPriority(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		low := f.channel().consume(q)
		high := f.channel().prefetch(3).consumeWith(q, false, amqp.Table{"x-priority": 5})
		f.fill(q, "a", "b", "c", "d", "e")
		high.expect("a", "b", "c")
		low.expect("d", "e") // only what the preferred consumer has no room for
	})
}

func TestPrefetchIsPerConsumer(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, numbered(8)...)
		ch := f.channel().prefetch(2)
		first := ch.consume(q)
		held := first.expect("0", "1")
		second := ch.consume(q)
		second.expect("2", "3")
		f.expectDepth(q, 4)

		f.must(held[1].Ack(false))
		first.expect("4")
		first.expectNothing()
		f.expectDepth(q, 3)
	})
}

func TestPrefetchGlobalIsSharedByTheChannel(t *testing.T) {
	f := setup(t)
	q1, q2 := f.queue(nil), f.queue(nil)
	f.fill(q1, "a", "b")
	f.fill(q2, "c", "d", "e")
	ch := f.channel()
	f.must(ch.Qos(3, 0, true)) // the specification says "connection"; RabbitMQ means "channel"
	held := ch.consume(q1).expect("a", "b")
	second := ch.consume(q2)
	second.expect("c")
	second.expectNothing()
	f.must(held[0].Ack(false))
	second.expect("d")
	f.expectDepth(q2, 1)
}

func TestPrefetchDoesNotLimitAutoAck(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, numbered(10)...)
		f.channel().prefetch(1).consumeWith(q, true, nil).expect(numbered(10)...)
	})
}

func TestConsumersTakeTurns(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		consumers := []*consumer{f.channel().consume(q), f.channel().consume(q), f.connect().channel().consume(q)}
		f.fill(q, numbered(30)...)
		for _, c := range consumers {
			c.take(10)
		}
	})
}

func TestNegativeConsumerPriorityComesLast(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		last := f.channel().consumeWith(q, false, amqp.Table{"x-priority": int8(-1)})
		plain := f.channel().prefetch(1).consume(q)
		f.fill(q, "a", "b")
		plain.expect("a")
		last.expect("b")
	})
}

func TestExclusiveConsumerEndsWithItsChannelAndAllowsGet(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "a", "b")
	ch := f.channel().prefetch(1)
	f.must(ch.tryConsume(q, true, nil))
	f.expectDepth(q, 1)
	f.must(f.channel().get(q, "b").Ack(false))
	f.must(ch.Close())
	f.must(f.channel().tryConsume(q, true, nil))
}

func TestSingleActiveConsumerFailsOverInOrder(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-single-active-consumer": true})
		first := f.connect().channel().prefetch(2).consume(q)
		second := f.channel().consume(q)
		f.fill(q, "a", "b", "c")
		first.expect("a", "b")
		second.expectNothing()        // not even while the active one is full
		if f.queueType == "classic" { // a quorum queue of RabbitMQ counts only the active one
			f.expectConsumers(q, 2)
		}
		f.must(first.ch.conn.socket.Close())
		got := second.expect("a", "b", "c")
		f.equal("redelivered", []bool{got[1].Redelivered, got[2].Redelivered}, []bool{true, false})
	})
}

func TestSingleActiveConsumerYieldsToPriorityOnceSettled(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	low := f.channel().consume(q)
	f.fill(q, "a")
	held := low.expect("a")[0]
	high := f.channel().consumeWith(q, false, amqp.Table{"x-priority": 5})
	f.fill(q, "b")
	high.expectNothing()
	f.must(held.Ack(false))
	high.expect("b")
}

func TestSingleActiveConsumerRefusals(t *testing.T) {
	f := setup(t)
	classic := f.queue(amqp.Table{"x-single-active-consumer": true})
	f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.tryConsume(classic, true, nil) })
	f.fill(classic, "m")
	f.channel().get(classic, "m")

	quorum := f.queue(amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	f.closesChannel(amqp.ResourceLocked, func(ch *channel) error { return errOf(ch.tryGet(quorum)) })
}

func TestDeleteCancelsWaitingConsumersToo(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-single-active-consumer": true})
		ch := f.connect().channel()
		cancels := ch.cancels()
		tags := []string{ch.consume(q).tag, ch.consume(q).tag}
		f.must(errOf(f.admin.QueueDelete(q, false, false, false)))
		f.expectSameSet("cancelled", []string{await(f, "basic.cancel", cancels), await(f, "basic.cancel", cancels)}, tags)
	})
}

func TestNoLocalIsIgnored(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	deliveries, err := f.admin.Consume(q, "", true, false, true, false, nil)
	f.must(err)
	f.fill(q, "m")
	await(f, "its own message", deliveries)
}

func TestDeleteIsAnsweredBeforeItsOwnConsumerIsCancelled(t *testing.T) {
	f := setup(t)
	q, r := f.queue(nil), f.rawTuned(defaultTuning, "consumer_cancel_notify")
	r.consume(1, q, "tag")
	r.send(1, queueDelete, uint16(0), q, uint8(0))
	r.expect(1, queueDeleteOk)
	f.equal("cancelled tag", r.expect(1, basicCancel).shortstr(), "tag")
}

func TestStreamOffsetIsRefusedOnAQueue(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	got := f.refusal(func(ch *channel) error { return ch.tryConsume(q, false, amqp.Table{"x-stream-offset": "first"}) })
	f.expectPrefix("reply text", got, "PRECONDITION_FAILED - invalid arg 'x-stream-offset' for queue '"+q+"'")
}
