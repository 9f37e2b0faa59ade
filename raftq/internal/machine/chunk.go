package machine

import (
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// chunk is a short, never empty sequence of messages, packed as differences in bytes that the
// garbage collector need not scan. It is read from the front and written at the back.
type chunk struct {
	head, last      message
	packed          []byte
	read            int32           // where the message after head begins in packed
	room            int32           // messages that may still be added
	lowest, highest queue.MessageID // no id lies outside them; removals do not narrow them

	// The rest belongs to the backlog or the delays.
	earliest                   instant // no message here expires before it; taking the head does not raise it
	since                      place   // of the head, or of some earlier head
	orderAt, deadlineAt, ageAt int32
	lane                       lane
	inLine                     bool
}

// chunkMessages weighs a chunk's 256 bytes of overhead against the cost of rewriting it, which is
// how a message leaves from the middle.
const chunkMessages = 256

// reset makes first the only message, and keeps the buffer.
func (c *chunk) reset(first *message) {
	*c = chunk{
		head: *first, last: *first, packed: c.packed[:0], room: chunkMessages - 1,
		lowest: first.id, highest: first.id, earliest: never, orderAt: absent, deadlineAt: absent,
	}
}

func (c *chunk) add(msg *message) {
	c.packed = msg.appendAfter(c.packed, &c.last)
	c.last = *msg
	c.cover(msg.id)
	c.room--
}

// appendToChunks adds a message at the end of a list.
func appendToChunks(chunks []*chunk, msg *message) []*chunk {
	if end := len(chunks) - 1; end >= 0 && chunks[end].room > 0 {
		chunks[end].add(msg)
		return chunks
	}
	c := new(chunk)
	c.reset(msg)
	return append(chunks, c)
}

func (c *chunk) cover(id queue.MessageID) {
	c.lowest, c.highest = min(c.lowest, id), max(c.highest, id)
}

// hasAny reports whether the chunk holds one of these sorted ids.
func (c *chunk) hasAny(sorted []queue.MessageID) bool {
	if at, _ := slices.BinarySearch(sorted, c.lowest); at == len(sorted) || sorted[at] > c.highest {
		return false
	}
	for msg := range c.all() {
		if _, found := slices.BinarySearch(sorted, msg.id); found {
			return true
		}
	}
	return false
}

// advance drops the head. It returns false, and the chunk is spent, if that was the last message.
func (c *chunk) advance() bool {
	r := reader{rest: c.tail()}
	if len(r.rest) == 0 {
		return false
	}
	c.head.advance(&r)
	c.read = int32(len(c.packed) - len(r.rest))
	return true
}

// tail returns the packed messages after the head.
func (c *chunk) tail() []byte { return c.packed[c.read:] }

func (c *chunk) all() iter.Seq[message] {
	return func(yield func(message) bool) {
		msg, r := c.head, reader{rest: c.tail()}
		for yield(msg) && len(r.rest) > 0 {
			msg.advance(&r)
		}
	}
}

// remove drops the messages for which remove is true, also from the tally, and makes earliest the
// exact minimum of timeOf. It returns false, and the chunk is spent, if none is left.
func (c *chunk) remove(remove func(message) bool, from *tally, timeOf func(*message) instant) bool {
	var scratch [4 * chunkMessages]byte // enough for most chunks; append handles the others
	packed, kept := scratch[:0], false
	c.earliest = never
	for msg := range c.all() {
		if remove(msg) {
			from.remove(&msg)
			continue
		}
		if kept {
			packed = msg.appendAfter(packed, &c.last)
		} else {
			c.head, kept = msg, true
		}
		c.last = msg
		c.earliest = min(c.earliest, timeOf(&c.last))
	}
	if len(packed) < cap(c.packed)/4 {
		c.packed = nil // Memory follows the survivors.
	}
	c.packed, c.read = append(slices.Grow(c.packed[:0], len(packed)), packed...), 0
	return kept
}

func (c *chunk) rewrite(change func(*message)) {
	messages := slices.AppendSeq(make([]message, 0, chunkMessages-c.room), c.all())
	for i := range messages {
		change(&messages[i])
	}
	c.head, c.last, c.packed, c.read = messages[0], messages[len(messages)-1], nil, 0
	for i := 1; i < len(messages); i++ {
		c.packed = messages[i].appendAfter(c.packed, &messages[i-1])
	}
}
