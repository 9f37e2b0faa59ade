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
	zones   []string // of the members by id, repeated
}

func (w *world) join() {
	w.lastID++
	w.members = append(w.members, &Member{Member: topology.Member{ID: w.lastID}, Up: true})
	if len(w.zones) > 0 {
		w.members[len(w.members)-1].Zone = w.zones[int(w.lastID)%len(w.zones)]
	}
}

func (w *world) forget(node ids.Node) {
	w.members = slices.DeleteFunc(w.members, func(m *Member) bool { return m.ID == node })
}

func (w *world) declare(count int) { w.declareOf(topology.DefaultSize, count) }

func (w *world) declareOf(size, count int) {
	for range count {
		queue := &topology.Queue{ID: ids.Queue(len(w.queues)), Behaviour: &topology.Behaviour{GroupSize: size}}
		for _, node := range Place(w.members, size) {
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
		if m := view.member(queue.Replicas[last].Node); last >= queue.Size() || last > 0 && m != nil && m.Leaving {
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

func (w *world) rest() {
	for rounds := 0; w.round(); rounds++ {
		w.expect(rounds < 200, "rebalancing does not end")
	}
	for _, queue := range w.queues {
		w.expect(len(queue.Replicas) == min(queue.Size(), len(w.members)), "a queue has the wrong number of replicas")
	}
}

func (w *world) settle() {
	w.rest()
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

// leastCrowding is the most replicas in one zone, at best. It fills the zones in turns.
func leastCrowding(members []*Member, size int) (most int) {
	for placed := 0; placed < min(size, len(members)); {
		most, placed = most+1, 0
		taken := map[string]int{}
		for _, m := range members {
			if taken[m.Zone]++; taken[m.Zone] <= most {
				placed++
			}
		}
	}
	return most
}

func (w *world) expectZonesSpread() {
	w.t.Helper()
	view := &planner{members: w.members}
	for _, queue := range w.queues {
		inZone := map[string]int{}
		for _, m := range view.group(queue.Replicas) {
			inZone[m.Zone]++
			w.expect(inZone[m.Zone] <= leastCrowding(w.members, queue.Size()), "a zone holds more of a queue than it must")
		}
	}
}

func TestQueuesKeepTheirSizeAndSpreadOverZones(t *testing.T) {
	for seed := range uint64(300) {
		random, w := rand.New(rand.NewPCG(seed, 0)), &world{t: t, seed: seed}
		anyZone, anySize := func() string { return string('a' + rune(random.IntN(4))) }, func() int { return 1 + 2*random.IntN(4) }
		for range 9 {
			w.zones = append(w.zones, anyZone())
		}
		w.join()
		for range 20 {
			some := w.members[random.IntN(len(w.members))]
			switch action := random.IntN(8); {
			case action < 2:
				w.declareOf(anySize(), random.IntN(15))
				w.expectZonesSpread()
			case len(w.members) < 3 || action < 5 && len(w.members) < 9:
				w.join()
			case action == 5:
				some.Leaving = true
			case action == 6:
				some.Zone = anyZone()
			default:
				for _, queue := range w.queues {
					queue.Behaviour.GroupSize = anySize()
				}
			}
			w.rest()
			w.expectZonesSpread()
		}
	}
}

func TestOnlyReplicaLeavesADrainedMember(t *testing.T) {
	w := &world{t: t}
	for range 3 {
		w.join()
	}
	w.declareOf(1, 30)
	w.members[0].Draining = true
	w.rest()
	w.expect(w.members[0].Replicas == 0, "a drained member holds a queue's only replica")
}

func TestVotersAreSpreadOverZones(t *testing.T) {
	w := &world{t: t, zones: []string{"c", "a", "a", "b", "b"}}
	for range 5 {
		w.join()
	}
	a1, a2, b1, b2, c := w.members[0], w.members[1], w.members[2], w.members[3], w.members[4]
	crowded := []*Member{a1, a2, b1}
	w.expect(NextVoter(w.members, crowded) == c && Spreads(crowded, c) && !Spreads(crowded, b2), "the empty zone should get a voter")
	w.expect(SurplusVoter(append(crowded, c)).Zone == "a", "the crowded zone should lose one")
	b1.Up = false
	w.expect(SurplusVoter(append(crowded, c)) == b1 && !Spreads(crowded, c), "a voter that is down goes first, and no other is moved meanwhile")
}
