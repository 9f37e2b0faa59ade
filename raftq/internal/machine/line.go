package machine

import "slices"

// line holds those of a key's waiting messages that have been moved out of the way of other keys.
// Most never are: they stay in the lanes, in order of arrival, and their turn has come by the time
// they reach the front. So a backlog of many keys is as compact, and read in the same order, as a plain one.
type line struct {
	order heap[*chunk] // by the turns of their heads. Within each the turns rise, and there is one tenant.
	open  *chunk       // the one that still has room, if any
}

// maxInLanes is how many of a key's messages may arrive in the lanes. The rest go straight to its line,
// so that a delivery has at most this many to move for each key that is held.
const maxInLanes = 128

func newLine() *line {
	return &line{order: heap[*chunk]{
		less:  func(a, b *chunk) bool { return a.head.turn < b.head.turn },
		place: func(c *chunk) *int32 { return &c.orderAt },
	}}
}

func (l *line) head() *message { return &l.order.top().head }

// insert adds a chunk. If it has room, it takes over.
func (l *line) insert(c *chunk) {
	c.inLine = true
	if l.order.push(c); c.room == 0 {
		return
	}
	if l.open != nil {
		l.open.room = 0
	}
	l.open = c
}

// withdraw removes a spent chunk from the key's line.
func (k *key) withdraw(c *chunk) {
	if k.line.order.remove(c.orderAt); k.line.order.len() == 0 {
		k.line = nil
	} else if k.line.open == c {
		k.line.open = nil
	}
}

// setAside puts a counted message in its key's line.
func (b *backlog) setAside(l *lanes, k *key, msg *message) {
	if k.line == nil {
		k.line = newLine()
	}
	if c := k.line.open; c != nil && c.last.tenant == msg.tenant && c.last.turn < msg.turn && c.last.precedes(msg) {
		if b.extend(c, msg); c.room == 0 {
			k.line.open = nil
		}
		return
	}
	c := b.newChunk(msg)
	k.line.insert(c)
	b.watch(l, c)
}

// clearFront moves the first message of the lanes out of the way if it waits, and reports whether it did.
func (b *backlog) clearFront(l *lanes) bool {
	if !b.keys.waits(&l.order.top().head) {
		return false
	}
	var msg message
	b.takeHead(l, l.order.top(), &msg)
	b.setAside(l, b.keys.byDigest[msg.key], &msg)
	b.reconsider(&msg)
	return true
}

// promote moves the messages whose turn has come from their lines back to the lanes. Keys are stirred
// in an order that differs between replicas, so it goes by the age of those messages.
func (b *backlog) promote() {
	ks := b.keys
	if ks == nil || len(ks.stirred) == 0 {
		return
	}
	stays := func(k *key) bool { return k.line == nil || k.holders > 0 || k.line.head().turn != k.first }
	due := slices.DeleteFunc(ks.stirred, stays)
	slices.SortFunc(due, func(a, b *key) int { return a.line.head().place().compare(b.line.head().place()) })
	var msg message
	for _, k := range due {
		if !stays(k) {
			l := b.lanesOf(k.line.head())
			b.takeHead(l, k.line.order.top(), &msg)
			b.offer(l, &msg, true)
			b.reconsider(&msg)
		}
	}
	clear(due)
	ks.stirred = due[:0]
}
