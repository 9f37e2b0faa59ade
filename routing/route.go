package routing

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"unsafe"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Route returns the queues that a message reaches, each once and in order of id, and the exchange
// that it was published to, which is nil if there is none. The queues overwrite into. Refusing a
// client's publish to an internal exchange is left to the caller, since dead letters may go there.
//
// Once into is large enough, only headers and consistent-hash exchanges allocate.
func (t *Table) Route(vhost string, m *topology.Routable, into []*topology.Queue) (queues []*topology.Queue, x *topology.Exchange) {
	queues = into[:0]
	v := t.state.Load().vhosts.get(vhost)
	if v == nil {
		return queues, nil
	}
	if len(m.Exchange) == 0 {
		queues = v.routeByName(m, queues)
		v.defaultExchange.traffic.count(m, len(queues))
		return queues, &v.defaultExchange.Exchange
	}
	first := v.exchanges.get(view(m.Exchange))
	if first == nil {
		return queues, nil
	}
	w := walks.Get().(*walk)
	w.run(v, first, m)
	queues = append(queues, w.queues...)
	w.reset()
	walks.Put(w)
	first.traffic.count(m, len(queues))
	return queues, &first.Exchange
}

// Passes yields the exchanges that a message goes through, unless it begins at the default exchange.
func (t *Table) Passes(vhost string, m *topology.Routable) iter.Seq[*topology.Exchange] {
	return func(yield func(*topology.Exchange) bool) {
		v := t.state.Load().vhosts.get(vhost)
		if v == nil || len(m.Exchange) == 0 {
			return
		}
		w := walks.Get().(*walk)
		defer walks.Put(w)
		defer w.reset()
		if first := v.exchanges.get(view(m.Exchange)); first != nil {
			w.run(v, first, m)
		}
		for _, x := range w.exchanges.list {
			if !yield(&x.Exchange) {
				return
			}
		}
	}
}

// view lends bytes to a lookup as a string, without the copy that a conversion makes.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// routeByName is the default exchange.
func (v *vhost) routeByName(m *topology.Routable, queues []*topology.Queue) []*topology.Queue {
	add := func(name string) {
		if q := v.queues.get(name).current(); q != nil && !q.IsStore() {
			queues = append(queues, q)
		}
	}
	add(view(m.Key))
	for _, key := range m.ExtraKeys {
		add(key)
	}
	return distinct(queues)
}

func distinct(queues []*topology.Queue) []*topology.Queue {
	if len(queues) < 2 {
		return queues
	}
	slices.SortFunc(queues, byID)
	return slices.CompactFunc(queues, func(a, b *topology.Queue) bool { return a.ID == b.ID })
}

func byID(a, b *topology.Queue) int { return cmp.Compare(a.ID, b.ID) }

// walk is the working memory for routing one message.
type walk struct {
	queues    []*topology.Queue // may hold repeats until run returns
	exchanges visited[exchange]
	matched   bool // some binding of the current exchange matched
	topic     topicSearch

	tracing  bool
	followed []*binding // only if tracing
}

var walks = sync.Pool{New: func() any { return new(walk) }}

// run visits each exchange once, which is what ends a cycle.
func (w *walk) run(v *vhost, first *exchange, m *topology.Routable) {
	w.exchanges.add(first)
	for i := 0; i < len(w.exchanges.list); i++ {
		w.visit(v, w.exchanges.list[i], m)
	}
	w.queues = distinct(w.queues)
}

// visit returns the alternate exchange, if the message falls to it.
func (w *walk) visit(v *vhost, x *exchange, m *topology.Routable) (alternate *exchange) {
	w.matched = false
	w.match(x, m)
	// As in RabbitMQ, a binding that matches counts even if it leads to no queue in the end.
	if name := x.alternate.Load(); !w.matched && name != nil {
		if alternate = v.exchanges.get(*name); alternate != nil {
			w.exchanges.add(alternate)
		}
	}
	return alternate
}

// match names each type because a call through an interface would move the caller's message to the heap.
func (w *walk) match(x *exchange, m *topology.Routable) {
	switch matcher := x.matcher.(type) {
	case *direct:
		matcher.match(w, view(m.Key))
		for _, key := range m.ExtraKeys {
			matcher.match(w, key)
		}
	case *topic:
		matcher.match(w, view(m.Key))
		for _, key := range m.ExtraKeys {
			matcher.match(w, key)
		}
	case *fanout:
		matcher.match(w)
	case *headers:
		matcher.match(w, m.Properties)
	case *consistentHash:
		matcher.match(w, m)
	case *federationUpstream:
		matcher.match(w, m.Properties)
	}
}

func (w *walk) followAll(c *chain) {
	for b := range c.all {
		w.follow(b)
	}
}

func (w *walk) follow(b *binding) {
	w.matched = true
	if w.tracing {
		w.followed = append(w.followed, b)
	}
	if b.toQueue == nil {
		w.exchanges.add(b.toExchange)
		return
	}
	if len(w.queues) == cap(w.queues) {
		// Growing only for distinct queues bounds memory, however many CC keys match the same ones.
		w.queues = distinct(w.queues)
		w.queues = slices.Grow(w.queues, len(w.queues))
	}
	w.queues = append(w.queues, b.toQueue.Load())
}

func (w *walk) reset() {
	clear(w.queues)
	w.queues = w.queues[:0]
	w.exchanges.reset()
}
