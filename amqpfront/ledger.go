package amqpfront

import (
	"iter"
	"slices"
	"sort"
)

// ledger keeps values under rising numbers until they are removed, in any order. Its memory
// follows the values that remain, however old the oldest, and a steady flow allocates nothing.
type ledger[T any] struct {
	lines []line[T] // by number; the one at first is not removed
	first int
	live  int
}

type line[T any] struct {
	number  uint64
	value   T
	removed bool
}

func (l *ledger[T]) len() int { return l.live }

// add takes a number above all earlier ones. It ends the life of pointers into the ledger.
func (l *ledger[T]) add(number uint64, value T) {
	if len(l.lines) == cap(l.lines) && l.live <= len(l.lines)/2 {
		l.compact()
	}
	l.lines = append(l.lines, line[T]{number: number, value: value})
	l.live++
}

func (l *ledger[T]) compact() {
	l.lines, l.first = slices.DeleteFunc(l.lines, func(line line[T]) bool { return line.removed }), 0
}

// shrink gives back memory that a past peak left behind.
func (l *ledger[T]) shrink() {
	const tolerated = 8 // times the lines in use
	if cap(l.lines) > tolerated*l.live {
		l.compact()
		l.lines = append([]line[T](nil), l.lines...)
	}
}

// seek returns the index of the first line whose number is at least this one.
func (l *ledger[T]) seek(number uint64) int {
	rest := l.lines[l.first:]
	if len(rest) == 0 || number <= rest[0].number {
		return l.first
	}
	// The newest lines have not been compacted, so their numbers are mostly consecutive.
	last := len(rest) - 1
	if back := rest[last].number - number; back <= uint64(last) && rest[last-int(back)].number == number {
		return l.first + last - int(back)
	}
	return l.first + sort.Search(len(rest), func(i int) bool { return rest[i].number >= number })
}

// find returns the value under number, or nil.
func (l *ledger[T]) find(number uint64) *T {
	if i := l.seek(number); i < len(l.lines) && l.lines[i].number == number && !l.lines[i].removed {
		return &l.lines[i].value
	}
	return nil
}

// remove takes a number that find knows.
func (l *ledger[T]) remove(number uint64) {
	l.lines[l.seek(number)] = line[T]{number: number, removed: true}
	l.live--
	for l.first < len(l.lines) && l.lines[l.first].removed {
		l.first++
	}
}

// oldest returns the lowest number in the ledger.
func (l *ledger[T]) oldest() (number uint64, ok bool) {
	if l.live == 0 {
		return 0, false
	}
	return l.lines[l.first].number, true
}

// after yields the values above number in order. The loop may remove, but not add.
func (l *ledger[T]) after(number uint64) iter.Seq2[uint64, *T] {
	return func(yield func(uint64, *T) bool) {
		for i := l.seek(number + 1); i < len(l.lines); i++ {
			if line := &l.lines[i]; !line.removed && !yield(line.number, &line.value) {
				return
			}
		}
	}
}
