package machine

import (
	"iter"
)

// backlog holds the ready messages, and those that wait for an earlier one of their key.
type backlog struct {
	tally
	lanes                  // of a queue without tenants; otherwise each of those has its own
	deadlines heap[*chunk] // the chunks that have had a message with a TTL
	spare     []*chunk

	keys    *keys    // nil unless the queue is ordered
	tenants *tenants // nil unless it is shared
	peak    int      // the most keys and tenants since their tables were made
}

const (
	// maxSpareChunks lets a backlog swing by a few thousand messages without allocating.
	maxSpareChunks = 16
	// maxSpareLines does the same for keys and tenants. Larger tables shrink as they empty.
	maxSpareLines = 1 << 14
)

func newBacklog() backlog { return backlog{lanes: newLanes(), deadlines: newDeadlineHeap()} }

func newDeadlineHeap() heap[*chunk] {
	return heap[*chunk]{
		less:  func(a, b *chunk) bool { return a.earliest < b.earliest },
		place: func(c *chunk) *int32 { return &c.deadlineAt },
	}
}

func (b *backlog) plain() bool { return b.keys == nil && b.tenants == nil }

func (b *backlog) lanesOf(msg *message) *lanes {
	if b.tenants == nil {
		return &b.lanes
	}
	return &b.tenants.of(msg).lanes
}

func (b *backlog) allLanes() iter.Seq[*lanes] {
	return func(yield func(*lanes) bool) {
		if !yield(&b.lanes) {
			return
		}
		for _, t := range b.tenants.all() {
			if !yield(&t.lanes) {
				return
			}
		}
	}
}

// chunks lists them all, in no particular order.
func (b *backlog) chunks() (all []*chunk) {
	for l := range b.allLanes() {
		all = append(all, l.ages.items...)
	}
	return all
}

// count and uncount follow a message in and out. The caller then has its tenant reconsidered.
func (b *backlog) count(msg *message) *key {
	if b.add(msg); b.tenants != nil {
		b.tenants.of(msg).add(msg)
	}
	k := b.keys.join(msg)
	if k != nil {
		b.keys.enter(k)
	}
	return k
}

func (b *backlog) uncount(msg *message) {
	if b.remove(msg); b.tenants != nil {
		b.tenants.of(msg).remove(msg)
	}
	if msg.turn != 0 {
		b.keys.exit(msg)
	}
}

func (b *backlog) push(msg *message, returned bool) {
	if b.plain() {
		b.add(msg)
		b.offer(&b.lanes, msg, returned)
		return
	}
	if k := b.count(msg); k != nil && msg.turn-k.first >= maxInLanes {
		b.setAside(b.lanesOf(msg), k, msg)
	} else {
		b.offer(b.lanesOf(msg), msg, returned)
	}
	b.reconsider(msg)
}

// passes reports whether a message that is not in the backlog may go straight to a consumer, given
// that none in it can.
func (b *backlog) passes(msg *message) bool {
	return b.plain() || (b.tenants == nil || b.tenants.haveRoomFor(msg)) && b.keys.passes(msg)
}

// offer puts a counted message in the lanes.
func (b *backlog) offer(l *lanes, msg *message, returned bool) {
	in := laneOf(msg, returned)
	if c := *l.openChunk(in); c != nil && c.last.precedes(msg) {
		if b.extend(c, msg); c.room == 0 {
			l.open[in] = nil
		}
		return
	}
	c := b.newChunk(msg)
	c.lane = in
	l.insert(c)
	b.watch(l, c)
}

func (b *backlog) newChunk(first *message) *chunk {
	var c *chunk
	if end := len(b.spare) - 1; end >= 0 {
		c, b.spare[end], b.spare = b.spare[end], nil, b.spare[:end]
	} else {
		c = new(chunk)
	}
	c.reset(first)
	c.earliest = first.deadline()
	return c
}

func (b *backlog) extend(c *chunk, msg *message) {
	c.add(msg)
	if deadline := msg.deadline(); deadline < c.earliest {
		c.earliest = deadline
		b.deadlines.include(c, true)
		b.deadlines.fix(c.deadlineAt)
	}
}

// watch follows the age and the deadlines of a new chunk.
func (b *backlog) watch(l *lanes, c *chunk) {
	c.since = c.head.place()
	l.ages.push(c)
	b.deadlines.include(c, c.earliest != never)
}

// next returns the lanes whose first message is to be delivered next, or nil if none may be.
func (b *backlog) next() *lanes {
	for {
		l := &b.lanes
		if b.tenants != nil {
			l = b.tenants.next()
		}
		if l == nil || l.order.len() == 0 {
			return nil
		}
		if b.keys == nil || !b.clearFront(l) {
			return l
		}
	}
}

