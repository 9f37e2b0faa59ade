package routing

import (
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

// traffic is what this node's clients have published to an exchange. It is not replicated, and lives
// here so that it costs no lookup and ends with the exchange.
type traffic struct{ in, out atomic.Uint64 }

func (t *traffic) count(m *topology.Routable, queues int) {
	if m.Published {
		t.in.Add(1)
		t.out.Add(uint64(queues))
	}
}

// Traffic is how many messages were published to an exchange, and how many copies it gave to queues.
type Traffic struct{ In, Out uint64 }

// ExchangeName names an exchange in the whole cluster.
type ExchangeName struct{ VHost, Name string }

// Traffic returns the counts of the exchanges that have had any through this node.
func (t *Table) Traffic() map[ExchangeName]Traffic {
	all := map[ExchangeName]Traffic{}
	for v := range t.state.Load().vhosts.values() {
		for x := range v.exchanges.values() {
			if in := x.traffic.in.Load(); in > 0 {
				all[ExchangeName{x.VHost, x.Name}] = Traffic{in, x.traffic.out.Load()}
			}
		}
	}
	return all
}
