package routing

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Few names, so that changes collide.
var (
	someQueues    = []string{"q1", "q2", "q3", "q4", "q5"}
	someExchanges = []string{"x1", "x2", "x3", "x4", "amq.topic"}
	someKeys      = []string{"1", "2", "1.2", "#", "*.2"}
)

func randomChange(random *rand.Rand, f fixture) topology.Change {
	if random.IntN(4) == 0 || !f.HasVHost("/") {
		return randomAdministration(random)
	}
	node := pick[ids.Node](random, 1, 2, 3)
	member, _ := f.Member(node)
	owner := topology.Owner{Sender: ids.Sender{Node: node, Incarnation: member.Incarnation}}
	name, exchange := pick(random, someQueues...), pick(random, someExchanges...)
	q := f.Queue("/", name)
	if q == nil {
		c := pick(random, declareQueue(name), declareExclusive(name, owner))
		c.Durable, c.Arguments = random.IntN(4) > 0, pick(random, nil, amqp.Table{"x-queue-type": "quorum"})
		return c
	}
	x := declareExchange(exchange, pick(random, directType, fanoutType, topicType, headersType, consistentHashType),
		pick(random, nil, amqp.Table{"alternate-exchange": pick(random, someExchanges...)}))
	x.Exchange.Durable, x.Exchange.AutoDelete = random.IntN(4) > 0, random.IntN(2) > 0
	key := pick(random, someKeys...)
	b := pick(random, bind(exchange, key, name), bindExchange(exchange, key, pick(random, someExchanges...)))
	b.Connection, b.Binding.Arguments = q.Owner, pick(random, nil, amqp.Table{"h": int8(1)})
	if random.IntN(5) > 0 {
		return pick[topology.Change](random, x, b, b, topology.Unbind(b))
	}
	return pick[topology.Change](random,
		topology.DeleteQueue{ID: q.ID}, topology.DeleteExchange{VHost: "/", Name: exchange},
		topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: []topology.Replica{{Node: node}}},
		topology.ClearTombstones{Node: node, Queues: []ids.Queue{q.ID - 1, q.ID - 2}},
		topology.BeginIncarnation{Node: node}, topology.BeginIncarnation{Node: node}, topology.EndIncarnation{Sender: owner.Sender},
		topology.SetMemberState{Node: node, Draining: true}, topology.RemoveMember{Node: node}, topology.ColdStart{})
}

// One table gets the changes as they are. The other gets them decoded, and is often rebuilt from an export.
func TestTablesGivenTheSameChangesAgree(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random, a, b := rand.New(rand.NewPCG(seed, 0)), newFixture(t), newFixture(t)
			var noticeA, noticeB topology.Notice
			a.Watch(func(n topology.Notice) { noticeA = n })
			b.Watch(func(n topology.Notice) { noticeB = n })
			for step := range 600 {
				if step%25 == 0 {
					if err := b.Import(bytes.NewReader(b.export())); err != nil || !noticeB.Reset {
						t.Fatalf("import: %v, notice %+v", err, noticeB)
					}
					noticeB = noticeA
				}
				change := randomChange(random, a)
				decoded, err := topology.UnmarshalChange(topology.MarshalChange(change))
				if err != nil {
					t.Fatal(err)
				}
				checked, gotA, gotB := fmt.Sprint(a.Check(change)), fmt.Sprint(a.Apply(change)), fmt.Sprint(b.Apply(decoded))
				if checked != gotA || gotA != gotB || !reflect.DeepEqual(noticeA, noticeB) {
					t.Fatalf("step %d, %#v: checked %s, applied %s %v and %s %v", step, change, checked, gotA, noticeA, gotB, noticeB)
				}
				expectSame(t, random, a, b)
			}
		})
	}
}

func expectSame(t *testing.T, random *rand.Rand, a, b fixture) {
	t.Helper()
	if !bytes.Equal(a.export(), b.export()) {
		t.Fatalf("exports differ at version %d", a.Version())
	}
	for _, exchange := range someExchanges {
		m := withHeaders(exchange, pick(random, nil, amqp.Table{"h": int32(1)}))
		m.Key = []byte(pick(random, someKeys...))
		b.expect(m, a.route(m)...)
	}
	for _, name := range someQueues {
		if !reflect.DeepEqual(a.Queue("/", name), b.Queue("/", name)) {
			t.Fatalf("%+v differs from %+v", a.Queue("/", name), b.Queue("/", name))
		}
	}
	for node := range ids.Node(4) {
		if fmt.Sprint(a.Load(node)) != fmt.Sprint(b.Load(node)) {
			t.Fatalf("the load of node %d differs", node)
		}
	}
}

func TestADamagedExportIsRefusedWhole(t *testing.T) {
	source, _ := furnished(t)
	export, f := source.export(), newFixture(t)
	for i := range export {
		flipped := slices.Clone(export)
		flipped[i] ^= 0x80
		if f.Import(bytes.NewReader(export[:i])) == nil || f.Import(bytes.NewReader(flipped)) == nil {
			t.Fatalf("damage at byte %d went unnoticed", i)
		}
	}
	if f.Version() != 0 {
		t.Error("a failed import changed the table")
	}
}

func TestReadersNeverMissASteadyBinding(t *testing.T) {
	f := newFixture(t)
	exchanges := []string{"amq.direct", "amq.fanout", "amq.topic", "amq.headers"}
	f.queues("steady", "a", "b", "c")
	var done atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer done.Store(true)
	for _, exchange := range exchanges {
		f.apply(bind(exchange, "k.1", "a"), bind(exchange, "k.1", "steady"))
		readers.Go(func() {
			for !done.Load() {
				if got := f.route(message(exchange, "k.1")); !slices.Contains(got, "steady") || f.Queue("/", "steady") == nil {
					t.Errorf("%s reached only %q", exchange, got)
					return
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 0))
	for step := range 5000 {
		name := pick(random, "a", "b", "c")
		b := bind(pick(random, exchanges...), pick(random, "k.1", "k", "k.1.2", "k.*", "#.1"), name)
		f.apply(pick[topology.Change](random, b, topology.Unbind(b)))
		if step%50 == 49 {
			f.apply(topology.DeleteQueue{ID: f.Queue("/", name).ID}, declareQueue(name))
		}
		if step%500 == 499 {
			if err := f.Import(bytes.NewReader(f.export())); err != nil {
				t.Fatal(err)
			}
		}
	}
}
