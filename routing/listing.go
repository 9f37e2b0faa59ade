package routing

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

// QueuesIn returns a vhost's queues by name.
func (t *Table) QueuesIn(vhost string) (queues []*topology.Queue) {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		for _, q := range sortedBy(v.queues.values(), func(q *queue) string { return q.Load().Name }) {
			queues = append(queues, q.Load())
		}
	}
	return queues
}

// Exchanges returns a vhost's exchanges by name, the built-in ones too.
func (t *Table) Exchanges(vhost string) (exchanges []*topology.Exchange) {
	if v := t.state.Load().vhosts.get(vhost); v != nil {
		for _, x := range sortedBy(v.exchanges.values(), func(x *exchange) string { return x.Name }) {
			exchanges = append(exchanges, &x.Exchange)
		}
	}
	return exchanges
}

// ExchangeTypes returns the types that an exchange can have, sorted.
func ExchangeTypes() []string {
	return slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(matchers)), topology.DelayedExchangeType)))
}

// Bindings returns a vhost's bindings by source, destination and key. Like the two methods that
// follow, it leaves out the default exchange's, and holds up writers while it collects.
func (t *Table) Bindings(vhostName string) []topology.Binding {
	return t.bindings(vhostName, func(v *vhost) (found []*binding) {
		for x := range v.exchanges.values() {
			found = slices.AppendSeq(found, maps.Values(x.outbound))
		}
		return found
	})
}

// BindingsFrom returns the bindings whose source is the exchange.
func (t *Table) BindingsFrom(vhostName, source string) []topology.Binding {
	return t.bindings(vhostName, func(v *vhost) []*binding {
		if x := v.exchanges.get(source); x != nil {
			return slices.Collect(maps.Values(x.outbound))
		}
		return nil
	})
}

// BindingsTo returns the bindings whose destination is the queue or the exchange.
func (t *Table) BindingsTo(vhostName, destination string, toExchange bool) []topology.Binding {
	return t.bindings(vhostName, func(v *vhost) []*binding {
		if x := v.exchanges.get(destination); toExchange && x != nil {
			return x.inbound.list()
		}
		if q := v.queues.get(destination); !toExchange && q != nil {
			return q.inbound.list()
		}
		return nil
	})
}

func (t *Table) bindings(vhostName string, collect func(*vhost) []*binding) []topology.Binding {
	var found []*binding
	t.mu.Lock()
	if v := t.state.Load().vhosts.get(vhostName); v != nil {
		found = collect(v)
	}
	t.mu.Unlock()
	if len(found) == 0 {
		return nil
	}
	return describeInOrder(found)
}

func (b *binding) describe() topology.Binding {
	return topology.Binding{
		VHost: b.source.VHost, Source: b.source.Name, Destination: b.destination,
		ToExchange: b.isExchange, Key: b.key, Arguments: b.arguments,
	}
}

func sortedBy[T any](values iter.Seq[T], name func(T) string) []T {
	return slices.SortedFunc(values, func(a, b T) int { return cmp.Compare(name(a), name(b)) })
}
