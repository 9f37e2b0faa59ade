package machine

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

var (
	ordered          = queue.Settings{OrderBy: "routing-key"}
	sharedAndOrdered = queue.Settings{OrderBy: "routing-key", ShareBy: "header:h"}
)

// Stored labels must go on matching those of new messages.
func TestDigestsNeverChange(t *testing.T) {
	if got, want := labelsOf(&sharedAndOrdered, headOf("a", "abc")), (labels{key: 0xd24ec4f1a98c6e5b, tenant: 0x44bc2cf5ad770999}); got != want {
		t.Errorf("got %x, want %x", got, want)
	}
}

// auditor holds a machine to the promises by its events alone, where the model also says how they are kept.
type auditor struct {
	*testing.T
	*rand.Rand
	m            *Machine
	incarnations [3]ids.Incarnation
	keys         map[string][]queue.MessageID // unacknowledged, in order of arrival
	keyOf        map[queue.MessageID]string
	holders      map[queue.MessageID]ids.Node
	passedOver   map[string]int // deliveries to others while a tenant could have had one
	delivered    int
}

const auditedTenants, auditedLimit = 4, 3

func tenantOf(key string) string { return key[:1] }

func TestNoKeyIsOutOfOrderAndNoTenantStarves(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			a := &auditor{
				T: t, Rand: rand.New(rand.NewPCG(seed, 1)), m: New(), keys: map[string][]queue.MessageID{},
				keyOf: map[queue.MessageID]string{}, holders: map[queue.MessageID]ids.Node{}, passedOver: map[string]int{},
			}
			settings := sharedAndOrdered
			settings.ShareLimit, settings.MaxPriority = queue.LimitOf(auditedLimit), 3
			mustApply(t, a.m, 1, AppendConfigure(AppendHeader(nil, Header{Format: format.Second}), format.Second, 1, settings))
			for range 1000 {
				a.step()
			}
			if a.delivered < 300 {
				t.Errorf("only %d deliveries", a.delivered)
			}
		})
	}
}

func (a *auditor) step() {
	node := ids.Node(1 + a.IntN(3))
	var commands []testCommand
	if a.incarnations[node-1] == 0 || a.IntN(50) == 0 { // It is killed, and comes back.
		a.incarnations[node-1]++
		for id, holder := range a.holders {
			if holder == node {
				delete(a.holders, id)
			}
		}
		commands = append(commands, testCommand{op: opConsume, options: queue.ConsumerOptions{Limit: 2}})
	} else if held := a.heldBy(node); len(held) > 0 && a.IntN(3) > 0 {
		id, how := held[a.IntN(len(held))], []queue.Settlement{queue.Ack, queue.Ack, queue.Ack, queue.Requeue}[a.IntN(4)]
		if delete(a.holders, id); how == queue.Ack {
			a.keys[a.keyOf[id]] = a.keys[a.keyOf[id]][1:]
		}
		commands = append(commands, testCommand{op: opSettle, how: how, messages: []queue.MessageID{id}})
	} else {
		for range 1 + a.IntN(6) { // The first tenant floods.
			key := fmt.Sprint(max(a.IntN(3*auditedTenants)-2*auditedTenants, 0), "-", a.IntN(6))
			commands = append(commands, testCommand{op: opPublish, routingKey: key, header: tenantOf(key), meta: queue.Meta{HasPriority: true, Priority: uint8(a.IntN(4))}})
		}
	}
	a.commit(node, commands)
	if a.IntN(20) == 0 {
		a.m = restored(a, a.m)
	}
}

func (a *auditor) heldBy(node ids.Node) (held []queue.MessageID) {
	for id, holder := range a.holders {
		if holder == node {
			held = append(held, id)
		}
	}
	slices.Sort(held)
	return held
}

