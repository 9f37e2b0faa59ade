package conformance

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestInvalidQueueArgumentIsNamed(t *testing.T) {
	t.Parallel()
	for name, values := range map[string][]any{
		"x-message-ttl":            {-1, "1000", 1.5, true, int64(1) << 50},
		"x-expires":                {0, -1, "1000", int64(1) << 50},
		"x-max-length":             {-1, "5", 1.5},
		"x-max-length-bytes":       {-1, "5"},
		"x-max-priority":           {-1, 256, "5"},
		"x-overflow":               {"explode", 1},
		"x-single-active-consumer": {"true", 1},
		"x-queue-mode":             {"sleepy", 1},
	} {
		subcase(t, name, func(f *fixture) {
			for _, value := range values {
				q := f.queueName()
				got := f.refusal(func(ch *channel) error { return ch.declare(q, amqp.Table{name: value}) })
				f.expectPrefix(fmt.Sprintf("reply to %#v", value), got,
					"PRECONDITION_FAILED - invalid arg '"+name+"' for queue '"+q+"' in vhost '/'")
				f.equal("queue exists", f.queueExists(q), false)
			}
		})
	}
}

func TestInvalidArgumentsElsewhere(t *testing.T) {
	t.Parallel()
	quorum := func(name string, value any) func(*channel) error {
		return func(ch *channel) error {
			return ch.declare(ch.f.queueName(), amqp.Table{"x-queue-type": "quorum", name: value})
		}
	}
	for name, op := range map[string]func(*channel) error{
		"x-dead-letter-exchange":      quorum("x-dead-letter-exchange", 1),
		"x-dead-letter-strategy":      quorum("x-dead-letter-strategy", "sometimes"),
		"x-quorum-initial-group-size": quorum("x-quorum-initial-group-size", 0),
		"x-dead-letter-routing-key": func(ch *channel) error {
			return ch.declare(ch.f.queueName(), amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": 1})
		},
		"x-priority": func(ch *channel) error {
			return ch.tryConsume(ch.f.queue(nil), false, amqp.Table{"x-priority": "high"})
		},
		"alternate-exchange": func(ch *channel) error {
			return ch.ExchangeDeclare(ch.f.exchangeName(), "direct", true, false, false, false, amqp.Table{"alternate-exchange": 1})
		},
		"x-match": func(ch *channel) error {
			return ch.QueueBind(ch.f.queue(nil), "", ch.f.exchange("headers", nil), false, amqp.Table{"x-match": "most"})
		},
	} {
		subcase(t, name, func(f *fixture) {
			if got := f.refusal(op); !strings.HasPrefix(got, "PRECONDITION_FAILED") || !strings.Contains(got, name) {
				f.Fatalf("got %q, want PRECONDITION_FAILED naming %s", got, name)
			}
		})
	}
}

func TestArgumentsOfOlderClientsAreAccepted(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]amqp.Table{
		"lazy":       {"x-queue-mode": "lazy"},
		"default":    {"x-queue-mode": "default"},
		"mirrored":   {"x-ha-policy": "nodes", "x-ha-policy-params": []any{"rabbit@a"}},
		"version":    {"x-queue-version": 2},
		"master":     {"x-queue-master-locator": "min-masters"},
		"leader":     {"x-queue-type": "quorum", "x-queue-leader-locator": "balanced"},
		"group size": {"x-queue-type": "quorum", "x-quorum-initial-group-size": 5},
		"in memory":  {"x-queue-type": "quorum", "x-max-in-memory-length": 10, "x-max-in-memory-bytes": 1000},
		"unknown":    {"x-of-my-own": amqp.Table{"nested": []any{nil, 1.5}}, "plain": true},
		"priority 0": {"x-max-priority": 0},
	} {
		subcase(t, name, func(f *fixture) {
			q := f.queue(args)
			f.must(f.admin.declare(q, args))
			f.fill(q, "m")
			f.expectContents(q, "m")
		})
	}
}

func TestRedeclareComparesIntegersByValue(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		q := f.queue(amqp.Table{"x-max-length": int8(2)})
		for _, limit := range []any{uint8(2), int16(2), uint16(2), int32(2), uint32(2), int64(2)} {
			f.must(f.admin.declare(q, amqp.Table{"x-max-length": limit}))
		}
		f.fill(q, "a", "b", "c")
		f.expectContents(q, "b", "c")
	})
}

