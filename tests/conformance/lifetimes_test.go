package conformance

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestExclusiveQueueBelongsToTheConnection(t *testing.T) {
	f := setup(t)
	owner, q := f.connect(), f.queueName()
	first := owner.channel()
	f.must(errOf(first.QueueDeclare(q, true, false, true, false, nil)))
	f.must(first.Close())
	f.fill(q, "m")
	second := owner.channel()
	f.must(errOf(second.QueueDeclare(q, true, false, true, false, nil)))
	second.get(q, "m")
	f.closesChannel(amqp.ResourceLocked, func(ch *channel) error { return errOf(ch.tryGet(q)) })

	_ = second.declare(q, nil) // even its owner must say that it is exclusive
	second.expectClosed(amqp.ResourceLocked)
}

func TestExclusiveQueueGoesWithALostConnection(t *testing.T) {
	f := setup(t)
	owner, q, x := f.elsewhere(), f.queueName(), f.exchange("fanout", nil)
	ch := owner.channel()
	f.must(errOf(ch.QueueDeclare(q, false, false, true, false, nil)))
	f.eventually("bound", true, func() any {
		return owner.succeeds(func(ch *channel) error { return ch.QueueBind(q, "", x, false, nil) })
	})
	ch.confirming().fill(q, "lost with it")
	f.must(owner.socket.Close())
	f.expectQueueGone(q)

	f.must(errOf(f.admin.QueueDeclare(q, false, false, true, false, nil)))
	f.equal("old binding routes", f.routable(x, ""), false)
	f.expectEmpty(q)
}

func TestExclusiveQueueNameIsFreeAfterACleanClose(t *testing.T) {
	f := setup(t)
	q := f.queueName()
	for range 10 {
		conn := f.connect()
		f.must(errOf(conn.channel().QueueDeclare(q, false, false, true, false, nil)))
		f.must(conn.Close())
	}
}

func TestAutoDeleteWaitsForAFirstConsumer(t *testing.T) {
	f := setup(t)
	q := f.autoDeleteQueue(nil)
	f.fill(q, "m")
	ch := f.channel()
	ch.get(q, "m") // basic.get is not a consumer
	f.must(ch.Close())
	f.consistently("queue exists", quietPeriod, true, func() any { return f.queueExists(q) })
}

func TestAutoDeleteHoweverTheConsumerEnds(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(ch *channel) error{
		"channel closed":    func(ch *channel) error { return ch.Close() },
		"channel error":     func(ch *channel) error { return ch.Ack(99, false) },
		"connection closed": func(ch *channel) error { return ch.conn.Close() },
		"connection lost":   func(ch *channel) error { return ch.conn.socket.Close() },
	} {
		subcase(t, name, func(f *fixture) {
			q := f.autoDeleteQueue(nil)
			f.fill(q, "held", "ready")
			ch := f.connect().channel().prefetch(1)
			ch.consume(q).expect("held")
			f.must(end(ch))
			f.expectQueueGone(q)
		})
	}
}

func TestAutoDeleteQueueCanBeDeclaredAgainAtOnce(t *testing.T) {
	f := setup(t)
	q := f.queueName()
	for _, body := range numbered(10) {
		f.must(errOf(f.admin.QueueDeclare(q, false, true, false, false, nil)))
		c := f.admin.consume(q)
		f.fill(q, body)
		c.expect(body) // left unacknowledged: it must not reach the next queue of this name
		c.cancel()
	}
}

func TestAutoDeleteCascades(t *testing.T) {
	f := setup(t)
	outer, inner, unbound := f.exchangeName(), f.exchangeName(), f.exchangeName()
	for _, x := range []string{outer, inner, unbound} {
		f.must(f.admin.ExchangeDeclare(x, "fanout", false, true, false, false, nil))
	}
	q := f.autoDeleteQueue(nil)
	f.must(f.admin.ExchangeBind(inner, "", outer, false, nil))
	f.bind(q, inner, "", nil)
	f.channel().consume(q).cancel()
	f.eventually("an exchange is left", false, func() any { return f.exchangeExists(inner) || f.exchangeExists(outer) })
	f.equal("the exchange that never had a binding exists", f.exchangeExists(unbound), true)
}

