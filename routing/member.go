package routing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Members returns the cluster's members by id, in a slice that the caller may keep and alter.
func (t *Table) Members() []topology.Member { return slices.Clone(*t.state.Load().members.Load()) }

// Member returns one member.
func (t *Table) Member(node ids.Node) (topology.Member, bool) { return t.state.Load().member(node) }

// Ended reports whether an incarnation is known to be over. It is false for one that began
// after the table's version.
func (t *Table) Ended(sender ids.Sender) bool { return t.state.Load().ended(sender) }

func (s *state) ended(sender ids.Sender) bool {
	// The version is read first: the members are at least as new.
	return uint64(sender.Incarnation) <= s.version.Load() && !s.live(sender)
}

func (s *state) live(sender ids.Sender) bool {
	m, _ := s.member(sender.Node)
	return m.Live && m.Incarnation == sender.Incarnation
}

func (s *state) member(node ids.Node) (topology.Member, bool) {
	for _, m := range *s.members.Load() {
		if m.ID == node {
			return m, true
		}
	}
	return topology.Member{}, false
}

// replaceMember publishes a list without the node, or with the given entry in its place.
func (s *state) replaceMember(node ids.Node, notice *topology.Notice, with ...topology.Member) {
	members := slices.DeleteFunc(slices.Clone(*s.members.Load()), func(m topology.Member) bool { return m.ID == node })
	members = append(members, with...)
	slices.SortFunc(members, func(a, b topology.Member) int { return cmp.Compare(a.ID, b.ID) })
	s.members.Store(&members)
	notice.Members = true
}

func (s *state) beginIncarnation(c topology.BeginIncarnation) plan {
	m, _ := s.member(c.Node)
	m.ID, m.Name, m.Incarnation, m.Live = c.Node, c.Name, ids.Incarnation(s.next()), true
	m.Draining, m.UntilRestart = m.Draining && !m.UntilRestart, false
	return plan{do: func(notice *topology.Notice) {
		s.takeFrom(c.Node, notice)
		delete(s.removed, c.Node)
		s.replaceMember(c.Node, notice, m)
	}}
}

func (s *state) endIncarnation(c topology.EndIncarnation) plan {
	if !s.live(c.Sender) {
		return plan{}
	}
	m, _ := s.member(c.Sender.Node)
	return plan{do: func(notice *topology.Notice) { s.endMember(m, notice) }}
}

func (s *state) endMember(m topology.Member, notice *topology.Notice) {
	s.takeFrom(m.ID, notice)
	m.Live = false
	s.replaceMember(m.ID, notice, m)
}

// takeFrom ends what belongs to a node's incarnation.
func (s *state) takeFrom(node ids.Node, notice *topology.Notice) {
	s.dropClaims(node)
	s.removeQueues(slices.Collect(maps.Keys(s.exclusive[node])), withRestart, notice)
	delete(s.exclusive, node)
}

func (s *state) setMemberState(c topology.SetMemberState) (plan, error) {
	m, ok := s.member(c.Node)
	if !ok {
		return plan{}, errs.New(errs.NotFound, "node %s is not a member of the cluster", c.Node)
	}
	was := m
	if m.Draining, m.Leaving, m.UntilRestart = c.Draining, c.Leaving, c.UntilRestart; m == was {
		return plan{}, nil
	}
	return plan{do: func(notice *topology.Notice) { s.replaceMember(c.Node, notice, m) }}, nil
}

func (s *state) setZone(c topology.SetZone) plan {
	m, ok := s.member(c.Node)
	if !ok || m.Zone == c.Zone {
		return plan{}
	}
	m.Zone = c.Zone
	return plan{do: func(notice *topology.Notice) { s.replaceMember(c.Node, notice, m) }}
}

// mostNeededFirst orders the replicas of a queue that is to shrink, since it drops them from the end.
// The first stays first. Then come those that run, from the zones that have fewest so far.
func (s *state) mostNeededFirst(replicas []topology.Replica) []topology.Replica {
	ordered := slices.Clone(replicas)
	for i := 1; i < len(ordered); i++ {
		cost := func(r topology.Replica) (crowding int) {
			m, _ := s.member(r.Node)
			if !m.Live || m.Leaving {
				return len(ordered)
			}
			for _, earlier := range ordered[:i] {
				if other, _ := s.member(earlier.Node); m.Zone != "" && other.Zone == m.Zone {
					crowding++
				}
			}
			return crowding
		}
		next := slices.MinFunc(ordered[i:], func(a, b topology.Replica) int { return cost(a) - cost(b) })
		ordered = slices.Insert(slices.DeleteFunc(ordered, func(r topology.Replica) bool { return r == next }), i, next)
	}
	return ordered
}

func (s *state) removeMember(c topology.RemoveMember) plan {
	if _, ok := s.member(c.Node); !ok {
		return plan{}
	}
	return plan{do: func(notice *topology.Notice) {
		s.removed[c.Node] = true
		s.takeFrom(c.Node, notice)
		for stone := range s.tombstones.values() {
			s.clearTombstone(stone.Queue, c.Node)
		}
		s.replaceMember(c.Node, notice)
	}}
}

func (s *state) startCold(notice *topology.Notice) {
	var transient []*queue
	for q := range s.queues.values() {
		if !q.Load().Durable {
			transient = append(transient, q)
		}
	}
	s.removeQueues(transient, withRestart, notice)
	for v := range s.vhosts.values() {
		for x := range v.exchanges.values() {
			if !x.Durable {
				v.removeBindings(v.detach(x))
			}
		}
	}
	for _, m := range *s.members.Load() {
		s.endMember(m, notice)
	}
	s.coldStart.Store(uint64(s.next()))
}
