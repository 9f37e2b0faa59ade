package machine

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// holding is a message that a sender holds.
type holding struct {
	message
	consumer *consumer // nil after a get; it may have been cancelled since
}

// holdings finds a sender's held messages by id. It is a hash table with linear probing, because
// every message enters and leaves it: a built-in map takes several times as long, and never shrinks.
type holdings struct {
	slots []holding // a power of two, at most half in use; id 0 marks a free one
	count int
}

const (
	// minSlots is small because most queues hold a message or two.
	minSlots = 4
	// maxSpareSlots lets a sender swing between none and a few thousand messages without
	// allocating. A larger table shrinks as it empties.
	maxSpareSlots = 1 << 14
)

func (t *holdings) len() int { return t.count }

// home is Fibonacci hashing, which spreads evenly spaced ids evenly.
func (t *holdings) home(id queue.MessageID) int {
	slot, _ := bits.Mul64(uint64(id)*0x9e3779b97f4a7c15, uint64(len(t.slots)))
	return int(slot)
}

// find returns the slot that has this id, or else the free one where it belongs.
func (t *holdings) find(id queue.MessageID) int {
	at := t.home(id)
	for t.slots[at].id != id && t.slots[at].id != 0 {
		at = (at + 1) & (len(t.slots) - 1)
	}
	return at
}

func (t *holdings) put(msg *message, c *consumer) {
	if 2*t.count >= len(t.slots) {
		t.resize(max(2*len(t.slots), minSlots))
	}
	slot := &t.slots[t.find(msg.id)]
	slot.message, slot.consumer = *msg, c
	t.count++
}

func (t *holdings) take(id queue.MessageID, into *holding) bool {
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

func (t *holdings) resize(slots int) {
	old := t.slots
	t.slots = make([]holding, slots)
	for i := range old {
		if old[i].id != 0 {
			t.slots[t.find(old[i].id)] = old[i]
		}
	}
}

func (t *holdings) trim() {
	if t.count == 0 {
		t.slots = nil
	} else if enough := 2 << bits.Len(uint(t.count)); enough < len(t.slots) {
		t.resize(enough)
	}
}

// sorted returns a copy in order of arrival.
func (t *holdings) sorted() []holding {
	all := make([]holding, 0, t.count)
	for i := range t.slots {
		if t.slots[i].id != 0 {
			all = append(all, t.slots[i])
		}
	}
	slices.SortFunc(all, func(a, b holding) int { return cmp.Compare(a.id, b.id) })
	return all
}