func TestAutoDeleteExchangeCountsOnlyBindingsFromIt(t *testing.T) {
	f := setup(t)
	source, x := f.exchange("fanout", nil), f.exchangeName()
	f.must(f.admin.ExchangeDeclare(x, "fanout", true, true, false, false, nil))
	f.must(f.admin.ExchangeBind(x, "", source, false, nil))
	f.must(f.admin.ExchangeUnbind(x, "", source, false, nil))
	f.equal("exchange exists", f.exchangeExists(x), true)
	f.must(f.admin.ExchangeBind(x, "", source, false, nil))
	f.must(f.admin.ExchangeDelete(x, true, false)) // a binding to it is no use either
}

func TestUseRenewsAnExpiringQueue(t *testing.T) {
	t.Parallel()
	args := amqp.Table{"x-expires": 3000}
	for name, use := range map[string]func(f *fixture, q string) error{
		"get":             func(f *fixture, q string) error { return errOf(f.admin.tryGet(q)) },
		"passive declare": func(f *fixture, q string) error { return errOf(f.admin.inspect(q)) },
		"redeclare":       func(f *fixture, q string) error { return f.admin.declare(q, args) },
	} {
		subcase(t, name, func(f *fixture) {
			q, x := f.queue(args), f.exchange("fanout", nil)
			f.bind(q, x, "", nil) // a queue that expired and was declared again would lack it
			for range 14 {
				f.must(use(f, q))
				time.Sleep(250 * time.Millisecond)
			}
			f.equal("queue exists", f.routable(x, ""), true)
		})
	}
}

func TestExpiredQueueDoesNotDeadLetter(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-expires": 500})
		f.eventually("queue exists", false, func() any { return f.routable("", q) }) // publishing is not use
		f.expectEmpty(dead)
	})
}

func TestPurgeAndDeleteDoNotDeadLetter(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(nil)
		f.fill(q, "purged")
		f.must(errOf(f.admin.QueuePurge(q, false)))
		f.fill(q, "deleted")
		f.must(errOf(f.admin.QueueDelete(q, false, false, false)))
		f.consistently("dead letters", quietPeriod, 0, func() any { return f.depth(dead) })
	})
}

func TestIfEmptyIgnoresUnacknowledged(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "held")
	f.channel().get(q, "held")
	deleted, err := f.admin.QueueDelete(q, true, true, false)
	f.must(err)
	f.equal("messages deleted", deleted, 0)
}

func TestDeliveriesOutliveTheirQueue(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "acked", "requeued", "held at close")
	ch := f.channel()
	cancels := ch.cancels()
	c := ch.consume(q)
	held := c.take(3)
	f.must(errOf(f.admin.QueueDelete(q, false, false, false)))
	await(f, "basic.cancel", cancels)

	f.must(f.admin.declare(q, nil))
	f.fill(q, "new")
	f.must(held[0].Ack(false))
	f.must(held[1].Reject(true))
	f.must(errOf(ch.Consume(f.queue(nil), c.tag, false, false, false, false, nil))) // the tag is free again
	f.must(ch.Close())
	f.equal("redelivered", f.expectContents(q, "new")[0].Redelivered, false)
}

func TestPublishesToAQueueBeingDeletedAreAllAnswered(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	ch := f.connect().channel().confirming()
	var confirms []*amqp.DeferredConfirmation
	for i := range 400 {
		if i == 100 {
			f.must(errOf(f.admin.QueueDelete(q, false, false, true)))
		}
		confirm, err := ch.PublishWithDeferredConfirm("", q, false, false, text("m"))
		f.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		ch.acked(confirm)
	}
	ch.expectOpen()
}

func TestCancelNotificationNeedsTheCapability(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	unaware, aware := f.raw(), f.rawTuned(defaultTuning, "consumer_cancel_notify")
	unaware.consume(1, q, "tag")
	aware.consume(1, q, "tag")
	f.must(errOf(f.admin.QueueDelete(q, false, false, false)))
	cancel := aware.expect(1, basicCancel)
	f.equal("tag", cancel.shortstr(), "tag")
	f.equal("no-wait", cancel.octet(), uint8(1))
	unaware.expectOpen(1)
}

func TestConcurrentEquivalentDeclaresMakeOneQueue(t *testing.T) {
	f := setup(t)
	q := f.queueName()
	const clients = 6
	results := make(chan error, clients)
	var channels []*channel
	for i := range clients {
		channels = append(channels, f.connectTo(f.nodes[i%len(f.nodes)]).channel().confirming())
	}
	for _, ch := range channels {
		go func() { results <- ch.declare(q, nil) }()
	}
	for range clients {
		f.must(await(f, "declare-ok", results))
	}
	for _, ch := range channels {
		ch.fill(q, "m")
	}
	f.expectDepth(q, clients)
}
