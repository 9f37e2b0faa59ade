package conformance

import (
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Every feature works on every queue type, and limits and deadlines are exact.

func TestTrefoilQuorumQueuesHaveClassicFeatures(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]func(f *fixture){
		"non-durable": func(f *fixture) {
			q := f.queueName()
			f.must(errOf(f.admin.QueueDeclare(q, false, false, false, false, f.typed(nil))))
			f.fill(q, "m")
			f.expectContents(q, "m")
		},
		"exclusive and server-named": func(f *fixture) {
			owner := f.connect()
			q, err := owner.channel().QueueDeclare("", false, false, true, false, f.typed(nil))
			f.must(err)
			f.fill(q.Name, "m")
			owner.channel().get(q.Name, "m")
			f.must(owner.Close())
			f.expectQueueGone(q.Name)
		},
		"auto-delete": func(f *fixture) {
			q := f.autoDeleteQueue(nil)
			f.channel().consume(q).cancel()
			f.expectQueueGone(q)
		},
		"if-empty and if-unused": func(f *fixture) {
			q := f.queue(nil)
			f.fill(q, "m")
			f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return errOf(ch.QueueDelete(q, false, true, false)) })
			f.must(errOf(f.admin.QueueDelete(q, true, false, false)))
		},
		"exclusive consumer": func(f *fixture) {
			q := f.queue(nil)
			f.must(f.elsewhere().channel().tryConsume(q, true, nil))
			f.closesChannel(amqp.AccessRefused, func(ch *channel) error { return ch.tryConsume(q, false, nil) })
		},
		"x-max-priority": func(f *fixture) {
			q := f.queue(amqp.Table{"x-max-priority": 255})
			f.publish("", q, withPriority("100", 100))
			f.publish("", q, withPriority("200", 200))
			f.expectContents(q, "200", "100")
		},
		"x-queue-mode":         func(f *fixture) { f.queue(amqp.Table{"x-queue-mode": "lazy"}) },
		"exact reject-publish": (*fixture).expectExactRejections,
		"reject-publish-dlx": func(f *fixture) {
			q, dead := f.deadLettering(amqp.Table{"x-max-length-bytes": 4, "x-overflow": "reject-publish-dlx"})
			f.fill(q, "kept")
			f.equal("acked", f.admin.publishConfirmed("", q, false, text("!")), false)
			f.expectContents(dead, "!")
			f.expectContents(q, "kept")
		},
		"requeue to its place": func(f *fixture) { f.expectRequeueKeepsPriorityAndPlace(f.queue(nil)) },
	} {
		trefoilCase(t, name, func(f *fixture) {
			f.queueType = "quorum"
			scenario(f)
		})
	}
}

func TestTrefoilSharedPrefetchOnQuorumQueues(t *testing.T) {
	t.Parallel()
	for name, scenario := range sharedPrefetchScenarios {
		trefoilCase(t, name, func(f *fixture) {
			f.queueType = "quorum"
			scenario(f)
		})
	}
}

func TestTrefoilQuorumQueuesHave32StrictPriorities(t *testing.T) {
	f := trefoil(t)
	q := f.queue(amqp.Table{"x-queue-type": "quorum"})
	f.fill(q, "none")
	for i, body := range numbered(32)[1:] {
		f.publish("", q, withPriority(body, uint8(i+1)))
	}
	f.publish("", q, withPriority("200", 200))
	want := numbered(32)[1:]
	slices.Reverse(want)
	want = slices.Insert(want, 1, "200")                        // capped to 31
	want = slices.Insert(want, slices.Index(want, "4"), "none") // a message without a priority has 4
	f.expectContents(q, want...)
}

func TestTrefoilClassicQueueTakesADeliveryLimit(t *testing.T) {
	f := trefoil(t)
	q, dead := f.deadLettering(amqp.Table{"x-delivery-limit": 1})
	f.fill(q, "poison")
	c := f.channel().consume(q)
	f.must(c.next().Reject(true))
	again := c.next()
	f.equal("x-delivery-count", again.Headers["x-delivery-count"], int64(1))
	f.must(again.Reject(true))
	f.equal("reason", f.deaths(f.expectContents(dead, "poison")[0])[0]["reason"], "delivery_limit")
}

func TestTrefoilChecksArgumentsThatRabbitMQIgnores(t *testing.T) {
	f := trefoil(t)
	for _, name := range []string{"x-delivery-limit", "x-consumer-timeout"} {
		got := f.refusal(func(ch *channel) error { return ch.declare(f.queueName(), amqp.Table{name: "3"}) })
		f.expectPrefix("reply text", got, "PRECONDITION_FAILED - invalid arg '"+name+"'")
	}
}

