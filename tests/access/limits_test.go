package access

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestConnectionLimitsSpanNodes(t *testing.T) {
	for kind, refusal := range map[string]string{
		"vhost": "NOT_ALLOWED - access to vhost '@' refused for user '@': connection limit (2) is reached",
		"user":  "NOT_ALLOWED - connection refused for user '@': user connection limit (2) is reached",
	} {
		t.Run(kind, func(t *testing.T) {
			f := newFixture(t)
			first := f.connect(0)
			f.put(kind+"-limits/@/max-connections", object{"value": 2})
			f.connect(1)
			f.expectRefusal(errorOf(f.dial(2)), amqp.NotAllowed, refusal)
			check(t, first.Close())
			eventually(t, "the freed place was taken", func() bool { return errorOf(f.dial(0)) == nil })
			f.expectRefusal(errorOf(f.dial(2)), amqp.NotAllowed, refusal)
			f.delete(kind + "-limits/@/max-connections")
			f.connect(2)
		})
	}
}

func TestChannelLimitSpansNodes(t *testing.T) {
	f := newFixture(t)
	f.put("user-limits/@/max-channels", object{"value": 2})
	here, there := f.connect(1), f.connect(2)
	must(here.Channel())(t)
	check(t, must(here.Channel())(t).Close())
	must(there.Channel())(t)
	f.expectRefusal(errorOf(there.Channel()), amqp.NotAllowed,
		"NOT_ALLOWED - number of channels opened for user '@' has reached the maximum allowed user limit of (2)")
	eventually(t, "the closed connection's channels were freed", func() bool { return errorOf(f.connect(2).Channel()) == nil })
}

func TestQueueLimit(t *testing.T) {
	f := newFixture(t)
	f.put("vhost-limits/@/max-queues", object{"value": 1})
	ch := f.channel()
	check(t, declare(ch, "first", nil))
	check(t, declare(ch, "first", nil))
	f.expectRefusal(declare(f.channel(), "second", nil), amqp.PreconditionFailed,
		"PRECONDITION_FAILED - cannot declare queue 'second': queue limit in vhost '@' (1) is reached")
	must(ch.QueueDelete("first", false, false, false))(t)
	check(t, declare(ch, "second", nil))
}