func (a *auditor) commit(node ids.Node, commands []testCommand) {
	h := BatchHeader{Sender: ids.Sender{Node: node, Incarnation: a.incarnations[node-1]}, Sequence: 1}
	told := map[ids.Sender]uint64{}
	for _, p := range a.m.Senders() {
		if told[p.Sender] = p.LastEvent; p.Sender == h.Sender {
			h.Sequence, h.EventsSeen = p.Applied+1, p.LastEvent
		}
	}
	index, couldBeServed := a.m.index+1, a.servable()
	mustApply(a, a.m, index, testEntry{Header{Format: format.Second}, []testItem{{kind: itemBatch, batch: h, commands: commands}}}.encode(index))
	for _, c := range commands {
		if c.op == opPublish {
			a.keys[c.routingKey], a.keyOf[c.id] = append(a.keys[c.routingKey], c.id), c.routingKey
		}
	}
	served := map[string]int{}
	for _, p := range a.m.Senders() {
		for _, e := range eventsAfter(a, a.m, p.Sender.Node, told[p.Sender]) {
			if e.Kind == Delivered {
				served[a.deliver(p.Sender.Node, e.Delivery.ID)]++
			}
		}
	}
	for tenant := range auditedTenants {
		name := strconv.Itoa(tenant)
		for _, n := range served {
			a.passedOver[name] += n
		}
		if served[name] > 0 || !couldBeServed[name] {
			a.passedOver[name] = 0
		} else if a.passedOver[name] >= auditedTenants {
			a.Fatalf("tenant %s was passed over %d times", name, a.passedOver[name])
		}
	}
}

func (a *auditor) heldFor(tenant string) (n int) {
	for id := range a.holders {
		n += int(flagIf(tenantOf(a.keyOf[id]) == tenant, 1))
	}
	return n
}

func (a *auditor) servable() map[string]bool {
	tenants := map[string]bool{}
	for key, line := range a.keys {
		if len(line) > 0 && a.holders[line[0]] == 0 && a.heldFor(tenantOf(key)) < auditedLimit {
			tenants[tenantOf(key)] = true
		}
	}
	return tenants
}

func (a *auditor) deliver(to ids.Node, id queue.MessageID) (tenant string) {
	key := a.keyOf[id]
	if line := a.keys[key]; len(line) == 0 || line[0] != id || a.holders[id] != 0 {
		a.Fatalf("message %d of key %s went to node %d; the key has %d, and node %d holds the message", id, key, to, line, a.holders[id])
	}
	if a.holders[id] = to; a.heldFor(tenantOf(key)) > auditedLimit {
		a.Fatalf("tenant %s is over its limit", tenantOf(key))
	}
	a.delivered++
	return tenantOf(key)
}

