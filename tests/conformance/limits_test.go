package conformance

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestTTLIsTheLowerOfQueueAndMessage(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		short, long := f.queue(amqp.Table{"x-message-ttl": 100}), f.queue(amqp.Table{"x-message-ttl": 600000})
		f.fill(short, "queue ttl alone")
		f.publish("", short, amqp.Publishing{Expiration: "600000"})
		f.publish("", long, amqp.Publishing{Expiration: "100"})
		f.fill(long, "kept")
		f.expectEmpty(short)
		f.expectContents(long, "kept")
	})
}

func TestExpirationMustBeANonNegativeInteger(t *testing.T) {
	f := setup(t)
	q := f.queue(nil)
	for _, expiration := range []string{"soon", "-1", "1.5"} {
		f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
			return ch.send("", q, amqp.Publishing{Expiration: expiration})
		})
	}
	f.expectEmpty(q)
}

func TestQueueExpiresOnceUnused(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		x := f.exchange("fanout", nil)
		q := f.queue(amqp.Table{"x-expires": 2000})
		c := f.channel().consume(q)
		f.bind(q, x, "", nil)
		// A passive declare counts as use, so watch the queue through mandatory publishes instead.
		returns := f.admin.returns()
		routable := func() any {
			f.admin.publishConfirmed(x, "", true, text("probe"))
			return len(returns) == 0
		}
		f.consistently("queue with a consumer exists", 2500*time.Millisecond, true, routable)
		f.must(c.ch.Close())
		f.eventually("unused queue exists", false, routable)
		f.expectQueueGone(q)
	})
}

func TestMaxLengthDropsTheOldest(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-max-length": 3})
		f.fill(q, numbered(6)...)
		f.expectContents(q, "3", "4", "5")
	})
}

func TestMaxLengthBytesCountsBodies(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-max-length-bytes": 10})
		f.fill(q, "aaaa", "bbbb", "cccc", "dd")
		f.expectContents(q, "bbbb", "cccc", "dd")
	})
}

func TestOverflowRejectPublish(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
		ch := f.channel().confirming()
		var accepted []string
		for _, body := range numbered(10) {
			if !ch.publishConfirmed("", q, false, text(body)) {
				break
			}
			accepted = append(accepted, body)
		}
		// A quorum queue may overshoot its limit a little before it starts to nack.
		most := map[string]int{"classic": 2, "quorum": 9}[f.queueType]
		if len(accepted) < 2 || len(accepted) > most {
			f.Fatalf("a queue limited to 2 messages accepted %d", len(accepted))
		}
		f.expectContents(q, accepted...)
		f.eventually("accepted once drained", true, func() any { return ch.publishConfirmed("", q, false, text("m")) })
	})
}

func TestOverflowRejectPublishDLX(t *testing.T) {
	f := setup(t)
	q, dead := f.deadLettering(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
	f.fill(q, "kept")
	f.equal("acked", f.admin.publishConfirmed("", q, false, text("refused")), false)
	f.equal("reason", f.deaths(f.expectContents(dead, "refused")[0])[0]["reason"], "maxlen")
	f.expectContents(q, "kept")
}

func TestPrioritiesAreCappedAndStable(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-max-priority": 5})
	for _, m := range []struct {
		body     string
		priority uint8
	}{{"none", 0}, {"3 first", 3}, {"5", 5}, {"200", 200}, {"3 second", 3}, {"1", 1}} {
		f.publish("", q, amqp.Publishing{Priority: m.priority, Body: []byte(m.body)})
	}
	got := f.expectContents(q, "5", "200", "3 first", "3 second", "1", "none")
	f.equal("priority property", got[1].Priority, uint8(200))
}

func TestLimitsCountOnlyReadyMessages(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"x-max-length", "x-max-length-bytes"} {
		subcase(t, limit, func(f *fixture) {
			q := f.queue(amqp.Table{limit: 2, "x-overflow": "reject-publish"})
			f.fill(q, "a")
			held := f.channel().get(q, "a")
			f.fill(q, "b", "c")
			f.equal("acked", f.admin.publishConfirmed("", q, false, text("d")), false)
			f.must(held.Reject(true)) // a requeue is never refused
			f.expectContents(q, "a", "b", "c")
		})
	}
}

