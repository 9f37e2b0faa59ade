package placement

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Member is a member, its state and its load.
type Member struct {
	topology.Member
	// Up means that it can take work now. Absent means that it has been down for long.
	Up, Absent      bool
	Replicas, Leads int
}

func (m *Member) canHold() bool { return m.Up && !m.Leaving }
func (m *Member) canLead() bool { return m.canHold() && !m.Draining }

// Place picks the nodes of a new queue, its leader first, and adds it to their load.
func Place(members []*Member, size int) []ids.Node {
	candidates := slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.Leaving })
	if len(candidates) == 0 {
		candidates = slices.Clone(members) // A queue has to live somewhere.
	}
	if len(candidates) == 0 {
		return nil
	}
	first := slices.MinFunc(candidates, func(a, b *Member) int {
		return cmp.Or(prefer(a.Up, b.Up), prefer(a.canLead(), b.canLead()), a.Leads-b.Leads, a.Replicas-b.Replicas)
	})
	first.Leads++
	var chosen group
	for len(chosen) < size && len(candidates) > 0 {
		next := slices.MinFunc(candidates, func(a, b *Member) int {
			return cmp.Or(prefer(a == first, b == first), prefer(a.Up, b.Up), chosen.beside(a)-chosen.beside(b), a.Replicas-b.Replicas)
		})
		chosen, candidates = append(chosen, next), slices.DeleteFunc(candidates, func(m *Member) bool { return m == next })
	}
	nodes := make([]ids.Node, len(chosen))
	for i, member := range chosen {
		member.Replicas++
		nodes[i] = member.ID
	}
	return nodes
}

// prefer orders true before false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
