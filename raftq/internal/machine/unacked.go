package machine

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// unacked is a message that a sender holds.
type unacked struct {
	message
	consumer *consumer // nil after a get; it may have been cancelled since
}

// unackedTable finds a sender's held messages by id. It is a hash table with linear probing, because
// every message enters and leaves it: a built-in map takes several times as long, and never shrinks.
type unackedTable struct {
	slots []unacked // a power of two, at most half in use; id 0 marks a free one
	count int
}

const (
	// minSlots is small because most queues hold a message or two.
	minSlots = 4
	// maxSpareSlots lets a sender swing between none and a few thousand messages without
	// allocating. A larger table shrinks as it empties.
	maxSpareSlots = 1 << 14
)

func (t *unackedTable) len() int { return t.count }

// home is Fibonacci hashing, which spreads evenly spaced ids evenly.
func (t *unackedTable) home(id queue.MessageID) int {
	slot, _ := bits.Mul64(uint64(id)*0x9e3779b97f4a7c15, uint64(len(t.slots)))
	return int(slot)
}

// find returns the slot that has this id, or else the free one where it belongs.
func (t *unackedTable) find(id queue.MessageID) int {
	at := t.home(id)
	for t.slots[at].id != id && t.slots[at].id != 0 {
		at = (at + 1) & (len(t.slots) - 1)
	}
	return at
}

func (t *unackedTable) put(msg *message, c *consumer) {
	if 2*t.count >= len(t.slots) {
		t.resize(max(2*len(t.slots), minSlots))
	}
	slot := &t.slots[t.find(msg.id)]
	slot.message, slot.consumer = *msg, c
	t.count++
}

// get returns nil if the table lacks the message.
func (t *unackedTable) get(id queue.MessageID) *unacked {
	if len(t.slots) == 0 || t.slots[t.find(id)].id == 0 {
		return nil
	}
	return &t.slots[t.find(id)]
}

func (t *unackedTable) take(id queue.MessageID, into *unacked) bool {
	if len(t.slots) == 0 {
		return false
	}
	gap := t.find(id)
	if t.slots[gap].id == 0 {
		return false
	}
	*into = t.slots[gap]
	// Close the gap with any later entry whose search passes over it.
	mask := len(t.slots) - 1
	for at := (gap + 1) & mask; t.slots[at].id != 0; at = (at + 1) & mask {
		if (at-t.home(t.slots[at].id))&mask >= (at-gap)&mask {
			t.slots[gap], gap = t.slots[at], at
		}
	}
	t.slots[gap].id, t.slots[gap].consumer = 0, nil
	t.count--
	if len(t.slots) > maxSpareSlots && 8*t.count < len(t.slots) {
		t.resize(len(t.slots) / 2)
	}
	return true
}

func (t *unackedTable) resize(slots int) {
	old := t.slots
	t.slots = make([]unacked, slots)
	for i := range old {
		if old[i].id != 0 {
			t.slots[t.find(old[i].id)] = old[i]
		}
	}
}

func (t *unackedTable) trim() {
	if t.count == 0 {
		t.slots = nil
	} else if enough := 2 << bits.Len(uint(t.count)); enough < len(t.slots) {
		t.resize(enough)
	}
}

// sorted returns a copy in order of arrival.
func (t *unackedTable) sorted() []unacked {
	all := make([]unacked, 0, t.count)
	for i := range t.slots {
		if t.slots[i].id != 0 {
			all = append(all, t.slots[i])
		}
	}
	slices.SortFunc(all, func(a, b unacked) int { return cmp.Compare(a.id, b.id) })
	return all
}
