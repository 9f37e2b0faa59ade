package conformance

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// These cases give nodes flags, restart them or kill them, so each has a cluster of its own.

// restart stops a node cleanly and starts it with extra flags.
func (f *fixture) restart(node *testbed.Node, flags ...string) {
	f.Helper()
	f.must(node.Stop())
	cmd := node.Command()
	cmd.Args = append(cmd.Args, flags...)
	f.must(node.StartCommand(cmd))
	f.must(node.AwaitReady())
}

// blockedPublisher publishes to queue, on a new connection, until the broker blocks it.
func (f *fixture) blockedPublisher(queue, reason string) (*channel, <-chan amqp.Blocking) {
	f.Helper()
	ch := f.connect().channel().confirming()
	notices := ch.conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	f.eventually("blocked", true, func() any {
		f.must(ch.send("", queue, text("probe")))
		return len(notices) > 0
	})
	f.equal("notice", <-notices, amqp.Blocking{Active: true, Reason: reason})
	return ch, notices
}

func TestTrefoilWatermarks(t *testing.T) {
	t.Parallel()
	for reason, flag := range map[string]string{
		"low on memory": "--memory-limit=1MiB",
		"low on disk":   "--disk-free-limit=1000000GiB",
	} {
		t.Run(reason, func(t *testing.T) {
			f, cluster := ownCluster(t)
			backlog, probes, held := f.queue(amqp.Table{"x-queue-type": "quorum"}), f.queue(nil), f.queue(nil)
			f.fill(backlog, numbered(50)...)
			last := cluster.Node(len(f.nodes) - 1) // an alarm on any node blocks them all
			f.restart(last, flag)
			f.reconnect()

			leaving, _ := f.blockedPublisher(probes, reason)
			f.must(leaving.conn.CloseDeadline(time.Now().Add(waitLimit)))

			// A client that has written more than the node will read ahead can still hang up.
			stuck, orphan := f.raw(), f.queue(nil)
			stuck.consume(1, orphan, "tag")
			const chunks = 2000 // of 100 KiB
			message := messageFrames(1, probes, strings.Repeat("x", 100<<10), int(defaultTuning.frameMax))
			f.equal("the node stopped reading", stuck.flood(message, chunks) < chunks, true)
			f.must(stuck.socket.Close())
			f.expectConsumers(orphan, 0)

			staying, notices := f.blockedPublisher(probes, reason)
			confirm, err := staying.PublishWithDeferredConfirm("", held, false, false, text("held back"))
			f.must(err)
			c := f.channel().prefetch(5).consume(backlog)
			for _, body := range numbered(50) {
				f.must(c.expect(body)[0].Ack(false))
			}
			f.consistently("messages let through", quietPeriod, 0, func() any { return f.depth(held) })

			if len(f.nodes) > 1 { // a single node would take the publisher's connection with it
				f.restart(last)
				f.equal("notice", await(f, "connection.unblocked", notices), amqp.Blocking{})
				f.equal("acked", staying.acked(confirm), true)
				f.expectContents(held, "held back")
			}
		})
	}
}

// What a stalled cluster cannot take stays in the client's socket, not in the node's memory.
func TestTrefoilStalledClusterSlowsItsClients(t *testing.T) {
	if shared.size == 1 {
		t.Skip("needs three nodes")
	}
	f, cluster := ownCluster(t)
	q, consuming, declaring := f.queue(nil), f.raw(), f.raw()
	for _, tag := range numbered(65) {
		consuming.consume(1, q, tag)
	}
	cluster.Node(1).Freeze()
	cluster.Node(2).Freeze()
	defer cluster.KillAll() // or closing would wait for the cluster
	// A signal takes a while to stop every thread.
	f.eventually("ready", false, func() any { return cluster.Node(0).Ready() })

	qos := func(n uint16) []byte { return methodFrame(1, basicQos, uint32(0), n, uint8(1)) }
	consuming.write(qos(1), qos(0))
	consuming.expect(1, basicQosOk)
	_, err := consuming.readFrame(time.Now().Add(quietPeriod))
	f.equal("the second change of prefetch waits", errors.Is(err, os.ErrDeadlineExceeded), true)

	large, channel := table(entry("a", 'S', longstr(strings.Repeat("x", 30000)))), uint16(2)
	for ; channel <= 2047; channel++ {
		declare := methodFrame(channel, queueDeclare, uint16(0), q, uint8(1<<1), large)
		if declaring.flood(append(methodFrame(channel, channelOpen, ""), declare...), 1) == 0 {
			break
		}
	}
	f.equal("the node stopped reading", channel <= 2047, true)
}

func TestTrefoilFlagsSetMessageSizeAndConsumerTimeout(t *testing.T) {
	f, _ := ownCluster(t, "--max-message-size=1KiB", "--consumer-timeout=1s")
	q, patient := f.queue(nil), f.queue(amqp.Table{"x-consumer-timeout": 600000})
	f.fill(q, strings.Repeat("x", 1024))
	f.equal("reply text", f.refusal(func(ch *channel) error { return ch.send("", q, text(strings.Repeat("x", 1025))) }),
		"PRECONDITION_FAILED - message size 1025 is larger than configured max size 1024")

	f.fill(patient, "m")
	ch := f.channel()
	cancels := ch.cancels()
	ch.consume(patient).next()
	hasty := ch.consume(q)
	f.equal("cancelled tag", await(f, "basic.cancel", cancels), hasty.tag)
	f.expectDepth(q, 1)
	f.expectConsumers(patient, 1)
}

