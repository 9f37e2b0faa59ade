package conformance

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTagZeroWithMultipleMeansAll(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a", "b")
		ch := f.channel()
		f.must(ch.Ack(0, true)) // even when nothing is outstanding
		ch.get(q, "a")
		ch.get(q, "b")
		f.must(ch.Nack(0, true, true))
		f.expectDepth(q, 2)
		ch.get(q, "a")
		ch.get(q, "b")
		f.must(ch.Ack(0, true))
		f.must(ch.Close())
		f.expectEmpty(q)
	})
}

func TestMultipleSpansQueuesAndGaps(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		first, second := f.queue(nil), f.queue(nil)
		f.fill(first, "a", "c")
		f.fill(second, "b", "d", "e")
		ch := f.channel()
		ch.get(first, "a")
		gap := ch.get(second, "b")
		ch.get(first, "c")
		held := ch.consume(second).expect("d", "e")
		f.must(gap.Ack(false))
		f.must(held[0].Ack(true))
		f.must(ch.Close())
		f.expectContents(second, "e")
		f.expectEmpty(first)
	})
}

func TestMultipleNeedsAnOutstandingTag(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "m")
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return ch.Ack(ch.get(q, "m").DeliveryTag+1, true) })
	f.expectContents(q, "m")
}

func TestAutoAckedDeliveryCannotBeAcked(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "m")
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return ch.consumeWith(q, true, nil).next().Ack(false) })
	f.expectEmpty(q)
}

func TestRequeuedMessagesReturnToTheirPlaces(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, numbered(5)...)
	ch := f.channel()
	var held []amqp.Delivery
	for _, body := range numbered(4) {
		held = append(held, ch.get(q, body))
	}
	for _, i := range []int{2, 0, 3, 1} {
		f.must(held[i].Reject(true))
	}
	f.expectContents(q, numbered(5)...)
}

func TestAckJustBeforeCloseCounts(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, bodies := f.queue(nil), numbered(10)
		f.fill(q, append(bodies, "last")...)
		for _, body := range bodies {
			conn := f.connect()
			f.must(conn.channel().get(q, body).Ack(false))
			f.must(conn.Close())
		}
		f.expectContents(q, "last")
	})
}

func TestRecoverAsync(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	f.fill(q, "m")
	r := f.raw()
	r.send(1, basicGet, uint16(0), q, uint8(0))
	r.expect(1, basicGetOk)
	r.readContent(1)
	r.send(1, basicRecoverAsync, uint8(1))
	r.expectOpen(1) // it has no answer
	f.expectContents(q, "m")
}

func TestCancelInFullFlowLosesAndRepeatsNothing(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, bodies := f.queue(nil), numbered(600)
		f.fill(q, bodies...)
		ch := f.channel().prefetch(20)
		var got []string
		for range 15 {
			c := ch.consume(q)
			first := c.next()
			f.must(first.Ack(false))
			c.cancel()
			got = append(got, string(first.Body))
			for _, d := range c.rest() {
				got = append(got, string(d.Body))
				f.must(d.Ack(false))
			}
		}
		f.must(ch.Close())
		f.expectDepth(q, len(bodies)-len(got))
		f.expectSameSet("bodies", append(got, bodiesOf(f.channel().consume(q).take(len(bodies)-len(got)))...), bodies)
	})
}

func TestCancelOkIsTheLastOfAnAutoAckConsumer(t *testing.T) {
	f := setup(t)
	q, bodies := f.queue(nil), numbered(3000)
	f.fill(q, bodies...)
	r := f.raw()
	var got []string
	for range 5 {
		r.consume(1, q, "tag")
		r.send(1, basicCancel, "tag", uint8(0))
		for (&decoder{f, r.next().payload}).method() == basicDeliver {
			got = append(got, r.readContent(1).body)
		}
		r.expectOpen(1)
	}
	f.equal("bodies", slices.Concat(got, bodiesOf(f.channel().consume(q).take(len(bodies)-len(got)))), bodies)
}

func TestCancelOfAnUnknownTagSucceeds(t *testing.T) {
	r := setup(t).raw()
	r.send(1, basicCancel, "never used", uint8(0))
	r.f.equal("tag", r.expect(1, basicCancelOk).shortstr(), "never used")
}

func TestCancelRacingADeleteLeavesTheChannelOpen(t *testing.T) {
	f := setup(t)
	ch := f.connect().channel()
	for range 10 {
		q := f.queue(nil)
		c := ch.consume(q)
		f.must(errOf(f.admin.QueueDelete(q, false, false, true)))
		c.cancel()
	}
	ch.expectOpen()
}

func TestCloseInFullFlowKeepsTheOrder(t *testing.T) {
	f := setup(t)
	q, bodies := f.queue(nil), numbered(500)
	f.fill(q, bodies...)
	for range 5 {
		c := f.channel().consume(q)
		c.expect("0")
		f.must(c.ch.Close())
		f.expectDepth(q, len(bodies))
	}
	f.channel().consume(q).expect(bodies...)
}
