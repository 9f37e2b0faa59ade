package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitMQ has channel-wide prefetch on classic queues only, so these scenarios serve
// TestSharedPrefetch here and TestTrefoilSharedPrefetchOnQuorumQueues.
var sharedPrefetchScenarios = map[string]func(f *fixture){
	"raised and lifted while consuming": func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, numbered(6)...)
		ch := f.channel().sharedPrefetch(1)
		c := ch.consume(q)
		c.expect("0")
		ch.sharedPrefetch(3)
		c.expect("1", "2")
		c.expectNothing()
		ch.sharedPrefetch(0)
		c.expect("3", "4", "5")
	},
	"lowered while consuming": func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, numbered(6)...)
		ch := f.channel().sharedPrefetch(3)
		c := ch.consume(q)
		held := c.expect("0", "1", "2")
		ch.sharedPrefetch(1)
		f.must(held[1].Ack(true))
		c.expectNothing()
		f.must(held[2].Ack(false))
		c.expect("3")
		c.expectNothing()
		f.expectDepth(q, 2)
	},
	"lowered while idle": func(f *fixture) {
		q := f.queue(nil)
		ch := f.channel().sharedPrefetch(10)
		c := ch.consume(q)
		ch.sharedPrefetch(1)
		f.fill(q, numbered(4)...)
		c.expect("0")
		c.expectNothing()
		for _, d := range f.expectContents(q, "1", "2", "3") {
			f.equal("redelivered", d.Redelivered, false)
		}
	},
	"set after the consumer started": func(f *fixture) {
		q := f.queue(nil)
		ch := f.channel()
		c := ch.consume(q)
		f.fill(q, "before")
		c.expect("before")
		ch.sharedPrefetch(2)
		f.fill(q, "a", "b")
		c.expect("a")
		c.expectNothing()
		f.expectDepth(q, 1)
	},
	"idle queues do not hoard it": func(f *fixture) {
		ch := f.channel().sharedPrefetch(1)
		var queues []string
		var consumers []*consumer
		for range 4 {
			q := f.queue(nil)
			queues, consumers = append(queues, q), append(consumers, ch.consume(q))
		}
		for _, i := range []int{3, 0, 2, 2, 1} {
			f.fill(queues[i], "m")
			f.must(consumers[i].next().Ack(false))
		}
	},
	"a full channel leaves messages to others": func(f *fixture) {
		first, second := f.queue(nil), f.queue(nil)
		ch := f.channel().sharedPrefetch(1)
		busy, waiting := ch.consume(first), ch.consume(second)
		f.fill(first, "held")
		busy.expect("held")
		f.fill(second, "a", "b")
		waiting.expectNothing()
		f.expectDepth(second, 2)
		for _, d := range f.channel().consume(second).expect("a", "b") {
			f.equal("redelivered", d.Redelivered, false)
		}
	},
	"busy queues all drain in order within it": func(f *fixture) {
		const queues, each, limit = 3, 30, 4
		ch := f.channel().sharedPrefetch(limit)
		merged := make(chan amqp.Delivery, queues*each)
		for range queues {
			q := f.queue(nil)
			f.fill(q, numbered(each)...)
			c := ch.consume(q)
			go func() {
				for d := range c.deliveries {
					merged <- d
				}
			}()
		}
		got := map[string][]string{}
		for acked := 0; acked < queues*each; {
			batch := min(limit, queues*each-acked)
			for range batch {
				d := await(f, "a delivery", merged)
				f.equal("delivery is within the limit", int(d.DeliveryTag) <= acked+limit, true)
				got[d.RoutingKey] = append(got[d.RoutingKey], string(d.Body))
			}
			acked += batch
			f.must(ch.Ack(uint64(acked), true))
		}
		for _, bodies := range got {
			f.equal("bodies of one queue", bodies, numbered(each))
		}
	},
	"combined with a limit per consumer": func(f *fixture) {
		first, second := f.queue(nil), f.queue(nil)
		f.fill(first, "a", "b", "c")
		f.fill(second, "d", "e", "f")
		ch := f.channel().prefetch(2).sharedPrefetch(3)
		a := ch.consume(first)
		a.expect("a", "b")
		b := ch.consume(second)
		held := b.expect("d")[0]
		b.expectNothing()
		f.must(held.Ack(false))
		b.expect("e")
		a.expectNothing()
	},
	"a later prefetch for consumers lifts it": func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b", "c")
		ch := f.channel().sharedPrefetch(1)
		c := ch.consume(q)
		c.expect("a")
		ch.prefetch(1)
		c.expect("b", "c")
	},
	"a cancelled consumer's deliveries still count": func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b")
		ch := f.channel().sharedPrefetch(1)
		old := ch.consume(q)
		held := old.expect("a")[0]
		old.cancel()
		c := ch.consume(q)
		c.expectNothing()
		f.must(held.Reject(false))
		c.expect("b")
	},
	"gets and auto-ack deliveries do not count": func(f *fixture) {
		q, free := f.queue(nil), f.queue(nil)
		f.fill(q, "got", "consumed", "got too")
		f.fill(free, numbered(5)...)
		ch := f.channel().sharedPrefetch(1)
		ch.consumeWith(free, true, nil).expect(numbered(5)...)
		ch.get(q, "got")
		ch.consume(q).expect("consumed")
		ch.get(q, "got too")
	},
	"requeue and recover free it": func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "m")
		c := f.channel().sharedPrefetch(1).consume(q)
		f.must(c.expect("m")[0].Reject(true))
		c.expect("m")
		f.must(c.ch.redeliver(true))
		c.expect("m")
	},
}

func TestSharedPrefetch(t *testing.T) {
	t.Parallel()
	for name, scenario := range sharedPrefetchScenarios {
		subcase(t, name, scenario)
	}
}

func TestPrefetchChangeSparesRunningConsumers(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, numbered(6)...)
		ch := f.channel().prefetch(1)
		old := ch.consume(q)
		old.expect("0")
		ch.prefetch(3)
		old.expectNothing()
		ch.consume(q).expect("1", "2", "3")
		f.expectDepth(q, 2)
	})
}

func TestNoPrefetchDeliversThousands(t *testing.T) {
	f := setup(t)
	q, bodies := f.queue(nil), numbered(6000)
	f.fill(q, bodies...)
	f.channel().consume(q).expect(bodies...)
}

func TestLargePrefetchIsExact(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, bodies := f.queue(nil), numbered(1600)
		f.fill(q, bodies...)
		c := f.channel().prefetch(1500).consume(q)
		c.expect(bodies[:1500]...)
		c.expectNothing()
		f.expectDepth(q, 100)
	})
}

func TestAckOfAGetFreesNoPrefetch(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b", "c")
		c := f.channel().prefetch(1).consume(q)
		c.expect("a")
		f.must(c.ch.get(q, "b").Ack(false))
		c.expectNothing()
	})
}
