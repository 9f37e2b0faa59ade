package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing/internal/nearmiss"
)

const (
	// A search for near misses gives up after this many bindings or comparisons of words and
	// headers, and says that it did.
	maxExamined    = 50_000
	maxComparisons = 2_000_000
	// maxNearMisses is as many as a person reads.
	maxNearMisses = 10
)

// missSearch looks for the bindings that nearly led a message to a place that it did not reach.
type missSearch struct {
	trace      *trace
	routingKey string
	key        nearmiss.Key
	headers    nearmiss.Headers

	examined, comparisons int
	found                 []rankedMiss
}

type rankedMiss struct {
	binding topology.Binding
	miss    nearmiss.Miss
	detail  string // empty for a key, whose sentence is made only if it is shown
}

func newMissSearch(m *topology.Routable, tr *trace) *missSearch {
	s := &missSearch{trace: tr, routingKey: string(m.Key), key: nearmiss.NewKey(string(m.Key))}
	if m.Properties != nil {
		table, _ := amqp.DecodeTable(m.Properties.Headers) // ParseProperties has validated them.
		s.headers = nearmiss.NewHeaders(table)
	}
	return s
}

func (s *missSearch) exhausted() bool {
	return s.examined > maxExamined || s.comparisons > maxComparisons
}

func (s *missSearch) amongQueues(v *vhost) {
	for q := range v.queues.values() {
		if s.examined++; s.exhausted() {
			return
		}
		s.compareKey(bindingByName(q.Load()), s.key.Literal)
	}
}

func (s *missSearch) among(x *exchange, bindings []*binding) {
	for _, b := range bindings {
		if s.examined++; s.exhausted() {
			return
		}
		switch x.matcher.(type) {
		case *direct:
			s.compareKey(b.describe(), s.key.Literal)
		case *topic:
			s.compareKey(b.describe(), s.key.Topic)
		case *headers:
			s.compareHeaders(b)
		}
	}
}

func (s *missSearch) compareKey(b topology.Binding, compare func(string) nearmiss.Miss) {
	s.comparisons += s.key.Work(b.Key)
	s.note(b, compare(b.Key), "")
}

// compareHeaders takes "all" for a near miss if every condition holds or nearly does, and "any" if one nearly does.
func (s *missSearch) compareHeaders(b *binding) {
	var total nearmiss.Miss
	var details []string
	for _, c := range b.rule.conditions {
		if s.comparisons += len(s.headers); s.exhausted() {
			return
		}
		miss, detail := s.headers.Condition(c.name, c.value)
		if b.rule.anyOf {
			s.note(b.describe(), miss, detail)
		} else if total = total.Plus(miss); detail != "" {
			details = append(details, detail)
		}
	}
	s.note(b.describe(), total, strings.Join(details, "; "))
}

func (s *missSearch) note(b topology.Binding, miss nearmiss.Miss, detail string) {
	if miss.Near() && !s.trace.reached(place{b.Destination, b.ToExchange}) {
		s.found = append(s.found, rankedMiss{b, miss, detail})
	}
}

func (s *missSearch) nearest() (misses []topology.NearMiss) {
	slices.SortFunc(s.found, func(a, b rankedMiss) int {
		return cmp.Or(cmp.Compare(a.miss.Cost, b.miss.Cost), cmp.Compare(a.binding.Source, b.binding.Source),
			cmp.Compare(a.binding.Key, b.binding.Key), cmp.Compare(a.binding.Destination, b.binding.Destination),
			cmp.Compare(a.detail, b.detail))
	})
	for _, f := range s.found[:min(len(s.found), maxNearMisses)] {
		if f.detail == "" {
			f.detail = fmt.Sprintf("the routing key %q differs from the binding key %q by %s", s.routingKey, f.binding.Key, f.miss)
		}
		misses = append(misses, topology.NearMiss{Binding: f.binding, Differences: f.miss.Kinds(), Detail: f.detail})
	}
	return misses
}
