package routing

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestDefaultExchangeRoutesByName(t *testing.T) {
	f := newFixture(t)
	f.queues("a", "b")
	f.expect(message("", "a"), "a")
	f.expect(message("", "A"))
	f.expect(message("", "b", "a", "b", "absent"), "a", "b")
}

func TestRouteTellsAMissingExchangeFromNoRoute(t *testing.T) {
	f := newFixture(t)
	for name, exists := range map[string]bool{"": true, "amq.match": true, "absent": false} {
		if _, x := f.Route("/", message(name, "k"), nil); (x != nil) != exists || x != f.Exchange("/", name) {
			t.Errorf("exchange %q is %v", name, x)
		}
	}
	if _, x := f.Route("absent", message("", "k"), nil); x != nil {
		t.Error("a missing vhost has a default exchange")
	}
}

func TestDirectKeysMatchByteForByte(t *testing.T) {
	f := newFixture(t)
	f.queues("a", "b", "empty")
	f.apply(bind("amq.direct", "k", "a"), bind("amq.direct", "k", "b"), bind("amq.direct", "#", "b"), bind("amq.direct", "", "empty"))
	f.expect(message("amq.direct", "k"), "a", "b")
	f.expect(message("amq.direct", "K"))
	f.expect(message("amq.direct", ""), "empty")
	f.expect(message("amq.direct", "#", "k", ""), "a", "b", "empty")
}

func TestFanoutGivesEachQueueOneCopy(t *testing.T) {
	f := newFixture(t)
	var names []string
	for i := range 100 {
		name := fmt.Sprint(i)
		names = append(names, name)
		f.apply(declareQueue(name), bind("amq.fanout", "one", name), bind("amq.fanout", "two", name))
	}
	f.expect(message("amq.fanout", "other"), names...)
}

func TestHeadersModes(t *testing.T) {
	type table = amqp.Table
	for _, c := range []struct {
		binding, headers table
		matches          bool
	}{
		{nil, nil, true},
		{table{"x-match": "any"}, table{"a": true}, false},
		{table{"a": "1", "b": "2"}, table{"a": "1", "b": "2", "c": "3"}, true},
		{table{"a": "1", "b": "2"}, table{"a": "1"}, false},
		{table{"x-match": "any", "a": "1", "b": "2"}, table{"a": "0", "b": "2"}, true},
		{table{"x-match": "any", "a": "1", "b": "2"}, table{"a": "0"}, false},
		{table{"x-match": "all", "x-a": "1"}, nil, true},
		{table{"x-match": "any", "x-a": "1"}, table{"x-a": "1"}, false},
		{table{"x-match": "all-with-x", "x-a": "1"}, nil, false},
		{table{"x-match": "all-with-x", "x-a": "1"}, table{"x-a": "1"}, true},
		{table{"x-match": "any-with-x", "x-a": "1", "b": "2"}, table{"x-a": "1"}, true},
		{table{"x-match": "any-with-x"}, table{"x-match": "any-with-x"}, false},
		{table{"a": int8(1)}, table{"a": int64(1)}, true},
		{table{"a": int8(1)}, table{"a": 1.0}, false},
		{table{"a": nil}, table{"a": "anything"}, true},
		{table{"a": nil}, nil, false},
	} {
		f := newFixture(t)
		f.apply(declareQueue("q"), bindWith("amq.headers", c.binding, "q"))
		if got := len(f.route(withHeaders("amq.headers", c.headers))) == 1; got != c.matches {
			t.Errorf("binding %v, headers %v: matched = %v", c.binding, c.headers, got)
		}
	}
}

func TestExchangeCyclesEnd(t *testing.T) {
	const ring = 3 * maxScanned
	f := newFixture(t)
	f.queues("first", "last")
	for i := range ring {
		f.apply(declareExchange(fmt.Sprint(i), "topic", nil))
	}
	for i := range ring {
		this, next := fmt.Sprint(i), fmt.Sprint((i+1)%ring)
		f.apply(bindExchange(this, "go.#", next), bindExchange(next, "go.#", this), bindExchange(this, "#", this))
	}
	f.apply(bind("0", "#", "first"), bind(fmt.Sprint(ring/2), "#", "last"))
	f.expect(message("0", "go.on"), "first", "last")
	f.expect(message("1", "go.again"), "first", "last")
	f.expect(message("0", "stay"), "first")
}

func TestAlternateExchanges(t *testing.T) {
	f := newFixture(t)
	to := func(name string) amqp.Table { return amqp.Table{"alternate-exchange": name} }
	f.queues("main", "spare")
	f.apply(declareExchange("x", "direct", to("y")), bind("x", "k", "main"))
	f.expect(message("x", "other")) // The alternate does not exist yet.

	f.apply(declareExchange("y", "direct", to("x")), bind("y", "other", "spare"), bind("y", "k", "spare"))
	f.expect(message("x", "other"), "spare")
	f.expect(message("x", "k"), "main")
	f.expect(message("x", "other", "k"), "main")
	f.expect(message("x", "round and round"))

	f.apply(bindExchange("amq.fanout", "", "x"), bind("amq.fanout", "", "main"))
	f.expect(message("amq.fanout", "other"), "main", "spare") // Each exchange decides for itself.

	f.apply(bindExchange("x", "other", "amq.topic"))
	f.expect(message("x", "other")) // A binding matched, though it leads nowhere.
}

func TestRoutingDoesNotAllocate(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops what it is given")
	}
	f := newFixture(t)
	name := "a." + strings.Repeat("long", 20)
	f.apply(declareQueue(name), bind("amq.direct", name, name), bind("amq.topic", "#.a.*", name), bindExchange("amq.fanout", "", "amq.topic"))
	for i := range 50 {
		f.apply(declareQueue(fmt.Sprint(i)), bind("amq.fanout", "", fmt.Sprint(i)))
	}
	var queues []*topology.Queue
	for _, exchange := range []string{"", "amq.direct", "amq.fanout", "amq.topic"} {
		exchange, key := []byte(exchange), []byte(name)
		allocations := testing.AllocsPerRun(100, func() {
			m := topology.Routable{Exchange: exchange, Key: key, Properties: &amqp.Properties{}}
			queues, _ = f.Route("/", &m, queues)
		})
		if allocations != 0 || len(queues) == 0 {
			t.Errorf("exchange %q: %v allocations to reach %d queues", exchange, allocations, len(queues))
		}
	}
}
