package routing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// explains checks the paths and then the near misses, a line each, and that Route agrees.
func (f fixture) explains(m *topology.Routable, want ...string) {
	f.t.Helper()
	explanation, _ := f.Explain("/", m)
	var got, queues []string
	for _, path := range explanation.Paths {
		line := path.Steps[0].Source
		for _, step := range path.Steps {
			if step.Alternate {
				step.Key = "alternate"
			}
			line += fmt.Sprintf(" -%s-> %s", step.Key, step.Destination)
		}
		got, queues = append(got, line), append(queues, path.Queue)
	}
	for _, miss := range explanation.NearMisses {
		got = append(got, fmt.Sprintf("%s %v: %s", miss.Destination, miss.Differences, miss.Detail))
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("%q to %q:\n%s\nwant:\n%s", m.Key, m.Exchange, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if routed := slices.Sorted(slices.Values(f.route(m))); !slices.Equal(routed, queues) {
		f.t.Errorf("Route reaches %q but Explain %q", routed, queues)
	}
}

func TestExplainFollowsBindingsAlternatesAndCycles(t *testing.T) {
	f := newFixture(t)
	f.queues("eu", "rest")
	f.apply(
		declareExchange("front", "topic", nil), declareExchange("spare", "fanout", nil),
		declareExchange("orders", "direct", amqp.Table{"alternate-exchange": "spare"}),
		bindExchange("front", "order.#", "orders"), bind("orders", "order.eu", "eu"),
		bind("spare", "", "rest"), bindExchange("spare", "", "front"))
	f.explains(message("front", "order.eu"), "front -order.#-> orders -order.eu-> eu")
	f.explains(message("front", "order.EU"), "front -order.#-> orders -alternate-> spare --> rest",
		`eu [case]: the routing key "order.EU" differs from the binding key "order.eu" by upper and lower case`)
	f.explains(message("front", "ordre.eu"),
		`orders [typo]: the routing key "ordre.eu" differs from the binding key "order.#" by a typing slip`)
	f.explains(message("", "rest"), " -rest-> rest")
	f.explains(message("", "rest\u00a0"),
		`rest [whitespace]: the routing key "rest\u00a0" differs from the binding key "rest" by white space`)
	if _, found := f.Explain("/", message("missing", "")); found {
		t.Error("a missing exchange was explained")
	}
}

func TestExplainComparesHeaders(t *testing.T) {
	f := newFixture(t)
	f.queues("all", "any")
	f.apply(
		bindWith("amq.headers", amqp.Table{"version": int32(2), "format": "pdf"}, "all"),
		bindWith("amq.headers", amqp.Table{"x-match": "any", "region": "eu", "urgent": nil}, "any"))
	f.explains(withHeaders("amq.headers", amqp.Table{"version": "2", "format": "pdf"}),
		`all [header_type]: the header "version" = "2" (longstr) differs from the binding's "version" = "2" (signedint) by type`)
	f.explains(withHeaders("amq.headers", amqp.Table{"version": "2", "format": "zip", "Urgent": true}),
		`any [case]: the header "Urgent" = "true" (bool) differs from the binding's "urgent" by upper and lower case`)
	f.explains(withHeaders("amq.headers", amqp.Table{"version": int64(3), "format": "pdf"}))
}

func TestTheSearchForNearMissesIsBounded(t *testing.T) {
	f := newFixture(t)
	f.queues("q")
	long := strings.Repeat("a.", 120)
	for i := range 200 {
		f.apply(bind("amq.topic", fmt.Sprint(long, "key", i%10, ".", i), "q"))
	}
	if explanation, _ := f.Explain("/", message("amq.topic", long+"key")); !explanation.Truncated || len(explanation.NearMisses) > maxNearMisses {
		t.Errorf("truncated: %v, with %d near misses", explanation.Truncated, len(explanation.NearMisses))
	}
}