func TestRequeueIntoAFullQueueDropsTheHead(t *testing.T) {
	f := setup(t)
	q, dead := f.deadLettering(amqp.Table{"x-max-length": 2})
	f.fill(q, "a")
	held := f.channel().get(q, "a")
	f.fill(q, "b", "c")
	f.must(held.Reject(true))
	f.expectContents(dead, "a")
	f.expectContents(q, "b", "c")
}

func TestMaxLengthZeroDeliversOnlyToAWaitingConsumer(t *testing.T) {
	f := setup(t)
	q, dead := f.deadLettering(amqp.Table{"x-max-length": 0})
	f.fill(q, "nobody there")
	c := f.channel().prefetch(1).consume(q)
	f.fill(q, "taken", "no room")
	c.expect("taken")
	f.expectContents(dead, "nobody there", "no room")
}

func TestBodyLargerThanTheByteLimit(t *testing.T) {
	f := setup(t)
	dropping := f.queue(amqp.Table{"x-max-length-bytes": 4})
	f.fill(dropping, "ab", "too large")
	f.expectEmpty(dropping)

	rejecting := f.queue(amqp.Table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"})
	f.fill(rejecting, "ab")
	f.equal("acked", f.admin.publishConfirmed("", rejecting, false, text("cde")), false)
	f.fill(rejecting, "cd")
	f.expectContents(rejecting, "ab", "cd")
}

func TestBothLimitsApply(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-max-length": 3, "x-max-length-bytes": 6})
		f.fill(q, "a", "b", "c", "d")
		f.expectContents(q, "b", "c", "d")
		f.fill(q, "aaa", "bbb", "c")
		f.expectContents(q, "bbb", "c")
	})
}

func TestOneFullQueueNacksButTheOthersKeepTheirCopies(t *testing.T) {
	f := setup(t)
	x, full := f.exchange("fanout", nil), f.queue(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	roomy := f.boundQueue(x, "")
	f.bind(full, x, "", nil)
	returns := f.admin.returns()
	f.publishKeys(x, "a")
	f.equal("acked", f.admin.publishConfirmed(x, "", true, text("b")), false)
	f.expectContents(roomy, "a", "b")
	f.expectContents(full, "a")
	f.equal("returns", len(returns), 0)
}

// expectExactRejections publishes without pause, in turn to a queue that has room for five and to one without a limit.
func (f *fixture) expectExactRejections() {
	full, roomy := f.queue(amqp.Table{"x-max-length": 5, "x-overflow": "reject-publish"}), f.queue(nil)
	var confirms []*amqp.DeferredConfirmation
	for _, body := range numbered(50) {
		for _, q := range []string{full, roomy} {
			confirm, err := f.admin.PublishWithDeferredConfirm("", q, false, false, text(body))
			f.must(err)
			confirms = append(confirms, confirm)
		}
	}
	for i, confirm := range confirms {
		f.equal(fmt.Sprint("publish ", i, " acked"), f.admin.acked(confirm), i < 10 || i%2 == 1)
	}
	f.expectContents(full, numbered(5)...)
}

func TestAcksAndNacksInterleave(t *testing.T) { setup(t).expectExactRejections() }

func TestPriorityUpTo255(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-max-priority": 255})
	for _, priority := range []uint8{1, 128, 255, 0, 64, 254, 63} {
		f.publish("", q, withPriority(fmt.Sprint(priority), priority))
	}
	f.expectContents(q, "255", "254", "128", "64", "63", "1", "0")
}

// expectRequeueKeepsPriorityAndPlace needs a queue with at least ten priorities.
func (f *fixture) expectRequeueKeepsPriorityAndPlace(q string) {
	f.publish("", q, withPriority("middle 1", 5))
	f.publish("", q, withPriority("middle 2", 5))
	f.publish("", q, withPriority("low", 1))
	held := f.channel().get(q, "middle 1")
	f.publish("", q, withPriority("high", 9))
	f.must(held.Reject(true))
	f.expectContents(q, "high", "middle 1", "middle 2", "low")
}

func TestRequeueKeepsPriorityAndPlace(t *testing.T) {
	f := setup(t)
	f.expectRequeueKeepsPriorityAndPlace(f.queue(amqp.Table{"x-max-priority": 9}))
}

func TestFullPriorityQueueDropsItsHead(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-max-priority": 9, "x-max-length": 2})
	for _, priority := range []uint8{1, 9, 5} {
		f.publish("", q, withPriority(fmt.Sprint(priority), priority))
	}
	f.expectContents(q, "5", "1") // the head is the most urgent message, not the oldest
}