func TestLinesNameTheLargestAndTheBlocked(t *testing.T) {
	p := playing(t, `> level 2
> configure +order +share share-limit=2 +park delivery-limit=1 +retry-returned retry-min=9000
> publish p1 p2 p3 key=p tenant=x
> get
> requeue p1
> get
> requeue p1
> wait 10
> publish r1 r2 key=r tenant=x
> get
> return r1
> wait 10
> consume alice prefetch=2 node=2
> publish h1 h2 h3 h4 h5 key=h tenant=y
> publish s1 key=s tenant=y
> publish f1 f2 f3 key=f tenant=y
`, false)
	describe := func(lines []queue.Line) (all []string) {
		for _, l := range lines {
			text := fmt.Sprint(p.messages[l.Sample.ID], " ", l.Messages, " ", l.Blocked, " ", l.StillFor)
			for _, h := range l.Holders {
				text += fmt.Sprintf(", %d %s from %s on %d", h.Messages, stateNames[h.State], p.messages[h.Oldest], h.Consumer.Sender.Node)
			}
			all = append(all, text)
		}
		return all
	}
	lines := p.m.Lines(3, p.wall+5)
	held, parked, retrying := "h1 4 true 5, 1 unacknowledged from h1 on 2", "p1 2 true 25, 1 parked from p1 on 0", "r1 1 true 15, 1 delayed from r1 on 0"
	x, y := "p2 3 true 15", "h2 7 true 5, 2 unacknowledged from h1 on 2"
	got := [][]string{describe(lines.Keys.Largest), describe(lines.Keys.Blocked), describe(lines.Tenants.Largest), describe(lines.Tenants.Blocked)}
	if want := [][]string{{held, "f3 3 false 0", parked}, {parked, retrying, held}, {y, x}, {x, y}}; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// fillKeys publishes messages whose keys and tenants are numbered.
func (f *feeder) fillKeys(messages int, key func(i int) int) {
	for i := range messages {
		name := strconv.Itoa(key(i))
		if f.batch.Publish(queue.Meta{Persistent: true}, headOf("customer-"+name, name), nil); i%256 == 255 || i == messages-1 {
			f.commit()
		}
	}
}

func bytesPerKey(t testing.TB, settings queue.Settings, keys, each int) float64 {
	before := heapInUse()
	f := newFeeder(t, settings)
	f.fillKeys(keys*each, func(i int) int { return i % keys })
	m := f.m
	*f = feeder{}
	used := heapInUse() - before
	runtime.KeepAlive(m)
	return used / float64(keys)
}

func TestAKeyWithOneMessageTakesUnder150Bytes(t *testing.T) {
	if got := bytesPerKey(t, ordered, 200_000, 1); got >= 150 {
		t.Errorf("%.1f bytes a key", got)
	}
}

func TestKeysAndTenantsThatAreGoneTakeNoMemory(t *testing.T) {
	const keys = 100_000
	before := heapInUse()
	f := newFeeder(t, sharedAndOrdered)
	f.fillKeys(2*keys, func(i int) int { return i % keys })
	f.batch.Consume(1, 1, queue.ConsumerOptions{Limit: 256})
	for f.commit(); f.m.ready.messages+f.m.held.messages > 0; f.commit() {
		f.ackAll()
	}
	if left := heapInUse() - before; left > 10*keys {
		t.Errorf("%.0f bytes are left", left)
	}
	runtime.KeepAlive(f)
}

func BenchmarkMemoryOfKeys(b *testing.B) {
	for _, shape := range []struct {
		name       string
		settings   queue.Settings
		keys, each int
	}{
		{"a million keys with one message", ordered, 1_000_000, 1},
		{"a million keys with two", ordered, 1_000_000, 2},
		{"one key with a million", ordered, 1, 1_000_000},
		{"100,000 tenants with one message", queue.Settings{ShareBy: "header:h"}, 100_000, 1},
	} {
		b.Run(shape.name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(bytesPerKey(b, shape.settings, shape.keys, shape.each), "B/key")
			}
		})
	}
}

// BenchmarkDispatchByKey times one delivery with its ack, from a backlog of a million messages.
// Blocked keys are with another consumer, and have messages waiting.
func BenchmarkDispatchByKey(b *testing.B) {
	const backlog = 1_000_000
	shared := queue.Settings{ShareBy: "header:h"}
	for _, shape := range []struct {
		name                 string
		settings             queue.Settings
		keys                 int // drawn at random; 0 gives each message its own
		blocked, blockedSize int
	}{
		{name: "plain"},
		{"100 keys", ordered, 100, 0, 0},
		{"100 keys beside 10,000 blocked", ordered, 100, 10_000, 2},
		{"100 keys beside a million blocked", ordered, 100, 1_000_000, 2},
		{"100 keys beside one with a million", ordered, 100, 1, 1_000_000},
		{"10,000 keys", ordered, 10_000, 0, 0},
		{"100,000 keys", ordered, 100_000, 0, 0},
		{"a million keys with one each", ordered, 0, 0, 0},
		{"100 tenants", shared, 100, 0, 0},
		{"10,000 tenants", shared, 10_000, 0, 0},
	} {
		b.Run(shape.name, func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 0))
			for done := 0; done < b.N; {
				b.StopTimer()
				f := newFeeder(b, shape.settings)
				f.batch.Consume(1, 1, queue.ConsumerOptions{Limit: uint32(shape.blocked)})
				f.fillKeys(shape.blocked*shape.blockedSize, func(i int) int { return -1 - i%shape.blocked })
				f.fillKeys(backlog, func(i int) int {
					if shape.keys == 0 {
						return i
					}
					return random.IntN(shape.keys)
				})
				f.batch.Consume(2, 2, queue.ConsumerOptions{Limit: 64})
				f.commit()
				runtime.GC()
				b.StartTimer()
				for n := f.ackAll(); n > 0 && done < b.N; n = f.ackAll() {
					f.commit()
					done += n
				}
			}
		})
	}
}
