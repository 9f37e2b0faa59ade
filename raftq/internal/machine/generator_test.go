package machine

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// generator makes random entries. It looks at the model so that most commands find something to act on.
type generator struct {
	*rand.Rand
	model        *model
	wall         int64
	version      ids.Version
	coldStart    ids.Version
	incarnations [3]ids.Incarnation
	requests     Request
	level        format.Level
	delays       bool
	bursts       bool // long enough to fill chunks and the forwarder's window
}

func newGenerator(seed uint64, q *model) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), model: q, wall: 1_800_000_000_000, version: 3}
	g.incarnations, g.bursts = [...]ids.Incarnation{1, 2, 3}, g.oneIn(8)
	g.delays, g.level = !g.oneIn(3), pick(g, format.First, format.Second, format.Second)
	return g
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) limit(oneIn int, values ...uint64) queue.Limit {
	if g.oneIn(oneIn) {
		return queue.LimitOf(pick(g, values...))
	}
	return queue.Limit{}
}

func (g *generator) ttl() queue.Limit {
	return g.limit(3, 0, 5, 20, g.Uint64N(300), g.Uint64N(3000), 1<<37, math.MaxUint64)
}

func (g *generator) reincarnate(node int) {
	g.version++
	g.incarnations[node] = ids.Incarnation(g.version)
}

func (g *generator) sender() ids.Sender {
	node := g.IntN(len(g.incarnations))
	s := ids.Sender{Node: ids.Node(node + 1), Incarnation: g.incarnations[node]}
	switch {
	case g.oneIn(40):
		s.Incarnation = ids.Incarnation(g.Uint64N(uint64(s.Incarnation)))
	case g.oneIn(150), s.Incarnation <= g.model.endedUpTo[s.Node] && g.oneIn(2):
		g.reincarnate(node)
	}
	return s
}

func (g *generator) entry() testEntry {
	g.wall += pick[int64](g, 0, 0, 0, 1, 1, 3, 10, 40)
	if g.oneIn(25) {
		if step := pick[int64](g, 1000, 1000, 1000, -500, -1<<37, 1<<37); step > -maxSkew || g.level == format.First { // The model's clock is that level's.
			g.wall += step
		}
	}
	if g.oneIn(120) {
		g.version++
		g.coldStart = g.version
		for node := range g.incarnations {
			g.reincarnate(node)
		}
	}
	e := testEntry{header: Header{Format: g.level, Now: g.wall}}
	if !g.oneIn(5) {
		e.header.Leader = g.sender()
	}
	if !g.oneIn(4) { // A leader's table may lag.
		e.header.ColdStart = g.coldStart
	}
	batches := map[ids.Sender]uint64{}
	for range g.IntN(4) {
		switch {
		case g.oneIn(40), g.model.version == 0 && g.oneIn(2):
			g.version++
			e.items = append(e.items, testItem{kind: itemConfigure, version: pick(g, g.version, g.version, 4), settings: g.settings()})
		case g.model.labelling() && g.oneIn(2): // A second one in this entry is a repeat.
			e.items = append(e.items, g.model.labelsItem(pick(g, 2, 20, 1000)))
		case g.oneIn(50):
			e.items = append(e.items, testItem{kind: itemEndSender, batch: BatchHeader{Sender: g.sender()}})
		default:
			e.items = append(e.items, g.batch(batches))
		}
	}
	return e
}

func (g *generator) settings() queue.Settings {
	s := queue.Settings{
		MessageTTL:           g.ttl(),
		Expires:              g.limit(6, 30, 500, 5000, math.MaxUint64),
		MaxLength:            g.limit(3, 0, 1, 5, 20, 300),
		MaxLengthBytes:       g.limit(4, 0, 10, 100, 2000),
		DeliveryLimit:        g.limit(2, 0, 1, 2, 20),
		Overflow:             queue.Overflow(g.IntN(3)),
		MaxPriority:          pick[uint8](g, 0, 0, 2, 31, 255),
		DefaultPriority:      pick[uint8](g, 0, 4),
		DeadLetters:          !g.oneIn(3),
		SingleActiveConsumer: g.oneIn(3),
		AutoDelete:           g.oneIn(8),
		KeepTransient:        g.oneIn(3),
		RetryFailed:          g.delays && g.oneIn(2),
		RetryReturned:        g.delays && g.oneIn(2),
		RetryMin:             g.limit(1, 1, 7, 100),
		RetryMax:             g.limit(2, 5, 150),
		RetryMultiplier:      g.limit(2, 1, 2, 1<<31),
		DeduplicationSize:    pick[uint32](g, 0, 1, 4, 1000),
		DeduplicationTTL:     g.limit(2, 0, 10, 2000),
	}
	if g.level >= format.Second {
		s.OrderBy = pick(g, g.model.settings.OrderBy, "routing-key", "routing-key", "header:h", "")
		s.ShareBy = pick(g, g.model.settings.ShareBy, "header:h", "header:h", "")
		s.ShareLimit, s.ParkOverLimit, s.Paused = g.limit(2, 1, 2, 5), g.oneIn(2), g.oneIn(8)
	}
	return s
}