func TestRedeclareIgnoresUnknownArguments(t *testing.T) {
	f := setup(t)
	q, x := f.queue(amqp.Table{"x-owner": "billing"}), f.exchange("direct", amqp.Table{"x-owner": "billing"})
	for _, args := range []amqp.Table{nil, {"x-owner": "stock"}, {"x-ha-policy": "all"}} {
		f.must(f.admin.declare(q, args))
		f.must(f.admin.ExchangeDeclare(x, "direct", true, false, false, false, args))
	}
}

func TestNoQueueTypeMeansClassic(t *testing.T) {
	f := setup(t)
	classic := amqp.Table{"x-queue-type": "classic"}
	f.must(f.admin.declare(f.queue(nil), classic))
	f.must(f.admin.declare(f.queue(classic), nil))
	quorum := f.queue(amqp.Table{"x-queue-type": "quorum"})
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error { return ch.declare(quorum, nil) })
}

func TestRedeclareComparesEachArgument(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		queueType     string
		first, second any
	}{
		"x-expires":                {"classic", 600000, 700000},
		"x-max-length-bytes":       {"classic", 10, 20},
		"x-max-priority":           {"classic", 3, 4},
		"x-overflow":               {"classic", "drop-head", "reject-publish"},
		"x-single-active-consumer": {"classic", true, false},
		"x-delivery-limit":         {"quorum", 3, 4},
		"x-dead-letter-strategy":   {"quorum", "at-most-once", "at-least-once"},
	} {
		subcase(t, name, func(f *fixture) {
			f.queueType = c.queueType
			q := f.queue(amqp.Table{name: c.first})
			f.expectPrefix("reply text", f.refusal(func(ch *channel) error { return ch.declare(q, amqp.Table{name: c.second}) }),
				"PRECONDITION_FAILED - inequivalent arg '"+name+"'")
		})
	}
}

func TestPassiveDeclareIgnoresFlagsAndArguments(t *testing.T) {
	f := setup(t)
	q, x := f.queue(nil), f.exchange("direct", nil)
	f.must(errOf(f.admin.QueueDeclarePassive(q, false, true, true, false, amqp.Table{"x-message-ttl": "nonsense"})))
	f.must(f.admin.ExchangeDeclarePassive(x, "sideways", false, true, true, false, nil))
}

func TestNamesOfAnyShape(t *testing.T) {
	f := setup(t)
	for _, suffix := range []string{"/../%2F ", "é日本語", "#.*", strings.Repeat("n", 255-len(uniqueName()))} {
		name := uniqueName() + suffix
		f.queues, f.exchanges = append(f.queues, name), append(f.exchanges, name)
		f.must(f.admin.declare(name, nil))
		f.must(f.admin.ExchangeDeclare(name, "direct", true, false, false, false, nil))
		f.bind(name, name, name, nil)
		f.publish(name, name, text("bound"))
		f.fill(name, "by name")
		f.equal("routing key", f.expectContents(name, "bound", "by name")[0].RoutingKey, name)
	}
}

func TestLineBreaksAreStrippedFromNames(t *testing.T) {
	f := setup(t)
	q, x := f.queueName(), f.exchangeName()
	declared, err := f.admin.QueueDeclare(q+"\r\n", true, false, false, false, nil)
	f.must(err)
	f.equal("queue name", declared.Name, q)
	f.must(f.admin.ExchangeDeclare(x+"\n", "direct", true, false, false, false, nil))
	f.equal("exchange exists", f.exchangeExists(x), true)
}

func TestEmptyQueueNameMeansTheLastDeclared(t *testing.T) {
	f := setup(t)
	x, q := f.exchange("direct", nil), f.queueName()
	ch := f.channel()
	f.must(ch.declare(q, nil))
	f.must(ch.QueueBind("", "", x, false, nil)) // the empty key stands for the queue's name too
	f.publishKeys(x, q, "")
	f.must(ch.get("", q).Ack(false))
	f.fill(q, "purged")
	purged, err := ch.QueuePurge("", false)
	f.must(err)
	f.equal("messages purged", purged, 1)
	c := ch.consume("")
	f.fill(q, "consumed")
	c.expect("consumed")
	f.must(errOf(ch.QueueDelete("", false, false, false)))
	f.expectQueueGone(q)
}
