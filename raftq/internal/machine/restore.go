package machine

import (
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Restore returns the machine that wrote a snapshot, and keeps no reference to the bytes. It derives
// every count afresh and checks whatever Apply relies on, so no input makes a machine that panics.
// Finding flipped bits is the job of whoever stores the snapshot.
func Restore(snapshot []byte) (*Machine, error) {
	if len(snapshot) > 0 && !format.Level(snapshot[0]).Known() {
		return nil, fmt.Errorf("%w: the snapshot has format %d and this release reads up to %d", ErrUnknownFormat, snapshot[0], format.Highest)
	}
	r := restorer{reader: reader{rest: snapshot}, m: New()}
	r.m.format = format.Level(r.byte())
	if r.scalars(); r.m.format >= format.Second {
		r.labelling()
	}
	r.each(r.sender)
	r.each(r.readyChunk)
	r.each(r.delayedChunk)
	r.window()
	r.deadLetters()
	if r.m.format >= format.Second {
		r.m.letters.stalled = r.bool()
		r.each(r.parkedChunk)
	}
	if r.m.ready.keys != nil {
		r.each(r.key)
		r.m.ready.keys.stirred = nil
	}
	if r.m.format >= format.Second {
		r.m.restoration = restoration{r.unsigned(), r.unsigned()}
	}
	if r.m.settings.Stream {
		r.stream()
	}
	if r.m.settings.Store {
		r.store()
	}
	if len(r.rest) > 0 && r.m.format >= format.Second {
		r.names(&r.m.once, maxOnceKeys)
		r.require(len(r.m.once.byName) > 0)
	}
	r.require(!slices.ContainsFunc(r.m.ready.tenants.all(), func(t *tenant) bool { return t.messages == 0 && t.held == 0 }))
	if r.failed || len(r.rest) > 0 {
		return nil, fmt.Errorf("%w: a snapshot of %d bytes", ErrMalformed, len(snapshot))
	}
	return r.m, nil
}

// restorer reads what snapshot.go writes, in the same order.
type restorer struct {
	reader
	m *Machine
}

// each reads a list, and stops at the first failure.
func (r *restorer) each(item func()) {
	for n := r.count(); n > 0 && !r.failed; n-- {
		item()
	}
}

func (r *restorer) scalars() {
	m := r.m
	m.index, m.clock.now, m.clock.wall = r.unsigned(), instant(r.unsigned()), int64(r.unsigned())
	r.require(m.clock.now <= horizon)
	m.coldStart, m.configured = ids.Version(r.unsigned()), ids.Version(r.unsigned())
	if m.format >= format.Second {
		m.clock.behind = r.unsigned()
		r.require(m.clock.behind <= horizon)
	}
	var valid bool
	m.settings, valid = decodeSettings(m.format, r.bytes())
	r.require(valid)
	m.lifetime = lifetime{lastUsed: instant(r.unsigned()), hadConsumer: r.bool(), closed: r.bool(), byRequest: r.bool()}

	t := &m.totals
	t.published, t.delivered, t.redelivered = r.unsigned(), r.unsigned(), r.unsigned()
	t.acknowledged, t.forwarded = r.unsigned(), r.unsigned()
	reasons := r.count()
	r.require(reasons <= len(t.discarded))
	for i := range min(reasons, len(t.discarded)) {
		t.discarded[i] = r.unsigned()
	}
	m.consumers.turns = r.unsigned()
}

func (r *restorer) labelling() {
	m := r.m
	m.unlabelled = unlabelled{ids.Version(r.unsigned()), queue.MessageID(r.unsigned()), queue.MessageID(r.unsigned())}
	r.require(m.unlabelled == unlabelled{} || m.unlabelled.after < m.unlabelled.upTo && hasLabels(&m.settings))
	if m.emptyBacklog(); m.ready.tenants == nil {
		return
	}
	ts := m.ready.tenants
	ts.turns = r.unsigned()
	r.each(func() {
		d, served, since := digest(r.unsigned()), r.unsigned(), instant(r.unsigned())
		r.require(ts.byDigest[d] == nil && since <= m.clock.now)
		ts.add(d, served, since)
	})
}

func (r *restorer) sender() {
	m := r.m
	s := &sender{Sender: ids.Sender{Node: ids.Node(r.unsigned()), Incarnation: ids.Incarnation(r.unsigned())}}
	r.require(len(m.senders) == 0 || m.senders[len(m.senders)-1].Node < s.Node)
	m.senders = append(m.senders, s)
	if s.ended = r.bool(); s.ended {
		return
	}
	if r.bool() {
		m.letters.forwarder = s
	}
	s.changed, s.applied = true, r.unsigned()
	s.outbox = outbox{seen: r.unsigned(), encoded: slices.Clone(r.bytes())}
	r.require(s.outbox.seen <= horizon)
	var event Event
	for events := s.outbox.pending(); len(events) > 0; {
		var err error
		events, err = NextEvent(events, &event)
		r.require(err == nil)
	}
	r.each(func() { r.consumer(s) })
	var msg message
	r.each(func() { r.unacked(s, &msg) })
}

func (r *restorer) consumer(s *sender) {
	c := &consumer{
		sender: s, id: queue.ConsumerID(r.unsigned()), joined: r.unsigned(), served: r.unsigned(),
		limit: uint32(r.unsigned()), priority: int32(r.signed()), exclusive: r.bool(),
	}
	if r.bool() {
		r.m.consumers.latest = c
	}
	r.require(s.consumers[c.id] == nil)
	r.m.consumers.add(c)
}

// unacked reads the message after msg into it.
func (r *restorer) unacked(s *sender, msg *message) {
	previous := msg.id
	msg.advance(&r.reader)
	r.require(r.accept(msg) && plausibleDelay(msg) && msg.id > previous)
	var c *consumer
	switch r.byte() {
	case heldByTaker:
		c = s.taker()
	case heldByConsumer:
		c = s.consumers[queue.ConsumerID(r.unsigned())]
		if r.require(c != nil); c != nil {
			c.held++
			r.m.consumers.reconsider(c)
		}
	}
	s.held.put(msg, c)
	if r.m.holders(msg).add(msg); r.m.ready.tenants != nil && !s.took(&unacked{consumer: c}) {
		r.m.ready.tenants.hold(msg)
	}
}

// accept sees each message once. It counts one with a turn as a holder of its key, and reports whether it is plausible.
func (r *restorer) accept(msg *message) bool {
	if ks := r.m.ready.keys; msg.turn != 0 {
		if ks == nil || msg.key == 0 || msg.turn > horizon {
			return false
		}
		k := ks.byDigest[msg.key]
		if k == nil {
			k = ks.add(msg.key, msg.turn)
		}
		if k.first = min(k.first, msg.turn); msg.turn >= k.next {
			k.next, k.sample, k.sampleSize = msg.turn+1, msg.id, msg.size
		}
		ks.addHolder(k)
	}
	r.m.annotated = r.m.annotated || msg.annotations != 0
	return msg.id != 0 && max(msg.id, msg.annotations).Index() <= r.m.index && (msg.annotations == 0) == (msg.annotationsSize == 0) && msg.size >= recordHeaderSize &&
		msg.arrived <= r.m.clock.now && msg.reason <= queue.OverDeliveryLimit
}

func plausibleDelay(msg *message) bool { return 0 <= msg.timing && msg.timing <= horizon }

// chunk reads a chunk, and shows each of its messages to visit while last is still the one before.
func (r *restorer) chunk(visit func(c *chunk, msg *message)) *chunk {
	msg := new(message)
	msg.advance(&r.reader)
	c := new(chunk)
	c.reset(msg)
	c.packed, c.last = slices.Clone(r.bytes()), message{}
	room, tail := r.unsigned(), reader{rest: c.packed}
	r.require(room < chunkMessages)
	c.room = int32(room)
	for count := room + 1; !r.failed; count++ {
		r.require(!tail.failed && r.accept(msg) && count <= chunkMessages)
		visit(c, msg)
		c.cover(msg.id)
		if c.last = *msg; len(tail.rest) == 0 {
			break
		}
		msg.advance(&tail)
	}
	return c
}

// queuedChunk reads a chunk of the backlog whose messages are alike. It also returns their first deadline.
func (r *restorer) queuedChunk(alike func(a, b *message) bool) (c *chunk, earliest instant) {
	b, earliest := &r.m.ready, never
	c = r.chunk(func(c *chunk, msg *message) {
		r.require(!msg.parked && plausibleDelay(msg) && msg.due() <= r.m.clock.now && c.last.precedes(msg))
		r.require(alike(msg, &c.head) && (b.tenants == nil || msg.tenant == c.head.tenant))
		r.require(b.keys == nil || msg.key == 0 || msg.turn != 0)
		if earliest = min(earliest, msg.deadline()); !r.failed {
			b.count(msg)
		}
	})
	return c, earliest
}

func (r *restorer) readyChunk() {
	c, earliest := r.queuedChunk(func(a, b *message) bool { return a.priority == b.priority && a.wasDelayed() == b.wasDelayed() })
	c.lane, c.earliest = laneOf(&c.head, r.bool()), instant(r.unsigned())
	r.require(c.earliest <= earliest)
	b := &r.m.ready
	b.lanesOf(&c.head).insert(c)
	b.watch(b.lanesOf(&c.head), c)
	b.reconsider(&c.head)
}

func (r *restorer) key() {
	b, d, heldSince := &r.m.ready, digest(r.unsigned()), instant(r.unsigned())
	var rest key
	r.each(func() { rest.addGap(r.unsigned(), r.unsigned()) })
	r.each(func() {
		c, earliest := r.queuedChunk(func(msg, _ *message) bool { return msg.key == d })
		c.earliest = instant(r.unsigned())
		if r.require(c.earliest <= earliest); rest.line == nil {
			rest.line = newLine()
		}
		rest.line.insert(c)
		b.watch(b.lanesOf(&c.head), c)
		b.reconsider(&c.head)
	})
	k := b.keys.byDigest[d]
	if r.require(k != nil && k.line == nil && heldSince <= r.m.clock.now+1); !r.failed {
		k.heldSince, k.gaps, k.line = heldSince, rest.gaps, rest.line
	}
}

func (r *restorer) delayedChunk() {
	d := &r.m.delayed
	c := r.chunk(func(c *chunk, msg *message) {
		r.require(!msg.parked && plausibleDelay(msg) && msg.due() > r.m.clock.now)
		c.earliest = min(c.earliest, msg.due())
		d.add(msg)
	})
	r.require(c.room == 0 || d.open == nil)
	d.insert(c)
}

func (r *restorer) window() {
	var a acceptance
	r.each(func() {
		for i := range a.key {
			a.key[i] = r.byte()
		}
		a.at = a.at.after(r.unsigned())
		r.require(a.at <= r.m.clock.now && !r.m.window.has(a.key))
		r.m.window.add(a)
	})
}

func (r *restorer) deadLetters() {
	d := &r.m.letters
	d.retryAt = instant(r.unsigned())
	var l letter
	r.each(func() {
		l.advance(&r.reader)
		if l.carried = r.bool(); l.carried {
			d.carried++
		}
		d.window = append(d.window, l)
		d.add(&l.message)
		r.require(r.accept(&l.message) && len(d.window) <= maxCarried)
	})
	r.require((d.carried > 0) == (d.forwarder != nil))
	r.each(func() { d.waiting = append(d.waiting, r.chunk(func(_ *chunk, msg *message) { d.add(msg) })) })
}

func (r *restorer) parkedChunk() {
	p := &r.m.parked
	p.chunks = append(p.chunks, r.chunk(func(_ *chunk, msg *message) {
		r.require(msg.parked && msg.timing == 0 && msg.lifetime == 0)
		p.add(msg)
	}))
}