func TestTrefoilMessageExpiresWhereverItStands(t *testing.T) {
	eachTrefoilQueueType(t, func(f *fixture) {
		q, dead := f.deadLettering(amqp.Table{"x-max-priority": 2})
		letters := f.channel().consume(dead)
		f.publish("", q, withPriority("urgent", 2))
		f.publish("", q, expiring("slow", "600000"))
		f.publish("", q, expiring("second", "2000"))
		f.publish("", q, expiring("first", "1"))
		f.fill(q, "last")
		letters.expect("first", "second") // with nothing touching the queue meanwhile
		f.expectContents(q, "urgent", "slow", "last")
	})
}

func TestTrefoilIdleQueuesKeepTheirDeadlines(t *testing.T) {
	f := trefoil(t)
	const afterItSleeps = 8000 // milliseconds
	q, dead := f.deadLettering(amqp.Table{"x-message-ttl": afterItSleeps})
	unused := f.queue(amqp.Table{"x-expires": afterItSleeps})
	letters := f.channel().consume(dead)
	f.fill(q, "m")
	letters.expect("m")
	x := f.exchange("fanout", nil)
	f.eventually("unused queue exists", false, func() any { // binding does not reach the queue's group
		return f.admin.conn.succeeds(func(ch *channel) error { return ch.QueueBind(unused, "", x, false, nil) })
	})
}

func TestTrefoilLimitIsExactForManyPublishers(t *testing.T) {
	eachTrefoilQueueType(t, func(f *fixture) {
		const limit = 100
		q := f.queue(amqp.Table{"x-max-length": limit, "x-overflow": "reject-publish"})
		var channels []*channel
		for i := range 3 {
			channels = append(channels, f.connectTo(f.nodes[i%len(f.nodes)]).channel().confirming())
		}
		confirms := map[string]*amqp.DeferredConfirmation{}
		for i, body := range numbered(3 * limit) {
			confirm, err := channels[i%3].PublishWithDeferredConfirm("", q, false, false, text(body))
			f.must(err)
			confirms[body] = confirm
		}
		var accepted []string
		for body, confirm := range confirms {
			if f.admin.acked(confirm) {
				accepted = append(accepted, body)
			}
		}
		f.equal("ready messages", f.depth(q), limit)
		f.expectSameSet("contents", bodiesOf(f.channel().consume(q).take(limit)), accepted)
	})
}

func TestTrefoilDeadLettersWaitForAFullDestination(t *testing.T) {
	eachTrefoilQueueType(t, func(f *fixture) {
		dlx := f.exchange("fanout", nil)
		full, roomy := f.queue(amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"}), f.boundQueue(dlx, "")
		f.bind(full, dlx, "", nil)
		q, bodies := f.queue(amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": dlx}), numbered(6)
		f.fill(q, bodies...)
		f.expectDepth(full, 2)
		time.Sleep(quietPeriod)
		f.expectSameSet("dead letters", bodiesOf(f.channel().consume(full).take(len(bodies))), bodies)
		f.expectSameSet("copies where there was room", bodiesOf(f.drain(roomy)), bodies) // and no repeats
	})
}

func TestTrefoilConsumerTimeoutClosesTheChannelOfAClientThatCannotBeTold(t *testing.T) {
	f := trefoil(t)
	q, r := f.queue(amqp.Table{"x-consumer-timeout": 500}), f.raw()
	f.fill(q, "m")
	r.send(1, basicConsume, uint16(0), q, "tag", uint8(0), table(nil))
	r.expect(1, basicConsumeOk)
	r.delivery(1)
	r.expectChannelClose(1, amqp.PreconditionFailed)
	r.send(1, channelCloseOk)
	f.expectContents(q, "m")
}

func TestTrefoilRoutesAtOnceOnEveryNode(t *testing.T) {
	f := trefoil(t)
	x, q := f.exchange("direct", nil), f.queue(nil)
	publisher, keys := f.elsewhere().channel().confirming(), numbered(30)
	for _, key := range keys {
		f.bind(q, x, key, nil)
		publisher.publishConfirmed(x, key, false, text(key))
		f.must(f.admin.QueueUnbind(q, key, x, nil))
		publisher.publishConfirmed(x, key, false, text("after the unbind"))
	}
	f.expectContents(q, keys...)
}

func TestTrefoilTopicPatternFullOfHashes(t *testing.T) {
	f := trefoil(t)
	x := f.exchange("topic", nil)
	q := f.boundQueue(x, strings.Repeat("#.", 126)+"z", strings.Repeat("#.a.", 63)+"z")
	start := strings.Repeat("a.", 127)
	f.publishKeys(x, start+"y", start+"z")
	f.expectContents(q, start+"z")
}

func TestTrefoilRecoverIsNoFailureToARetryingQueue(t *testing.T) {
	f := trefoil(t)
	q, ch := f.queue(amqp.Table{"x-delayed-retry-type": "failed", "x-delayed-retry-min": 600000}), f.channel()
	f.fill(q, "m")
	ch.get(q, "m")
	f.must(ch.redeliver(true))
	f.must(ch.get(q, "m").Reject(true))
	f.equal("ready messages", f.depth(q), 0)
}
