package placement

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// maxSteps bounds one round, since each step may wake a sleeping queue.
	maxSteps = 64
	// maxMoves bounds the queues that are copying themselves to a further member at any time.
	maxMoves = 8
	// slackDivisor tolerates an imbalance of a tenth, so that queues coming and going move nothing.
	slackDivisor = 10
)

// Plan is one round of rebalancing.
type Plan struct {
	// Steps each add or drop one replica of a queue, or reorder them.
	Steps []topology.PlaceQueue
	// Vacated are the leaving members that hold no replica.
	Vacated []ids.Node
}

// A rule returns a queue's next replicas, or nil if it has nothing to change.
type rule func(replicas []topology.Replica, size int) []topology.Replica

type planner struct {
	members []*Member
	zoned   bool // some member has a zone
	moves   int
}

// Rebalance plans the next round. It counts the members' load itself, leaving out exclusive queues,
// which never move.
func Rebalance(members []*Member, queues []*topology.Queue) Plan {
	queues = slices.DeleteFunc(slices.Clone(queues), (*topology.Queue).Exclusive)
	p := &planner{members: members}
	for _, member := range members {
		member.Replicas, member.Leads = 0, 0
		p.zoned = p.zoned || member.Zone != ""
	}
	holding := map[ids.Node]bool{}
	for _, queue := range queues {
		p.count(queue.Replicas, queue.Size(), 1)
		for _, replica := range queue.Replicas {
			holding[replica.Node] = true
		}
	}
	var plan Plan
	for _, member := range members {
		if member.Leaving && !holding[member.ID] {
			plan.Vacated = append(plan.Vacated, member.ID)
		}
	}
	// Safety first: no queue is moved for balance while another waits for a copy.
	stepped := map[ids.Queue]bool{}
	for _, rule := range []rule{p.repair, p.evacuate, p.spreadZones, p.spreadReplicas, p.spreadLeaders} {
		for _, queue := range queues {
			if stepped[queue.ID] || len(plan.Steps) == maxSteps || len(queue.Replicas) == 0 {
				continue
			}
			if next := rule(queue.Replicas, queue.Size()); next != nil {
				stepped[queue.ID] = true
				p.count(queue.Replicas, queue.Size(), -1)
				p.count(next, queue.Size(), 1)
				plan.Steps = append(plan.Steps, topology.PlaceQueue{ID: queue.ID, Was: queue.Replicas, Replicas: next})
			}
		}
	}
	return plan
}

func (p *planner) member(node ids.Node) *Member {
	if i := slices.IndexFunc(p.members, func(m *Member) bool { return m.ID == node }); i >= 0 {
		return p.members[i]
	}
	return nil
}

// count adds a queue to the load, or takes it off. Replicas beyond its size are on their way out and do not count.
func (p *planner) count(replicas []topology.Replica, size, sign int) {
	if len(replicas) > size {
		replicas = replicas[:size]
		if p.allUp(replicas) { // A move that waits for a member must not block the others.
			p.moves += sign
		}
	}
	for i, replica := range replicas {
		if member := p.member(replica.Node); member != nil {
			member.Replicas += sign
			if i == 0 {
				member.Leads += sign
			}
		}
	}
}

func (p *planner) allUp(replicas []topology.Replica) bool {
	return !p.any(replicas, func(m *Member) bool { return m == nil || !m.Up })
}

func (p *planner) any(replicas []topology.Replica, matches func(*Member) bool) bool {
	return p.index(replicas, matches) >= 0
}

// index finds a replica by its member, which is nil if it has been removed.
func (p *planner) index(replicas []topology.Replica, matches func(*Member) bool) int {
	return slices.IndexFunc(replicas, func(r topology.Replica) bool { return matches(p.member(r.Node)) })
}

func holds(replicas []topology.Replica, member *Member) bool {
	return slices.ContainsFunc(replicas, func(r topology.Replica) bool { return r.Node == member.ID })
}

func (p *planner) group(replicas []topology.Replica) group {
	g := make(group, len(replicas))
	for i, replica := range replicas {
		g[i] = p.member(replica.Node)
	}
	return g
}

// successor returns the best member to take the place of one replica now, or nil.
func (p *planner) successor(replicas []topology.Replica, i int) *Member {
	others := slices.DeleteFunc(slices.Clone(p.members), func(m *Member) bool {
		return m.ID == replicas[i].Node || m.Draining && len(replicas) == 1
	})
	return p.group(without(replicas, i)).spare(others)
}

