package access

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func (f fixture) awaitDepth(ch *amqp.Channel, queue string, want int) {
	f.Helper()
	eventually(f.T, "queue "+queue+" had the right depth", func() bool {
		return must(ch.QueueDeclarePassive(queue, true, false, false, false, nil))(f.T).Messages == want
	})
}

func TestAPolicyLimitsALiveQueue(t *testing.T) {
	f := newFixture(t)
	ch := f.channel()
	check(t, declare(ch, "q", nil))
	for range 2 {
		check(t, publish(ch, "", "q", amqp.Publishing{}))
	}
	expect := func(want error) {
		t.Helper()
		if err := publish(ch, "", "q", amqp.Publishing{}); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	f.put("policies/@/p", object{"pattern": "^q$", "definition": object{"max-length": 3, "overflow": "reject-publish"}})
	expect(nil)
	expect(errNacked)
	f.put("operator-policies/@/cap", object{"pattern": "", "apply-to": "queues", "definition": object{"max-length": 4}})
	f.put("policies/@/p", object{"pattern": "^q$", "definition": object{"max-length": 100, "overflow": "reject-publish"}})
	expect(nil)
	expect(errNacked)
	f.delete("operator-policies/@/cap")
	expect(nil)
	check(t, declare(ch, "q", nil)) // A policy is no part of the declaration.
	f.awaitDepth(ch, "q", 5)
}

func TestAPolicyAddsDeadLettering(t *testing.T) {
	f := newFixture(t)
	ch := f.channel()
	check(t, declare(ch, "q", nil))
	check(t, declare(ch, "dead", nil))
	for range 3 {
		check(t, publish(ch, "", "q", amqp.Publishing{}))
	}
	f.put("policies/@/p", object{"pattern": "^q$", "definition": object{
		"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead",
	}})
	f.awaitDepth(ch, "dead", 2)
	f.awaitDepth(ch, "q", 1)
}

func TestAPolicyExpiresAnIdleQueue(t *testing.T) {
	f := newFixture(t)
	check(t, declare(f.channel(), "q", nil))
	f.put("policies/@/p", object{"pattern": "", "definition": object{"expires": 100}})
	eventually(t, "the queue went", func() bool {
		status, _ := f.request("GET", "queues/@/q", nil)
		return status == 404
	})
}

func TestAPolicyTimesOutALiveConsumer(t *testing.T) {
	f := newFixture(t)
	ch := f.channel()
	check(t, declare(ch, "q", nil))
	must(ch.Consume("q", "slow", false, false, false, false, nil))(t)
	cancelled := ch.NotifyCancel(make(chan string, 1))
	f.put("policies/@/p", object{"pattern": "", "definition": object{"consumer-timeout": 100}})
	check(t, publish(ch, "", "q", amqp.Publishing{}))
	if tag := receive(t, cancelled); tag != "slow" {
		t.Errorf("%q was cancelled", tag)
	}
}

func TestAPolicyGivesAnAlternateExchange(t *testing.T) {
	f := newFixture(t)
	ch := f.channel()
	check(t, declare(ch, "rest", nil))
	check(t, ch.QueueBind("rest", "", "amq.fanout", false, nil))
	check(t, publish(ch, "amq.direct", "lost", amqp.Publishing{}))
	f.put("policies/@/p", object{"pattern": "direct", "apply-to": "exchanges", "definition": object{"alternate-exchange": "amq.fanout"}})
	check(t, publish(ch, "amq.direct", "kept", amqp.Publishing{}))
	if got, _, err := ch.Get("rest", true); err != nil || got.RoutingKey != "kept" {
		t.Errorf("got %q, %v", got.RoutingKey, err)
	}
}

func TestTheDefaultQueueType(t *testing.T) {
	f := newFixture(t)
	f.put("vhosts/@", object{"default_queue_type": "quorum"})
	ch := f.channel()
	check(t, declare(ch, "q", nil))
	check(t, declare(ch, "q", amqp.Table{"x-queue-type": "quorum"}))
	f.expectRefusal(declare(ch, "q", amqp.Table{"x-queue-type": "classic"}), amqp.PreconditionFailed,
		"PRECONDITION_FAILED - inequivalent arg 'x-queue-type' for queue 'q' in vhost '@': received 'classic' but current is 'quorum'")
}
