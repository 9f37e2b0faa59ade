package broker_test

import (
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const anHour = int32(3_600_000)

func TestEveryWayToDelayIsNeverEarly(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, x := c.queue("q", nil), c.exchange("x", "x-delayed-message", amqp.Table{"x-delayed-type": "topic"})
		c.bind(x, "a.*", q)
		deliveries, err := c.another().Consume(q, "", true, false, false, false, nil)
		c.must(err)
		start := time.Now().Truncate(time.Millisecond)
		c.publish(x, "a.b",
			persistent("integer", amqp.Table{"x-delay": int16(300)}),
			persistent("text", amqp.Table{"x-delay": " 300"}),
			persistent("later of two", amqp.Table{"x-delay": int8(1), "x-opt-delivery-delay": 299.5}))
		c.publish("", q,
			persistent("delay", amqp.Table{"x-opt-delivery-delay": int64(300)}),
			persistent("time", amqp.Table{"x-opt-delivery-time": start.UnixMilli() + 300}),
			persistent("timestamp", amqp.Table{"x-opt-delivery-time": start.Add(1300 * time.Millisecond)}))
		for range 6 {
			select {
			case <-deliveries:
				notBefore(t, start, 300*time.Millisecond)
			case <-time.After(patience):
				t.Fatal("a delayed message never came")
			}
		}
	})
}

func TestOnlyADelayedExchangeReadsItsHeader(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		now, late := c.queue("now", nil), c.queue("late", nil)
		front, x := c.exchange("front", "fanout", nil), c.exchange("x", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
		c.must(c.ExchangeBind(x, "", front, false, nil))
		c.bind(front, "", now)
		c.bind(x, "", late)
		c.publish(front, "", persistent("delayed", amqp.Table{"x-delay": anHour}), persistent("negative", amqp.Table{"x-delay": -anHour}))
		c.publish("", now, persistent("malformed", amqp.Table{"x-delay": "soon"}), persistent("past", amqp.Table{"x-opt-delivery-time": int8(1)}))
		c.holds(now, "delayed", "negative", "malformed", "past")
		c.holds(late, "negative")
		if purged, err := c.QueuePurge(late, false); err != nil || purged != 1 {
			t.Errorf("purged %d delayed messages: %v", purged, err)
		}
	})
}

func TestTheTTLStartsWhenTheMessageIsDue(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		dead := c.queue("dead", nil)
		m := persistent("m", amqp.Table{"x-opt-delivery-delay": int16(400)})
		m.Expiration = "200"
		q, start := c.queue("q", deadLettersTo(dead)), time.Now()
		c.publish("", q, m)
		c.take(dead)
		notBefore(t, start, 600*time.Millisecond)
	})
}

func TestAMalformedDelayIsRefusedByName(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, x := c.queue("q", nil), c.exchange("x", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
		c.bind(x, "", q)
		for name, values := range map[string][]any{
			"x-delay":              {"5s", true, int64(math.MaxInt64)},
			"x-opt-delivery-delay": {int8(-1), math.NaN()},
			"x-opt-delivery-time":  {"tomorrow", time.Now().UnixMicro()},
		} {
			for _, value := range values {
				publisher := c.another()
				closed := publisher.NotifyClose(make(chan *amqp.Error, 1))
				c.must(publisher.Publish(x, "", false, false, persistent("m", amqp.Table{name: value})))
				select {
				case err := <-closed:
					refusedWith(t, err, "invalid header '"+name+"'")
				case <-time.After(patience):
					t.Fatalf("%s: %v was accepted", name, value)
				}
			}
		}
		c.holds(q)
	})
}

func TestRetriesBackOffUntilTheDeliveryLimit(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		dead := c.queue("dead", nil)
		arguments := deadLettersTo(dead)
		arguments["x-delayed-retry-min"], arguments["x-delayed-retry-multiplier"], arguments["x-delivery-limit"] = 100, 3, 2
		q := c.queue("q", arguments)
		c.publish("", q, persistent("m", nil))
		d := c.take(q)
		for _, pause := range []time.Duration{100 * time.Millisecond, 300 * time.Millisecond} {
			start := time.Now()
			c.must(d.Nack(false, true))
			d = c.take(q)
			notBefore(t, start, pause)
		}
		c.must(d.Reject(true))
		if reason := c.take(dead).Headers["x-last-death-reason"]; reason != "delivery_limit" {
			t.Errorf("it died of %v", reason)
		}
	})
}

func TestTheRetryTypeTellsRejectFromNack(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		for kind, prompt := range map[string]string{"failed": "nacked", "returned": "rejected"} {
			q := c.queue(kind, amqp.Table{"x-delayed-retry-type": kind, "x-delayed-retry-min": anHour})
			c.publish("", q, persistent("rejected", nil), persistent("nacked", nil))
			rejected, nacked := c.take(q), c.take(q)
			c.must(rejected.Reject(true))
			c.must(nacked.Nack(false, true))
			c.holds(q, prompt)
		}
	})
}
