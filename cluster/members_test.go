package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func holders(queue *topology.Queue) (nodes []ids.Node) {
	for _, replica := range queue.Replicas {
		nodes = append(nodes, replica.Node)
	}
	slices.Sort(nodes)
	return nodes
}

// finishMoves does what the queues' leaders would: each drops a last replica that is a fourth or is leaving.
func (n *node) finishMoves() {
	for _, queue := range slices.Collect(n.table.Queues()) {
		last := len(queue.Replicas) - 1
		if member, _ := n.table.Member(queue.Replicas[last].Node); last >= 3 || last > 0 && member.Leaving {
			n.must(topology.PlaceQueue{ID: queue.ID, Was: queue.Replicas, Replicas: queue.Replicas[:last]})
		}
	}
}

func (n *node) declare(count int) {
	for i := range count {
		n.must(durable(fmt.Sprint("q", i)))
	}
}

// awaitLoads waits until every member has at least so many replicas and leads.
func (n *node) awaitLoads(replicas, leads int) {
	n.t.Helper()
	eventually(n.t, "the queues are spread", func() bool {
		n.finishMoves()
		return !slices.ContainsFunc(n.Status().Members, func(m MemberStatus) bool { return m.Replicas < replicas || m.Leads < leads })
	})
}

func TestClusterGrowsFromOneToThreeToFive(t *testing.T) {
	t.Parallel()
	a := newNode(t, "a").start()
	a.declare(15)
	awaitLeases(t, a)
	life := a.Sender()

	b, c := joined(t, "b", a), joined(t, "c", a)
	awaitVoters(t, a, b, c)
	a.awaitLoads(15, 5)

	d, e := joined(t, "d", b), joined(t, "e", c)
	a.awaitLoads(8, 2)
	awaitVoters(t, a, b, c, d, e)
	equal(t, "the first node's incarnation", a.Sender(), life)

	a.kill()
	e.must(durable("after"))
	awaitSameTables(t, b, c, d, e)
}

func TestDrainingNodeLeadsNothing(t *testing.T) {
	t.Parallel()
	a, b, _ := trio(t)
	a.declare(6)
	a.awaitLoads(6, 2)

	b.must(topology.SetMemberState{Node: a.id(), Draining: true})
	b.must(durable("new"))
	eventually(t, "it leads nothing", func() bool {
		replicas, leads := b.table.Load(a.id())
		return replicas == 7 && leads == 0 && !a.catalog.Leading()
	})

	b.must(topology.SetMemberState{Node: a.id()})
	b.awaitLoads(7, 2)
}

func TestLeavingNodeHandsOverAndIsRemoved(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 4} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			leaver, b, c := trio(t)
			rest := []*node{b, c}
			if size == 4 {
				rest = append(rest, joined(t, "d", b))
			}
			b.declare(6)
			b.must(topology.SetMemberState{Node: leaver.id(), Leaving: true})
			eventually(t, "it is removed", func() bool {
				b.finishMoves()
				return len(b.table.Members()) == len(rest)
			})
			leaver.failure("was removed from the cluster")
			equal(t, "its lease", leaver.Leased(), false)
			awaitVoters(t, rest...)
			b.awaitLoads(6, 1)

			leaver.stop()
			leaver.start().failure("was removed from the cluster")
		})
	}
}

func TestDeadVoterIsRemovedAndReplaced(t *testing.T) {
	t.Parallel()
	a, b, dead := trio(t)
	a.declare(3)
	d, id := joined(t, "d", a), dead.id()
	dead.kill()
	eventually(t, "the leader misses it", func() bool { return !a.mesh.Reachable(id) })

	_, err := a.try(topology.RemoveMember{Node: b.id()})
	equal(t, "removing the majority", code(err), errs.Invalid)
	d.must(topology.RemoveMember{Node: id})
	awaitVoters(t, a, b, d)
	a.awaitLoads(3, 1)
}

func TestLastNodeCannotBeRemoved(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alone").start()
	_, err := n.try(topology.RemoveMember{Node: n.id()})
	refused(t, err, "no running majority", "add a node")
}

func TestSpareMemberTakesTheSeatOfAnAbsentVoter(t *testing.T) {
	t.Parallel()
	a, b, absent := trio(t)
	spare := joined(t, "spare", a)
	absent.kill()
	awaitVoters(t, a, b, spare)

	awaitLeases(t, absent.start())
	a.stop()
	absent.must(durable("q"))
	eventually(t, "it notes that its catalog is out of date", func() bool { return absent.dir.Identity().NonVoter })
	absent.stop()
	_, err := recoverFrom(t, absent.path)
	refused(t, err, "no current copy")
}
