// Package seqmap has a map for keys that only rise, such as delivery tags.
package seqmap

import (
	"iter"
	"slices"
	"sort"
)

// Map keeps values under rising numbers until they are removed, in any order. Its memory
// follows the values that remain, however old the oldest, and a steady flow allocates nothing.
type Map[T any] struct {
	slots []slot[T] // by number; the one at first is not removed
	first int
	live  int
}

type slot[T any] struct {
	number  uint64
	value   T
	removed bool
}

// Len is the number of values.
func (m *Map[T]) Len() int { return m.live }

// Add takes a number above all earlier ones. It ends the life of pointers into the map.
func (m *Map[T]) Add(number uint64, value T) {
	if len(m.slots) == cap(m.slots) && m.live <= len(m.slots)/2 {
		m.compact()
	}
	m.slots = append(m.slots, slot[T]{number: number, value: value})
	m.live++
}

func (m *Map[T]) compact() {
	m.slots, m.first = slices.DeleteFunc(m.slots, func(slot slot[T]) bool { return slot.removed }), 0
}

// Wasteful reports whether a past peak has left much memory behind.
func (m *Map[T]) Wasteful() bool {
	const tolerated = 8 // times the slots in use
	return cap(m.slots) > tolerated*m.live
}

// Shrink gives that memory back.
func (m *Map[T]) Shrink() {
	if m.Wasteful() {
		m.compact()
		m.slots = append([]slot[T](nil), m.slots...)
	}
}

// seek returns the index of the first slot whose number is at least this one.
func (m *Map[T]) seek(number uint64) int {
	rest := m.slots[m.first:]
	if len(rest) == 0 || number <= rest[0].number {
		return m.first
	}
	// The newest slots have not been compacted, so their numbers are mostly consecutive.
	last := len(rest) - 1
	if back := rest[last].number - number; back <= uint64(last) && rest[last-int(back)].number == number {
		return m.first + last - int(back)
	}
	return m.first + sort.Search(len(rest), func(i int) bool { return rest[i].number >= number })
}

// Find returns the value under number, or nil.
func (m *Map[T]) Find(number uint64) *T {
	if i := m.seek(number); i < len(m.slots) && m.slots[i].number == number && !m.slots[i].removed {
		return &m.slots[i].value
	}
	return nil
}

// Remove takes a number that Find knows.
func (m *Map[T]) Remove(number uint64) {
	m.slots[m.seek(number)] = slot[T]{number: number, removed: true}
	m.live--
	for m.first < len(m.slots) && m.slots[m.first].removed {
		m.first++
	}
}

// Oldest returns the lowest number in the map.
func (m *Map[T]) Oldest() (number uint64, ok bool) {
	if m.live == 0 {
		return 0, false
	}
	return m.slots[m.first].number, true
}

// After yields the values above number in order. The loop may remove, but not add.
func (m *Map[T]) After(number uint64) iter.Seq2[uint64, *T] {
	return func(yield func(uint64, *T) bool) {
		for i := m.seek(number + 1); i < len(m.slots); i++ {
			if slot := &m.slots[i]; !slot.removed && !yield(slot.number, &slot.value) {
				return
			}
		}
	}
}