func without(replicas []topology.Replica, i int) []topology.Replica {
	return slices.Delete(slices.Clone(replicas), i, i+1)
}

// repair drops a replica on a removed member, or adds one to a queue that is short.
func (p *planner) repair(replicas []topology.Replica, size int) []topology.Replica {
	if !p.any(replicas, func(m *Member) bool { return m != nil }) {
		return nil // There is nothing to copy from.
	}
	if i := p.index(replicas, func(m *Member) bool { return m == nil }); i >= 0 {
		return without(replicas, i)
	}
	if len(replicas) >= size {
		return nil
	}
	if spare := p.group(replicas).spare(p.members); spare != nil {
		return append(slices.Clone(replicas), topology.Replica{Node: spare.ID})
	}
	return nil
}

// move adds a replica and puts the one that is to go last, for the queue's leader to drop.
func (p *planner) move(replicas []topology.Replica, size, i int, to *Member) []topology.Replica {
	if len(replicas) != size || to == nil || p.moves >= maxMoves {
		return nil
	}
	return append(without(replicas, i), topology.Replica{Node: to.ID}, replicas[i])
}

// evacuate moves a replica off a leaving member. With no member left to take it, it only goes last.
// A queue's only replica also leaves a member that is drained, since no other could lead it.
func (p *planner) evacuate(replicas []topology.Replica, size int) []topology.Replica {
	leaving := func(m *Member) bool { return m != nil && (m.Leaving || size == 1 && m.Draining && m.Up) }
	i := p.index(replicas, leaving)
	if i < 0 || len(replicas) > size {
		return nil
	}
	if slices.ContainsFunc(p.members, func(m *Member) bool { return !m.Leaving && !holds(replicas, m) }) {
		return p.move(replicas, size, i, p.successor(replicas, i))
	}
	if p.any(replicas[len(replicas)-1:], leaving) {
		return nil
	}
	return append(without(replicas, i), replicas[i])
}

func exceeds(load, other int) bool { return load > other+1+other/slackDivisor }

// spreadZones moves a replica out of the most crowded zone.
func (p *planner) spreadZones(replicas []topology.Replica, size int) []topology.Replica {
	if !p.zoned || !p.allUp(replicas) {
		return nil
	}
	g := p.group(replicas)
	crowded := slices.MaxFunc(g, func(a, b *Member) int { return cmp.Or(g.beside(a)-g.beside(b), a.Replicas-b.Replicas) })
	i := slices.Index(g, crowded)
	if to := p.successor(replicas, i); to != nil && g.gain(crowded, to) > 0 {
		return p.move(replicas, size, i, to)
	}
	return nil
}

// spreadReplicas makes the move that evens out the load most, of those that crowd no zone.
func (p *planner) spreadReplicas(replicas []topology.Replica, size int) []topology.Replica {
	if len(replicas) >= len(p.members) || !p.allUp(replicas) {
		return nil
	}
	g, from, widest := p.group(replicas), 0, 0
	var to *Member
	for _, spare := range p.members {
		if !spare.canLead() || slices.Contains(g, spare) {
			continue
		}
		for i, m := range slices.Backward(g) {
			if gap := m.Replicas - spare.Replicas; gap > widest && exceeds(m.Replicas, spare.Replicas) && g.gain(m, spare) >= 0 {
				from, to, widest = i, spare, gap
			}
		}
	}
	return p.move(replicas, size, from, to)
}

// spreadLeaders puts another replica first. A member that is only briefly down keeps its queues.
func (p *planner) spreadLeaders(replicas []topology.Replica, size int) []topology.Replica {
	first := p.member(replicas[0].Node)
	if first == nil {
		return nil
	}
	var best *Member
	for _, replica := range replicas[1:min(size, len(replicas))] {
		if m := p.member(replica.Node); m != nil && m.canLead() && (best == nil || m.Leads < best.Leads) {
			best = m
		}
	}
	unfit := first.Draining || first.Leaving || first.Absent
	if best == nil || !unfit && (!first.Up || !exceeds(first.Leads, best.Leads)) {
		return nil
	}
	i := p.index(replicas, func(m *Member) bool { return m == best })
	return slices.Insert(without(replicas, i), 0, replicas[i])
}
