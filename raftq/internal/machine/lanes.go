package machine

// lanes puts the messages of a queue, or of one tenant, in order. Each chunk has one priority
// and is in order of delivery, and a heap merges the chunks by their heads. A returned message
// therefore finds its old place from any chunk, and unused priorities cost nothing.
type lanes struct {
	order heap[*chunk] // the next to deliver on top
	ages  heap[*chunk] // those chunks and the ones in lines, by since
	open  []*chunk     // by lane: the chunk that still has room, if any
}

// lane keeps the new and the returned messages of one priority in separate chunks. Otherwise each
// return would break the rise of ids, and cut a growing backlog into tiny chunks. Messages that
// were delayed have lanes of their own too, so that in all other chunks the ids rise.
type lane uint16

func laneOf(msg *message, returned bool) lane {
	return lane(msg.priority)<<2 | lane(flagIf(msg.wasDelayed(), 2)) | lane(flagIf(returned, 1))
}

func newLanes() lanes {
	return lanes{
		order: heap[*chunk]{
			less:  func(a, b *chunk) bool { return deliveryOrder(a, b) < 0 },
			place: func(c *chunk) *int32 { return &c.orderAt },
		},
		ages: heap[*chunk]{
			less:  func(a, b *chunk) bool { return a.since.precedes(b.since) },
			place: func(c *chunk) *int32 { return &c.ageAt },
		},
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

func (l *lanes) openChunk(in lane) **chunk {
	for len(l.open) <= int(in) {
		l.open = append(l.open, nil)
	}
	return &l.open[in]
}

// insert adds a chunk. If it has room, it takes over its lane.
func (l *lanes) insert(c *chunk) {
	l.order.push(c)
	if c.room == 0 {
		return
	}
	open := l.openChunk(c.lane)
	if *open != nil {
		(*open).room = 0
	}
	*open = c
}

func (l *lanes) withdraw(c *chunk) {
	l.order.remove(c.orderAt)
	if c.room > 0 {
		l.open[c.lane] = nil
	}
}

// findOldest brings the chunk with the oldest head to the top of ages.
func (l *lanes) findOldest() {
	for l.ages.len() > 0 && l.ages.top().since != l.ages.top().head.place() {
		l.ages.top().since = l.ages.top().head.place()
		l.ages.fix(0)
	}
}

func (l *lanes) trim() {
	l.ages.trim()
	if l.order.trim(); l.order.len() == 0 {
		l.open = nil
	}
}
