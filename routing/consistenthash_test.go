package routing

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func hashFixture(t *testing.T, arguments amqp.Table) fixture {
	f := newFixture(t)
	f.queues("a", "b", "c", "d")
	f.apply(declareExchange("x", consistentHashType, arguments), bind("x", "1", "a"), bind("x", "2", "b"), bind("x", "5", "c"))
	return f
}

func (f fixture) spread(keys int) (destinations []string) {
	for i := range keys {
		destinations = append(destinations, strings.Join(f.route(message("x", fmt.Sprint(i))), "+"))
	}
	return destinations
}

func TestHashSharesFollowWeights(t *testing.T) {
	const keys = 16000
	counts := map[string]float64{}
	for _, name := range hashFixture(t, nil).spread(keys) {
		counts[name]++
	}
	for name, share := range map[string]float64{"a": 1.0 / 8, "b": 2.0 / 8, "c": 5.0 / 8} {
		if math.Abs(counts[name]/keys-share) > 0.015 || len(counts) != 3 {
			t.Fatalf("keys were spread as %v", counts)
		}
	}
}

func TestHashMovesOnlyWhatANewBindingWins(t *testing.T) {
	f := hashFixture(t, nil)
	before := f.spread(2000)
	f.apply(bind("x", "3", "d"))
	after := f.spread(2000)
	for i := range before {
		if after[i] != before[i] && after[i] != "d" {
			t.Fatalf("key %d moved from %s to %s", i, before[i], after[i])
		}
	}
	if !slices.Contains(after, "d") {
		t.Error("the new binding won nothing")
	}
	f.apply(topology.Unbind(bind("x", "3", "d")), topology.Unbind(bind("x", "1", "a")), bind("x", "1", "a"))
	if !slices.Equal(f.spread(2000), before) {
		t.Error("the same bindings, made in another order, route differently")
	}
}

// Nodes of different releases and processors share a cluster.
func TestHashNeverChanges(t *testing.T) {
	if got, want := strings.Join(hashFixture(t, nil).spread(48), ""), "cbccbacccbcbbaccabcacabcccccccaaccacccbbccaccccc"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestHashOfHeadersAndProperties(t *testing.T) {
	for _, c := range []struct {
		argument, name string
		properties     func(n int) *amqp.Properties
	}{
		{"hash-header", "user", func(n int) *amqp.Properties { return withHeaders("", amqp.Table{"user": n}).Properties }},
		{"hash-property", "message_id", func(n int) *amqp.Properties { return &amqp.Properties{MessageID: []byte{byte(n)}} }},
		{"hash-property", "correlation_id", func(n int) *amqp.Properties { return &amqp.Properties{CorrelationID: []byte{byte(n)}} }},
		{"hash-property", "timestamp", func(n int) *amqp.Properties { return &amqp.Properties{Timestamp: uint64(n)} }},
	} {
		f := hashFixture(t, amqp.Table{c.argument: c.name})
		reached := map[string]bool{}
		for n := range 100 {
			first, second := message("x", "one"), message("x", fmt.Sprint(n))
			first.Properties, second.Properties = c.properties(n), c.properties(n)
			f.expect(second, f.route(first)...)
			reached[f.route(first)[0]] = true
		}
		if without := slices.Compact(f.spread(100)); len(reached) != 3 || len(without) != 1 || without[0] == "" {
			t.Errorf("messages with %s reached %v, and those without %q", c.name, reached, without)
		}
	}
}
