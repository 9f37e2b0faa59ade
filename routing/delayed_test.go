package routing

import (
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

func TestOnlyQueuesBehindADelayedExchangeWait(t *testing.T) {
	f := newFixture(t)
	f.queues("prompt", "both", "late")
	f.apply(
		declareExchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "topic"}),
		bind("later", "a.*", "late"), bind("later", "#", "both"),
		bindExchange("amq.fanout", "", "later"), bind("amq.fanout", "", "prompt"), bind("amq.fanout", "", "both"),
		bind("amq.direct", "a.b", "late"))
	for exchange, want := range map[string]string{"later": "both late", "amq.fanout": "late", "amq.direct": ""} {
		m := message(exchange, "a.b")
		queues, _ := f.Route("/", m, nil)
		var names []string
		for _, q := range f.BehindDelay("/", m, queues) {
			names = append(names, q.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("from %s: %q wait, want %q", exchange, got, want)
		}
	}
}

func TestADelayedExchangeNeedsOneRealType(t *testing.T) {
	f := newFixture(t)
	f.apply(declareExchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "topic"}))
	for name, arguments := range map[string]amqp.Table{
		"none": nil, "itself": {"x-delayed-type": "x-delayed-message"}, "number": {"x-delayed-type": int8(1)},
		"later": {"x-delayed-type": "direct"},
	} {
		if _, err := f.Apply(declareExchange(name, "x-delayed-message", arguments)); err == nil || !strings.Contains(err.Error(), "x-delayed-type") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
