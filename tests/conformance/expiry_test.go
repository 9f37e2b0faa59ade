package conformance

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTTLBeyond32Bits(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		const ttl = int64(1)<<32 + 1 // 1 ms, if cut to 32 bits
		byQueue, byMessage := f.queue(amqp.Table{"x-message-ttl": ttl, "x-expires": ttl}), f.queue(nil)
		f.fill(byQueue, "m")
		f.publish("", byMessage, expiring("m", strconv.FormatInt(ttl, 10)))
		time.Sleep(quietPeriod)
		f.expectContents(byQueue, "m")
		f.expectContents(byMessage, "m")
	})
}

func TestExpirationOutOfRangeIsRefused(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	for _, expiration := range []string{"315360000001", "18446744073709551617", " 5", "5 "} {
		f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return ch.send("", q, expiring("m", expiration)) })
	}
	f.publish("", q, expiring("ten years", "315360000000"))
	f.expectContents(q, "ten years")
}

func TestZeroTTLDeliversOnlyToAWaitingConsumer(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-message-ttl": 0})
		f.fill(q, "nobody there")
		f.expectContents(dead, "nobody there")
		c := f.channel().prefetch(1).consume(q)
		f.fill(q, "taken", "no room")
		c.expect("taken")
		f.expectContents(dead, "no room")
	})
}

func TestHeldMessageExpiresOnlyOnceRequeued(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-message-ttl": 300})
		c := f.channel().consume(q)
		f.fill(q, "m")
		held := c.expect("m")[0]
		f.consistently("dead letters", 600*time.Millisecond, 0, func() any { return f.depth(dead) })
		f.must(held.Reject(true)) // its deadline stands, so the consumer does not get it again
		f.equal("reason", f.deaths(f.expectContents(dead, "m")[0])[0]["reason"], "expired")
		c.expectNothing()
	})
}

func TestExpiredMessageBehindALiveOneIsNotDelivered(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(nil)
		f.fill(q, "a")
		f.publish("", q, expiring("stale", "1"))
		f.fill(q, "b")
		time.Sleep(quietPeriod)
		f.channel().consume(q).expect("a", "b")
	})
}

func TestCopiesExpireSeparately(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		x, short := f.exchange("fanout", nil), f.queue(amqp.Table{"x-message-ttl": 10})
		long := f.boundQueue(x, "")
		f.bind(short, x, "", nil)
		f.publishKeys(x, "m")
		f.expectEmpty(short)
		f.expectContents(long, "m")
	})
}

func TestExpiredMessagesDeadLetterInOrder(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-message-ttl": 100})
		bodies := numbered(700)
		f.fill(q, bodies...)
		f.channel().consume(dead).expect(bodies...)
	})
}
