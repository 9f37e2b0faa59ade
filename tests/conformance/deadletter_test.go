package conformance

import (
	"maps"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestDeadLetterOnReject(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		x, dlx := f.exchange("direct", nil), f.exchange("direct", nil)
		q, dead := f.queue(amqp.Table{"x-dead-letter-exchange": dlx}), f.boundQueue(dlx, "key")
		f.bind(q, x, "key", nil)
		f.publish(x, "key", amqp.Publishing{MessageId: "id", Headers: amqp.Table{"mine": "kept"}, Body: []byte("m")})
		f.must(f.channel().get(q, "m").Reject(false))

		d := f.expectContents(dead, "m")[0]
		f.equal("exchange", d.Exchange, dlx)
		f.equal("routing key", d.RoutingKey, "key")
		if f.queueType == "classic" { // between quorum queues, RabbitMQ carries the delivery count along
			f.equal("redelivered", d.Redelivered, false)
		}
		f.equal("message id", d.MessageId, "id")
		f.expectFields(d.Headers, amqp.Table{
			"mine":                "kept",
			"x-first-death-queue": q, "x-first-death-reason": "rejected", "x-first-death-exchange": x,
			"x-last-death-queue": q, "x-last-death-reason": "rejected", "x-last-death-exchange": x,
		})
		deaths := f.deaths(d)
		f.equal("x-death entries", len(deaths), 1)
		f.expectFields(deaths[0], amqp.Table{
			"queue": q, "reason": "rejected", "count": int64(1), "exchange": x, "routing-keys": []any{"key"},
		})
		if at, _ := deaths[0]["time"].(time.Time); time.Since(at).Abs() > time.Hour {
			f.Fatalf("x-death time is %#v, want a timestamp near now", deaths[0]["time"])
		}
	})
}

func TestDeadLetterOnExpiry(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(nil)
		f.publish("", q, amqp.Publishing{Expiration: "50", Body: []byte("m")})
		d := f.expectContents(dead, "m")[0]
		f.equal("expiration", d.Expiration, "") // removed, so that the message does not expire again
		f.expectFields(f.deaths(d)[0], amqp.Table{"queue": q, "reason": "expired", "original-expiration": "50"})
	})
}

func TestDeadLetterOnOverflow(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-max-length": 1})
		f.fill(q, "a", "b", "c")
		for _, d := range f.expectContents(dead, "a", "b") {
			f.expectFields(f.deaths(d)[0], amqp.Table{"queue": q, "reason": "maxlen"})
		}
		f.expectContents(q, "c")
	})
}

func TestDeadLetterRetryLoopCountsDeaths(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		work := f.queueName()
		wait := f.queue(amqp.Table{"x-message-ttl": 20, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work})
		f.must(f.admin.declare(work, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait}))
		f.fill(work, "job")
		c := f.channel().consume(work)
		for range 3 {
			f.must(c.expect("job")[0].Reject(false))
		}
		d := c.expect("job")[0]
		f.equal("routing key", d.RoutingKey, work)
		deaths := f.deaths(d)
		f.equal("x-death entries", len(deaths), 2)
		f.expectFields(deaths[0], amqp.Table{"queue": wait, "reason": "expired", "count": int64(3)})
		f.expectFields(deaths[1], amqp.Table{"queue": work, "reason": "rejected", "count": int64(3)})
		f.expectFields(d.Headers, amqp.Table{"x-first-death-queue": work, "x-last-death-queue": wait})
	})
}

func TestDeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args  amqp.Table
		limit int64
	}{
		"explicit": {amqp.Table{"x-delivery-limit": 2}, 2},
		"default":  {nil, 20}, // a quorum queue has a limit even when none is asked for
	} {
		subcase(t, name, func(f *fixture) {
			f.queueType = "quorum"
			q, dead := f.deadLettering(c.args)
			f.fill(q, "poison")
			consumer := f.channel().consume(q)
			// The limit counts redeliveries, so there is one more delivery than that.
			for earlier := range c.limit + 1 {
				d := consumer.expect("poison")[0]
				if earlier > 0 {
					f.equal("x-delivery-count", d.Headers["x-delivery-count"], earlier)
				}
				f.must(d.Reject(true))
			}
			f.equal("reason", f.deaths(f.expectContents(dead, "poison")[0])[0]["reason"], "delivery_limit")
			consumer.expectNothing()
		})
	}
}

