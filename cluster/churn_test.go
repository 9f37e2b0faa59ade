package cluster

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

// Each round strikes one node, mostly the catalog's leader, in the midst of binds through all the others.
func TestAnsweredBindsSurviveFaultAfterFault(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	a, b, c := trio(t)
	nodes := []*node{a, b, c, joined(t, "d", a)}
	a.must(transient("q"))
	var keys atomic.Int64
	for range 12 {
		random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		for i, n := range nodes[:3] {
			if n.catalog.Leading() {
				nodes[0], nodes[i] = n, nodes[0]
			}
		}
		victim, others := nodes[0], nodes[1:]
		lives, before := senders(others...), keys.Load()
		stop := bindThrough(t, others, &keys)
		t.Cleanup(stop)
		eventually(t, "binds are under way", func() bool { return keys.Load() > before+5 })
		switch random.IntN(3) {
		case 0:
			victim.stop()
			victim.restart(others[0])
		case 1:
			victim.kill()
			victim.restart(others[0])
		case 2:
			mend := victim.cut(others...)
			eventually(t, "the others have a leader", func() bool {
				leader := others[0].Status().Leader
				return leader != 0 && leader != victim.id()
			})
			mend()
		}
		awaitLeases(t, victim)
		stop()
		equal(t, "the others' incarnations", senders(others...), lives)
	}
	awaitSameTables(t, nodes...)
	for key := range keys.Load() {
		equal(t, fmt.Sprint("binding ", key+1), a.routes(fmt.Sprint(key+1)), true)
	}
}

// bindThrough binds new keys through each node until stop is called, and checks the others after each answer.
func bindThrough(t *testing.T, nodes []*node, keys *atomic.Int64) (stop func()) {
	var over atomic.Bool
	var binders sync.WaitGroup
	for _, binder := range nodes {
		binders.Go(func() {
			for !over.Load() {
				key := fmt.Sprint(keys.Add(1))
				if result, err := binder.try(bind("q", key)); err != nil || !result.Changed {
					t.Errorf("binding %s through %s: %+v, %v", key, binder.name, result, err)
					return
				}
				for _, n := range nodes {
					if n.Leased() && !n.routes(key) {
						t.Errorf("%s has a lease and lacks binding %s", n.name, key)
					}
				}
			}
		})
	}
	return func() {
		over.Store(true)
		binders.Wait()
	}
}
