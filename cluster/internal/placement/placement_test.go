package placement

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// world is members and queues, whose leaders finish each move a round later.
type world struct {
	t       *testing.T
	seed    uint64
	members []*Member
	queues  []*topology.Queue
	lastID  ids.Node
}

func (w *world) join() {
	w.lastID++
	w.members = append(w.members, &Member{Member: topology.Member{ID: w.lastID}, Up: true})
}

func (w *world) forget(node ids.Node) {
	w.members = slices.DeleteFunc(w.members, func(m *Member) bool { return m.ID == node })
}

func (w *world) declare(count int) {
	for range count {
		queue := &topology.Queue{ID: ids.Queue(len(w.queues))}
		for _, node := range Place(w.members) {
			queue.Replicas = append(queue.Replicas, topology.Replica{Node: node})
		}
		w.queues = append(w.queues, queue)
	}
}

func (w *world) expect(holds bool, what string) {
	w.t.Helper()
	if !holds {
		w.t.Fatalf("seed %d: %s", w.seed, what)
	}
}

func lacking(from, in []topology.Replica) int {
	return len(slices.DeleteFunc(slices.Clone(from), func(r topology.Replica) bool { return slices.Contains(in, r) }))
}

// round rebalances once and says whether anything happened.
func (w *world) round() (busy bool) {
	view := &planner{members: w.members}
	for _, queue := range w.queues {
		last := len(queue.Replicas) - 1
		if m := view.member(queue.Replicas[last].Node); last >= Replicas || last > 0 && m != nil && m.Leaving {
			queue.Replicas, busy = queue.Replicas[:last], true
		}
	}
	plan := Rebalance(w.members, w.queues)
	w.expect(len(plan.Steps) <= maxSteps, "too many steps")
	for _, step := range plan.Steps {
		w.expect(lacking(step.Was, step.Replicas)+lacking(step.Replicas, step.Was) <= 1, "a step changes two replicas")
		for i, replica := range step.Replicas {
			w.expect(slices.Index(step.Replicas, replica) == i, "a node holds two replicas")
		}
		for _, replica := range step.Was {
			w.expect(view.member(replica.Node) == nil || slices.Contains(step.Replicas, replica), "a member's replica is dropped")
		}
		w.queues[step.ID].Replicas = step.Replicas
	}
	for _, node := range plan.Vacated {
		w.forget(node)
	}
	return busy || len(plan.Steps)+len(plan.Vacated) > 0
}

func (w *world) settle() {
	for rounds := 0; w.round(); rounds++ {
		w.expect(rounds < 200, "rebalancing does not end")
	}
	for _, queue := range w.queues {
		w.expect(len(queue.Replicas) == min(Replicas, len(w.members)), "a queue has the wrong number of replicas")
	}
	for _, m := range w.members {
		w.expect(!m.Leaving, "a leaving member remains")
		w.expect(!m.Draining || m.Leads == 0, "a draining member leads")
		for _, other := range w.members {
			w.expect(other.Draining || !exceeds(m.Replicas, other.Replicas), "replicas are uneven")
			// Leadership moves only among a queue's replicas, so it can stay two steps from even.
			w.expect(other.Draining || !exceeds(m.Leads, other.Leads+1+other.Leads/slackDivisor), "leaders are uneven")
		}
	}
}

func TestRebalancingEndsWithQueuesWholeAndSpread(t *testing.T) {
	for seed := range uint64(200) {
		random, w := rand.New(rand.NewPCG(seed, 0)), &world{t: t, seed: seed}
		w.join()
		for range 20 {
			some := w.members[random.IntN(len(w.members))]
			switch action := random.IntN(7); {
			case action < 2:
				w.declare(random.IntN(40))
			case len(w.members) < 3 || action < 4 && len(w.members) < 7:
				w.join()
			case action == 4:
				some.Leaving = true
			case action == 5:
				w.forget(some.ID)
			default:
				some.Draining = true
			}
			w.settle()
			some.Draining = false
			w.settle()
		}
	}
}

func TestMemberKeepsItsQueuesUntilItIsAbsent(t *testing.T) {
	w := &world{t: t}
	for range 4 {
		w.join()
	}
	w.declare(12)
	w.expect(!w.round(), "new queues are not balanced")
	down := w.members[0]
	down.Up = false
	w.expect(!w.round(), "a restart moves queues")
	w.declare(1)
	w.expect(!holds(w.queues[12].Replicas, down), "a new queue is placed on a member that is down")
	down.Absent = true
	w.round()
	w.expect(down.Leads == 0 && down.Replicas == 9, "an absent member should keep its replicas and lead none")
}
