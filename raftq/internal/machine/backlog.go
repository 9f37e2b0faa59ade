package machine

import "slices"

// backlog holds the ready messages. Each chunk has one priority and is in order of delivery, and a
// heap merges the chunks by their heads. A returned message therefore finds its old place from any
// chunk, and unused priorities cost nothing.
type backlog struct {
	tally
	order     heap[*chunk] // every chunk, the next to deliver on top
	deadlines heap[*chunk] // the chunks that have had a message with a TTL
	ages      heap[*chunk] // every chunk, by since
	open      []*chunk     // by lane: the chunk that still has room, if any
	spare     []*chunk
}

// lane keeps the new and the returned messages of one priority in separate chunks. Otherwise each
// return would break the rise of ids, and cut a growing backlog into tiny chunks. Messages that
// were delayed have lanes of their own too, so that in all other chunks the ids rise.
type lane uint16

func laneOf(msg *message, returned bool) lane {
	return lane(msg.priority)<<2 | lane(flagIf(msg.wasDelayed(), 2)) | lane(flagIf(returned, 1))
}

// maxSpareChunks lets a backlog swing by a few thousand messages without allocating.
const maxSpareChunks = 16

func newBacklog() backlog {
	return backlog{
		order: heap[*chunk]{
			less:  func(a, b *chunk) bool { return deliveryOrder(a, b) < 0 },
			place: func(c *chunk) *int32 { return &c.orderAt },
		},
		deadlines: newDeadlineHeap(),
		ages: heap[*chunk]{
			less:  func(a, b *chunk) bool { return a.since < b.since },
			place: func(c *chunk) *int32 { return &c.ageAt },
		},
	}
}

func newDeadlineHeap() heap[*chunk] {
	return heap[*chunk]{
		less:  func(a, b *chunk) bool { return a.earliest < b.earliest },
		place: func(c *chunk) *int32 { return &c.deadlineAt },
	}
}

func deliveryOrder(a, b *chunk) int {
	if a.head.priority != b.head.priority {
		return int(b.head.priority) - int(a.head.priority)
	}
	if a.head.precedes(&b.head) {
		return -1
	}
	return int(flagIf(a != b, 1))
}

func (b *backlog) push(msg *message, returned bool) {
	b.add(msg)
	l := laneOf(msg, returned)
	c := *b.openChunk(l)
	if c != nil && c.last.precedes(msg) {
		c.add(msg)
		if c.room == 0 {
			b.open[l] = nil
		}
	} else {
		c = b.newChunk(msg)
		c.lane = l
		b.insert(c)
	}
	if deadline := msg.deadline(); deadline < c.earliest {
		c.earliest = deadline
		b.deadlines.include(c, true)
		b.deadlines.fix(c.deadlineAt)
	}
}

func (b *backlog) openChunk(l lane) **chunk {
	for len(b.open) <= int(l) {
		b.open = append(b.open, nil)
	}
	return &b.open[l]
}

func (b *backlog) newChunk(first *message) *chunk {
	var c *chunk
	if end := len(b.spare) - 1; end >= 0 {
		c, b.spare[end], b.spare = b.spare[end], nil, b.spare[:end]
	} else {
		c = new(chunk)
	}
	c.reset(first)
	return c
}

// insert adds a chunk whose messages are already tallied. If it has room, it takes over its lane.
func (b *backlog) insert(c *chunk) {
	c.since = c.head.due()
	b.order.push(c)
	b.ages.push(c)
	b.deadlines.include(c, c.earliest != never)
	if c.room == 0 {
		return
	}
	open := b.openChunk(c.lane)
	if *open != nil {
		(*open).room = 0
	}
	*open = c
}

// pop takes the next message to deliver. The backlog must not be empty.
func (b *backlog) pop(into *message) {
	c := b.order.top()
	*into = c.head
	b.remove(into)
	if c.advance() {
		b.order.fix(0)
	} else {
		b.retire(c)
	}
}

func (b *backlog) retire(c *chunk) {
	b.order.remove(c.orderAt)
	b.ages.remove(c.ageAt)
	b.deadlines.include(c, false)
	if c.room > 0 {
		b.open[c.lane] = nil
	}
	if len(b.spare) < maxSpareChunks {
		b.spare = append(b.spare, c)
	}
}

// removeFrom takes from one chunk the messages for which remove is true.
func (b *backlog) removeFrom(c *chunk, remove func(message) bool) {
	if !c.remove(remove, &b.tally, (*message).deadline) {
		b.retire(c)
		return
	}
	b.order.fix(c.orderAt)
	if b.deadlines.include(c, c.earliest != never); c.earliest != never {
		b.deadlines.fix(c.deadlineAt)
	}
}

// dropTransient returns how many messages it dropped.
func (b *backlog) dropTransient() uint64 {
	dropped := b.messages - b.persistent
	if dropped > 0 {
		for _, c := range slices.Clone(b.order.items) {
			b.removeFrom(c, isTransient)
		}
	}
	return dropped
}

// earliest returns a time before which no message expires.
func (b *backlog) earliest() instant {
	if b.deadlines.len() == 0 {
		return never
	}
	return b.deadlines.top().earliest
}

// findOldest brings the chunk with the oldest head to the top of ages. Once for each entry is enough,
// which spares every delivery a third heap.
func (b *backlog) findOldest() {
	for b.ages.len() > 0 && b.ages.top().since != b.ages.top().head.due() {
		b.ages.top().since = b.ages.top().head.due()
		b.ages.fix(0)
	}
}

func (b *backlog) trim() {
	b.ages.trim()
	b.order.trim()
	b.deadlines.trim()
	b.spare = nil
	if b.messages == 0 {
		b.open = nil
	}
}