func TestTrefoilWhatOutlastsARestartOfEveryNode(t *testing.T) {
	f, cluster := ownCluster(t)
	x, fleetingExchange, fleetingQueue := f.exchange("fanout", nil), f.exchangeName(), f.queueName()
	f.must(f.admin.ExchangeDeclare(fleetingExchange, "fanout", false, false, false, false, nil))
	f.must(errOf(f.admin.QueueDeclare(fleetingQueue, false, false, false, false, nil)))
	classic, quorum := f.boundQueue(x, ""), f.queue(amqp.Table{"x-queue-type": "quorum"})
	f.bind(quorum, x, "", nil)
	var persistent []string
	for i, body := range numbered(20) {
		f.publish(x, "", amqp.Publishing{DeliveryMode: uint8(1 + i%2), Body: []byte(body)})
		if i%2 == 1 {
			persistent = append(persistent, body)
		}
	}
	f.channel().get(quorum, "0")
	cluster.KillAll()
	f.must(cluster.StartAll())
	f.reconnect()

	f.expectContents(classic, persistent...)
	f.equal("redelivered", f.expectContents(quorum, numbered(20)...)[0].Redelivered, true)
	f.equal("a non-durable object exists", f.exchangeExists(fleetingExchange) || f.queueExists(fleetingQueue), false)
	f.equal("routed", f.routable(x, ""), true)
}

// Each feature puts a queue into some state, and returns a check of that state.
var statefulFeatures = map[string]func(f *fixture) (check func()){
	"priority and place": func(f *fixture) func() {
		q := f.queue(amqp.Table{"x-max-priority": 5})
		f.fill(q, "low")
		f.publish("", q, withPriority("high", 5))
		held := f.channel().get(q, "high")
		return func() {
			f.must(held.Reject(true))
			f.expectContents(q, "high", "low")
		}
	},
	"delivery count and length limit": func(f *fixture) func() {
		q, dead := f.deadLettering(amqp.Table{"x-delivery-limit": 1, "x-max-length": 1, "x-overflow": "reject-publish"})
		f.fill(q, "poison")
		ch := f.channel()
		f.must(ch.get(q, "poison").Reject(true))
		return func() {
			f.equal("acked", f.admin.publishConfirmed("", q, false, text("one too many")), false)
			f.must(ch.get(q, "poison").Reject(true))
			f.expectContents(dead, "poison")
		}
	},
	"expiry": func(f *fixture) func() {
		q, dead := f.deadLettering(amqp.Table{"x-message-ttl": 1500})
		f.fill(q, "m")
		letters := f.channel().consume(dead)
		return func() { letters.expect("m") }
	},
	"active consumer and its prefetch": func(f *fixture) func() {
		q := f.autoDeleteQueue(amqp.Table{"x-single-active-consumer": true})
		active, waiting := f.channel().sharedPrefetch(1).consume(q), f.channel().consume(q)
		f.fill(q, "a", "b", "c")
		held := active.next()
		return func() {
			f.equal("ready messages", f.depth(q), 2)
			f.must(held.Ack(false))
			f.equal("redelivered", active.expect("b")[0].Redelivered, false)
			active.cancel()
			waiting.expect("c")
			waiting.cancel()
			f.expectQueueGone(q)
		}
	},
	"open transaction": func(f *fixture) func() {
		q, ch := f.queue(nil), f.channel().transactional()
		f.fill(q, "acked")
		f.must(ch.get(q, "acked").Ack(false))
		f.must(ch.send("", q, text("published")))
		return func() {
			f.must(ch.TxCommit())
			f.must(ch.Close())
			f.expectContents(q, "published")
		}
	},
}

func TestTrefoilFeaturesKeepTheirStateWhenANodeDies(t *testing.T) {
	if shared.size == 1 {
		t.Skip("needs three nodes")
	}
	f, cluster := ownCluster(t)
	var checks []func()
	for _, feature := range statefulFeatures {
		for range 4 { // leaders are spread, so the node that dies leads some of these
			checks = append(checks, feature(f))
		}
	}
	doomed := f.elsewhere().channel()
	exclusive, err := doomed.QueueDeclare("", false, false, true, false, nil)
	f.must(err)
	autoDelete, inherited := f.autoDeleteQueue(nil), f.queue(nil)
	doomed.consume(autoDelete)
	f.must(doomed.tryConsume(inherited, true, nil))
	f.fill(inherited, "m")
	f.expectDepth(inherited, 0)

	cluster.Node(1).Kill()
	for _, check := range checks {
		check()
	}
	f.expectQueueGone(exclusive.Name)
	f.expectQueueGone(autoDelete)
	f.expectConsumers(inherited, 0)
	f.equal("redelivered", f.channel().consume(inherited).expect("m")[0].Redelivered, true)
}
