package routing

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Explain routes a message as Route does, and says how. It reports false if there is no such
// exchange. It is far slower than Route, and briefly holds up writers.
func (t *Table) Explain(vhostName string, m *topology.Routable) (topology.Explanation, bool) {
	v := t.state.Load().vhosts.get(vhostName)
	if v == nil {
		return topology.Explanation{}, false
	}
	first := v.exchanges.get(string(m.Exchange))
	if first == nil {
		return topology.Explanation{}, false
	}
	tr := trace{arrivals: map[place]topology.Step{}}
	search := newMissSearch(m, &tr)
	if first == v.defaultExchange {
		for _, q := range v.routeByName(m, nil) {
			tr.arrive(topology.Step{Binding: bindingByName(q)})
		}
		search.amongQueues(v)
	} else {
		for _, x := range tr.run(v, first, m) {
			search.among(x, t.someBindings(x, maxExamined-search.examined+1))
		}
	}
	return topology.Explanation{Paths: tr.paths(first.Name), Steps: tr.steps, NearMisses: search.nearest(), Truncated: search.exhausted()}, true
}

// place is a queue or an exchange.
type place struct {
	name       string
	isExchange bool
}

// trace remembers the step by which a message first came to each place.
type trace struct {
	arrivals map[place]topology.Step
	steps    []topology.Step // up to maxExamined of all that it took
}

func (tr *trace) reached(p place) bool {
	_, reached := tr.arrivals[p]
	return reached
}

func (tr *trace) arrive(step topology.Step) {
	if len(tr.steps) < maxExamined {
		tr.steps = append(tr.steps, step)
	}
	if p := (place{step.Destination, step.ToExchange}); !tr.reached(p) {
		tr.arrivals[p] = step
	}
}

// run is walk.run with notes. It returns the exchanges visited.
func (tr *trace) run(v *vhost, first *exchange, m *topology.Routable) []*exchange {
	w := walk{tracing: true}
	w.exchanges.add(first)
	tr.arrivals[place{first.Name, true}] = topology.Step{}
	for i := 0; i < len(w.exchanges.list); i++ {
		x := w.exchanges.list[i]
		w.followed = w.followed[:0]
		if alternate := w.visit(v, x, m); alternate != nil {
			fall := topology.Binding{VHost: x.VHost, Source: x.Name, Destination: alternate.Name, ToExchange: true}
			tr.arrive(topology.Step{Binding: fall, Alternate: true})
		}
		slices.SortFunc(w.followed, compareBindings)
		for _, b := range w.followed {
			tr.arrive(topology.Step{Binding: b.describe()})
		}
	}
	return w.exchanges.list
}

func (tr *trace) paths(first string) (paths []topology.Path) {
	for p, step := range tr.arrivals {
		if p.isExchange {
			continue
		}
		steps := []topology.Step{step}
		for step.Source != first {
			step = tr.arrivals[place{step.Source, true}]
			steps = append(steps, step)
		}
		slices.Reverse(steps)
		paths = append(paths, topology.Path{Queue: p.name, Steps: steps})
	}
	slices.SortFunc(paths, func(a, b topology.Path) int { return cmp.Compare(a.Queue, b.Queue) })
	return paths
}

// bindingByName is the binding that every queue has from the default exchange.
func bindingByName(q *topology.Queue) topology.Binding {
	return topology.Binding{VHost: q.VHost, Destination: q.Name, Key: q.Name}
}

// someBindings returns up to limit of an exchange's bindings.
func (t *Table) someBindings(x *exchange, limit int) (bindings []*binding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range x.outbound {
		if len(bindings) >= limit {
			break
		}
		bindings = append(bindings, b)
	}
	return bindings
}
