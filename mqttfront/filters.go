package mqttfront

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// subscription is a binding, read as MQTT. Filters that differ only in dots for slashes are one subscription, as in RabbitMQ.
type subscription struct {
	mqtt.Subscription
	// pattern is the filter with slashes for its dots, which is how the exchange applies it.
	pattern string
	// bindings has more than one only if a node failed while it replaced the subscription.
	bindings []topology.Binding
}

func newSubscription(s mqtt.Subscription, bindings ...topology.Binding) *subscription {
	return &subscription{s, patternOf(s.Filter), bindings}
}

func patternOf(filter string) string { return filterOf(bindingKey(filter)) }

var (
	bindingKey = strings.NewReplacer("/", ".", "+", "*").Replace
	filterOf   = strings.NewReplacer(".", "/", "*", "+").Replace
)

// The arguments of a binding. The first two are RabbitMQ's.
const (
	optionsArgument = "x-mqtt-subscription-opts"
	keyArgument     = "x-binding-key"
	filterArgument  = "x-mqtt-filter"
)

// argumentsOf is nil where the queue and the key say all.
func argumentsOf(s mqtt.Subscription) amqp.Table {
	if s == (mqtt.Subscription{Filter: patternOf(s.Filter), QoS: min(s.QoS, 1)}) {
		return nil
	}
	return amqp.Table{optionsArgument: optionsTable(s), keyArgument: bindingKey(s.Filter), filterArgument: s.Filter}
}

func optionsTable(s mqtt.Subscription) amqp.Table {
	options := amqp.Table{"qos": s.QoS, "no-local": s.NoLocal, "retain-as-published": s.RetainAsPublished, "retain-handling": s.RetainHandling}
	if s.ID != 0 {
		options["id"] = s.ID
	}
	return options
}

// optionsOf takes whatever somebody has put in a table, and keeps to what a packet can say.
func optionsOf(filter string, options amqp.Table) mqtt.Subscription {
	number := func(name string, most int64) int64 {
		n, _ := amqp.Integer(options[name])
		return min(max(n, 0), most)
	}
	return mqtt.Subscription{
		Filter: filter, QoS: uint8(number("qos", 2)), RetainHandling: uint8(number("retain-handling", mqtt.RetainedNever)), ID: uint32(number("id", mqtt.MaxLength)),
		NoLocal: amqp.Equal(options["no-local"], true), RetainAsPublished: amqp.Equal(options["retain-as-published"], true),
	}
}

func subscriptionOf(b topology.Binding, qos uint8) *subscription {
	filter, _ := b.Arguments[filterArgument].(string)
	if bindingKey(filter) != b.Key {
		filter = filterOf(b.Key)
	}
	if options, given := b.Arguments[optionsArgument].(amqp.Table); given {
		return newSubscription(optionsOf(filter, options), b)
	}
	return newSubscription(mqtt.Subscription{Filter: filter, QoS: qos}, b)
}

// filters is the subscriptions that feed one queue. The reader changes them while deliveries look. The zero value has none.
type filters struct {
	mu        sync.Mutex
	byPattern map[string]*subscription
	wild      []*subscription
}

func (f *filters) get(pattern string) *subscription {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.byPattern[pattern]
}

func (f *filters) count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.byPattern)
}

// only returns that of a shared queue.
func (f *filters) only() mqtt.Subscription {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.byPattern))[0].Subscription
}

// add takes over the bindings of a subscription that it replaces.
func (f *filters) add(s *subscription) {
	if old := f.get(s.pattern); old != nil {
		s.bindings = append(s.bindings, old.bindings...)
	}
	f.set(s.pattern, s)
}

// set with nil removes one.
func (f *filters) set(pattern string, s *subscription) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.byPattern[pattern]; old != nil {
		delete(f.byPattern, pattern)
		f.wild = slices.DeleteFunc(f.wild, func(other *subscription) bool { return other == old })
	}
	if s == nil {
		return
	}
	if f.byPattern == nil {
		f.byPattern = map[string]*subscription{}
	}
	if f.byPattern[pattern] = s; strings.ContainsAny(pattern, "+#") {
		f.wild = append(f.wild, s)
	}
}

// matching appends those that match a topic without dots.
func (f *filters) matching(into []*subscription, topic []byte) []*subscription {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.byPattern[string(topic)]; s != nil {
		into = append(into, s)
	}
	for _, s := range f.wild {
		if mqtt.Matches(s.pattern, topic) {
			into = append(into, s)
		}
	}
	return into
}
