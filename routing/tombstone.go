package routing

import (
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Tombstone returns the tombstone of a deleted queue, while some node has yet to free its copy.
func (t *Table) Tombstone(id ids.Queue) (topology.Tombstone, bool) {
	if stone := t.state.Load().tombstones.get(id); stone != nil {
		return *stone, true
	}
	return topology.Tombstone{}, false
}

// Tombstones yields every tombstone, in no particular order.
func (t *Table) Tombstones() iter.Seq[topology.Tombstone] {
	return func(yield func(topology.Tombstone) bool) {
		for stone := range t.state.Load().tombstones.values() {
			if !yield(*stone) {
				return
			}
		}
	}
}

// removal is why a queue is deleted.
type removal bool

const (
	onRequest   removal = false
	withRestart removal = true
)

func (s *state) bury(q *topology.Queue, why removal) {
	var nodes []ids.Node
	for _, replica := range q.Replicas {
		// A removed node would never answer, and the tombstone would stay for good. A relay has nothing to free.
		if !s.removed[replica.Node] && !q.Behaviour.Relay && !slices.Contains(nodes, replica.Node) {
			nodes = append(nodes, replica.Node)
		}
	}
	stone := topology.Tombstone{Queue: q.ID, Nodes: nodes, VHost: q.VHost, Name: q.Name}
	if why == withRestart && len(nodes) > 0 {
		stone.Counter = nodes[0]
	}
	s.setTombstone(stone)
}

func (s *state) setTombstone(stone topology.Tombstone) {
	if len(stone.Nodes) == 0 {
		s.tombstones.delete(stone.Queue)
		return
	}
	s.tombstones.set(stone.Queue, &stone)
}

func (s *state) clearTombstones(c topology.ClearTombstones) plan {
	if !slices.ContainsFunc(c.Queues, func(id ids.Queue) bool { return s.awaits(id, c.Node) }) {
		return plan{}
	}
	return plan{do: func(*topology.Notice) {
		for _, id := range c.Queues {
			s.clearTombstone(id, c.Node)
		}
	}}
}

func (s *state) awaits(id ids.Queue, node ids.Node) bool {
	stone := s.tombstones.get(id)
	return stone != nil && slices.Contains(stone.Nodes, node)
}

func (s *state) clearTombstone(id ids.Queue, node ids.Node) {
	if s.awaits(id, node) {
		stone := *s.tombstones.get(id)
		stone.Nodes = slices.DeleteFunc(slices.Clone(stone.Nodes), func(n ids.Node) bool { return n == node })
		s.setTombstone(stone)
	}
}