func TestClassicQueueHasNoDeliveryLimit(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "m")
	c := f.channel().consume(q)
	for range 25 {
		d := c.expect("m")[0]
		f.equal("x-delivery-count", d.Headers["x-delivery-count"], nil)
		f.must(d.Reject(true))
	}
}

func TestDeliveryLimitCanBeLifted(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": -1})
	f.fill(q, "m")
	c := f.channel().consume(q)
	for range 25 {
		f.must(c.expect("m")[0].Nack(false, true))
	}
	f.equal("x-delivery-count", c.next().Headers["x-delivery-count"], int64(25))
}

func TestLostChannelsCountTowardsTheDeliveryLimit(t *testing.T) {
	f := setup(t)
	f.queueType = "quorum"
	q, dead := f.deadLettering(amqp.Table{"x-delivery-limit": 1})
	f.fill(q, "poison")
	for range 2 {
		c := f.connect().channel().consume(q)
		c.expect("poison")
		f.must(c.ch.conn.socket.Close())
	}
	f.expectContents(dead, "poison")
	f.expectEmpty(q)
}

func TestDeadLetterRoutingKeys(t *testing.T) {
	t.Parallel()
	copied := amqp.Table{"CC": []any{"cc"}, "BCC": []any{"bcc"}}
	reject := func(f *fixture, args amqp.Table) {
		x, q := f.exchange("fanout", nil), f.queue(args)
		f.bind(q, x, "", nil)
		f.publish(x, "key", withHeaders("m", copied))
		f.must(f.channel().get(q, "m").Reject(false))
	}
	subcase(t, "the original ones", func(f *fixture) {
		dlx := f.exchange("direct", nil)
		queues := []string{f.boundQueue(dlx, "key"), f.boundQueue(dlx, "cc"), f.boundQueue(dlx, "bcc")}
		reject(f, amqp.Table{"x-dead-letter-exchange": dlx})
		for _, q := range queues {
			d := f.expectContents(q, "m")[0]
			f.equal("CC and BCC", []any{d.Headers["CC"], d.Headers["BCC"]}, []any{copied["CC"], nil})
			f.equal("routing-keys", f.deaths(d)[0]["routing-keys"], []any{"key", "cc"})
		}
	})
	for _, key := range []string{"other", ""} {
		subcase(t, "replaced by '"+key+"'", func(f *fixture) {
			dlx := f.exchange("direct", nil)
			dead, original := f.boundQueue(dlx, key), f.boundQueue(dlx, "key", "cc", "bcc")
			reject(f, amqp.Table{"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": key})
			d := f.expectContents(dead, "m")[0]
			f.equal("routing key", d.RoutingKey, key)
			f.equal("routing-keys", f.deaths(d)[0]["routing-keys"], []any{"key", "cc"})
			f.expectEmpty(original)
		})
	}
}

func TestDeadLetterKeepsPropertiesButNotExpiration(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(nil)
		body := strings.Repeat("large ", 50000)
		f.publish("", q, amqp.Publishing{
			ContentType: "text/plain", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "c",
			ReplyTo: "r", Expiration: "600000", Type: "t", AppId: "a", Body: []byte(body),
		})
		f.must(f.channel().get(q, body).Nack(false, false))
		d := f.expectContents(dead, body)[0]
		f.equal("properties",
			[]any{d.ContentType, d.DeliveryMode, d.Priority, d.CorrelationId, d.ReplyTo, d.Expiration, d.Type, d.AppId},
			[]any{"text/plain", amqp.Persistent, uint8(3), "c", "r", "", "t", "a"})
		f.expectFields(f.deaths(d)[0], amqp.Table{"reason": "rejected", "original-expiration": "600000"})
	})
}