// publish gives a key mostly to one tenant.
func (g *generator) publish(meta queue.Meta) testCommand {
	key := pick(g, "", "a", "a", "a", "a", "b", "c", "d", strconv.Itoa(g.IntN(50)))
	return testCommand{op: opPublish, meta: meta, routingKey: key, header: pick(g, key[:min(len(key), 1)], key[:min(len(key), 1)], "a", "b", "")}
}

// batch is given how many batches each sender already has in this entry.
func (g *generator) batch(earlier map[ids.Sender]uint64) testItem {
	h := BatchHeader{Sender: g.sender()}
	h.Sequence = earlier[h.Sender] + 1
	if s := g.model.senders[h.Sender.Node]; s != nil && s.id == h.Sender {
		last := uint64(len(s.events))
		h.Sequence += s.applied
		h.EventsSeen = pick(g, last, last, g.Uint64N(last+1), s.seen, last+7)
	}
	if g.oneIn(12) {
		h.Sequence = pick(g, h.Sequence-1, h.Sequence+1, g.Uint64N(h.Sequence))
	} else {
		earlier[h.Sender]++
	}
	item := testItem{kind: itemBatch, batch: h}
	for range g.IntN(6) {
		item.commands = append(item.commands, g.command(h.Sender))
	}
	if g.bursts && g.oneIn(30) {
		alike, c := g.oneIn(2), g.publish(g.meta())
		for range g.IntN(3 * chunkMessages) {
			if !alike {
				c = g.publish(g.meta())
			}
			item.commands = append(item.commands, c)
		}
	}
	return item
}

func (g *generator) meta() queue.Meta {
	meta := queue.Meta{
		BodySize: pick[uint32](g, 0, 4, 4, 4, 9, 200), TTL: g.ttl(), Priority: pick[uint8](g, 0, 1, 2, 9, 255),
		HasPriority: g.oneIn(2), Persistent: !g.oneIn(3), Redelivered: g.oneIn(20), OnlyIfRoom: g.oneIn(10),
	}
	if g.oneIn(4) {
		meta.Key[g.IntN(len(meta.Key))] = 1
	}
	if g.delays && g.oneIn(3) {
		meta.Delay = pick(g, 1, 10, g.Uint64N(100), g.Uint64N(3000), 1<<37)
		if meta.DelayIsTime = g.oneIn(3); meta.DelayIsTime {
			meta.Delay = uint64(max(g.wall+int64(meta.Delay)-20, 0))
		}
	}
	return meta
}

func (g *generator) command(s ids.Sender) testCommand {
	g.requests++
	c := testCommand{
		request:  g.requests,
		consumer: queue.ConsumerID(g.IntN(4)),
		options: queue.ConsumerOptions{
			Limit: pick[uint32](g, 0, 1, 1, 2, 5, 1000), Priority: pick[int32](g, 0, 0, 0, -3, 7), Exclusive: g.oneIn(12),
		},
		ifUnused: g.oneIn(2), ifEmpty: g.oneIn(2),
	}
	switch n := g.IntN(1000); {
	case n < 25 && g.level >= format.Second:
		c = g.publish(queue.Meta{Annotates: pick(g, append(g.messages(s), 1)...)})
	case n < 450:
		c = g.publish(g.meta())
	case n < 720:
		c.op, c.messages = opSettle, g.messages(s)
		c.how = pick(g, queue.Ack, queue.Ack, queue.Requeue, queue.Return, queue.Reject, queue.Release, queue.Settlement(g.IntN(8)))
		if g.level >= format.Second && g.oneIn(6) {
			c.how = pick(g, queue.Park, queue.Park, queue.ReturnUncounted)
		}
	case n < 735 && g.level >= format.Second:
		c.op, c.messages = opUnpark, g.messages(s)
	case n < 750:
		c.op, c.messages = pick[byte](g, opRemove, opTake), g.messages(s)
	case n < 770:
		c.op, c.states = opBrowse, pick(g, queue.AnyState, queue.State(g.IntN(64)))
		c.after = pick(g, append(g.messages(s), 0)...)
	case n < 992:
		c.op = pick[byte](g, opConsume, opCancel, opCancel, opSetLimit, opSetLimit, opGet, opGet, opInspect, opFlush)
	case n < 998:
		c.op = opPurge
	default:
		c.op = opClose
	}
	return c
}

// messages are mostly the sender's own, with some strangers and repeats.
func (g *generator) messages(s ids.Sender) (chosen []queue.MessageID) {
	share, strangers := pick(g, 1, 2, 5), pick(g, 50, 50, 4)
	for _, m := range slices.Concat(g.model.ready, g.model.delayed, g.model.held, g.model.parked, pick(g, g.model.letters, nil)) {
		if m.holder != nil && m.holder.id == s && g.oneIn(share) || g.oneIn(strangers) || m.parked && g.oneIn(3) {
			chosen = append(chosen, m.ID)
		}
	}
	if g.oneIn(4) {
		chosen = append(chosen, pick(g, append(chosen, 0, math.MaxUint64)...))
		g.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	}
	return chosen
}