// pop takes the first message of the lanes that next returned. The caller delivers it.
func (b *backlog) pop(from *lanes, into *message) {
	if b.takeHead(from, from.order.top(), into); b.plain() {
		b.remove(into)
	} else {
		b.uncount(into)
	}
}

// shed takes the message that a length limit drops. As in RabbitMQ, a plain queue gives the one that
// would be delivered next. Any other gives its oldest, or that of its largest tenant.
func (b *backlog) shed(byBytes bool, into *message) {
	l := &b.lanes
	if b.plain() {
		b.pop(l, into)
		return
	}
	if b.tenants != nil {
		l = &b.tenants.largest(byBytes).lanes
	}
	l.findOldest()
	b.takeHead(l, l.ages.top(), into)
	b.uncount(into)
	b.reconsider(into)
}

func (b *backlog) takeHead(l *lanes, c *chunk, into *message) {
	if *into = c.head; c.advance() {
		b.orderOf(l, c).fix(c.orderAt)
	} else {
		b.retire(l, c)
	}
}

func (b *backlog) orderOf(l *lanes, c *chunk) *heap[*chunk] {
	if c.inLine {
		return &b.keys.byDigest[c.head.key].line.order
	}
	return &l.order
}

func (b *backlog) retire(l *lanes, c *chunk) {
	if c.inLine {
		b.keys.byDigest[c.head.key].withdraw(c)
	} else {
		l.withdraw(c)
	}
	l.ages.remove(c.ageAt)
	b.deadlines.include(c, false)
	if len(b.spare) < maxSpareChunks {
		b.spare = append(b.spare, c)
	}
}

// removeFrom takes from one chunk the messages for which remove is true. They keep their turns.
func (b *backlog) removeFrom(c *chunk, remove func(message) bool) {
	alike := c.head
	l := b.lanesOf(&alike)
	kept := c.remove(func(msg message) bool {
		removed := remove(msg)
		if removed {
			b.uncount(&msg)
		}
		return removed
	}, new(tally), (*message).deadline)
	if !kept {
		b.retire(l, c)
	} else {
		b.orderOf(l, c).fix(c.orderAt)
		if b.deadlines.include(c, c.earliest != never); c.earliest != never {
			b.deadlines.fix(c.deadlineAt)
		}
	}
	b.reconsider(&alike)
}

// discardFrom is removeFrom for messages that leave the queue. It returns their number.
func (b *backlog) discardFrom(c *chunk, remove func(message) bool) uint64 {
	var withTurns []message
	before := b.messages
	b.removeFrom(c, func(msg message) bool {
		removed := remove(msg)
		if removed && msg.turn != 0 {
			withTurns = append(withTurns, msg)
		}
		return removed
	})
	for i := range withTurns {
		b.keys.leave(&withTurns[i])
	}
	return before - b.messages
}

// drain yields every message from the oldest on, and leaves the backlog unusable.
func (b *backlog) drain() iter.Seq[*message] {
	return func(yield func(*message) bool) {
		chunks := heap[*chunk]{less: func(a, b *chunk) bool { return a.head.precedes(&b.head) }}
		for _, c := range b.chunks() {
			chunks.push(c)
		}
		*b = backlog{}
		for msg := new(message); chunks.len() > 0; {
			if *msg = chunks.top().head; chunks.top().advance() {
				chunks.fix(0)
			} else {
				chunks.remove(0)
			}
			if !yield(msg) {
				return
			}
		}
	}
}

// earliest returns a time before which no message expires.
func (b *backlog) earliest() instant {
	if b.deadlines.len() == 0 {
		return never
	}
	return b.deadlines.top().earliest
}

// oldestDue returns when the oldest message was published or fell due, or never.
func (b *backlog) oldestDue() instant {
	due := never
	for l := range b.allLanes() {
		if l.ages.len() > 0 {
			due = min(due, l.ages.top().since.due)
		}
	}
	return due
}

// tidy ends each entry. Finding the oldest message only now spares every delivery a third heap.
func (b *backlog) tidy() {
	if b.findOldest(); b.plain() {
		return
	}
	lines := b.keys.count() + len(b.tenants.all())
	if b.peak = max(b.peak, lines); b.peak > maxSpareLines && lines < b.peak/8 {
		b.trim()
	}
}

func (b *backlog) trim() {
	for l := range b.allLanes() {
		l.trim()
	}
	b.deadlines.trim()
	b.spare = nil
	if lines := b.keys.count() + len(b.tenants.all()); lines <= b.peak/2 {
		b.keys.trim()
		b.tenants.trim()
		b.peak = lines
	}
}