func TestDeadLetterWithoutARouteIsDropped(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		dlx := f.exchangeName()
		q := f.queue(amqp.Table{"x-dead-letter-exchange": dlx})
		ch := f.channel()
		f.fill(q, "no exchange")
		f.must(ch.get(q, "no exchange").Reject(false))
		time.Sleep(2 * time.Second)                                                   // nothing shows when the message is dropped
		f.must(f.admin.ExchangeDeclare(dlx, "direct", true, false, true, false, nil)) // an internal one will do
		dead := f.boundQueue(dlx, q)
		f.fill(q, "routed")
		f.must(ch.get(q, "routed").Reject(false))
		f.expectContents(dead, "routed")
	})
}

func TestDeadLetterRoutesByDeathHeadersAndAlternates(t *testing.T) {
	f := setup(t)
	spare := f.exchange("fanout", nil)
	dlx := f.exchange("headers", amqp.Table{"alternate-exchange": spare})
	expired := f.headersQueue(dlx, amqp.Table{"x-match": "all-with-x", "x-first-death-reason": "expired"})
	others := f.boundQueue(spare, "")
	q := f.queue(amqp.Table{"x-dead-letter-exchange": dlx})
	f.publish("", q, expiring("late", "0"))
	f.expectContents(expired, "late")
	f.fill(q, "bad")
	f.must(f.channel().get(q, "bad").Reject(false))
	f.expectContents(others, "bad")
}

func TestDeadLetterCycleWithoutARejectionEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args amqp.Table
		ring int
	}{
		"expiry into itself":     {amqp.Table{"x-message-ttl": 10}, 1},
		"expiry through three":   {amqp.Table{"x-message-ttl": 10}, 3},
		"overflow into itself":   {amqp.Table{"x-max-length": 0}, 1},
		"overflow through three": {amqp.Table{"x-max-length": 0}, 3},
	} {
		subcase(t, name, func(f *fixture) {
			witness := f.queue(nil) // gets a copy of every dead letter, even the one that closes the cycle
			var exchanges, queues []string
			for range c.ring {
				x, args := f.exchange("fanout", nil), maps.Clone(c.args)
				args["x-dead-letter-exchange"] = x
				exchanges, queues = append(exchanges, x), append(queues, f.queue(args))
				f.bind(witness, x, "", nil)
			}
			for i, x := range exchanges {
				f.bind(queues[(i+1)%c.ring], x, "", nil)
			}
			copies := f.channel().consume(witness)
			f.fill(queues[0], "m")
			copies.take(c.ring)
			copies.expectNothing()
		})
	}
}

func TestRejectionIntoTheSameQueueIsNoCycle(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-dead-letter-exchange": ""})
		f.fill(q, "m")
		c := f.channel().consume(q)
		for range 3 {
			f.must(c.next().Reject(false))
		}
		deaths := f.deaths(c.next())
		f.equal("x-death entries", len(deaths), 1)
		f.equal("count", deaths[0]["count"], int64(3))
	})
}

func TestRepublishedMessageStartsItsDeathsAfresh(t *testing.T) {
	f := setup(t)
	q, dead := f.deadLettering(amqp.Table{"x-message-ttl": 0})
	f.fill(q, "m")
	f.publish("", q, withHeaders("m", f.expectContents(dead, "m")[0].Headers))
	deaths := f.deaths(f.expectContents(dead, "m")[0])
	f.equal("x-death entries", len(deaths), 1)
	f.equal("count", deaths[0]["count"], int64(1))
}

func TestRepublishedDeathsMakeNoCycle(t *testing.T) {
	f := setup(t)
	work := f.queue(nil)
	delay := f.queue(amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work})
	history := []any{amqp.Table{"queue": work, "reason": "expired", "count": int64(1)}}
	for _, forged := range []any{history, "nonsense", []any{1, amqp.Table{"count": "many"}}} {
		f.publish("", delay, withHeaders("m", amqp.Table{"x-death": forged}))
		f.equal("latest death", f.deaths(f.expectContents(work, "m")[0])[0]["queue"], delay)
	}
}
