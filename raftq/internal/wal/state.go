package wal

import (
	"slices"
	"sort"
)

// state is a group's index: all that a checkpoint stores. Its tables hold no pointers.
type state struct {
	vote     Vote
	snapshot snapshotRef
	first    uint64     // index of entries[0]
	entries  []entryRef // consecutive; they start at most one above the snapshot and end at or above it
	live     extents    // what the snapshot refers to
	fetched  extents    // from PutSpans since the snapshot
}

type snapshotRef struct {
	index, term uint64
	meta        []byte
	state       stored
}

type entryRef struct {
	stored
	term uint64
	kind uint8
}

func (s *state) last() (index, term uint64) {
	if n := len(s.entries); n > 0 {
		return s.first + uint64(n) - 1, s.entries[n-1].term
	}
	return s.snapshot.index, s.snapshot.term
}

func (s *state) entry(index uint64) (entryRef, bool) {
	if index < s.first || index-s.first >= uint64(len(s.entries)) {
		return entryRef{}, false
	}
	return s.entries[index-s.first], true
}

func (s *state) push(index uint64, e entryRef) {
	if len(s.entries) == 0 {
		s.first = index
	}
	s.entries = append(s.entries, e)
}

func (s *state) entriesFrom(index uint64) []entryRef {
	return s.entries[min(max(index, s.first)-s.first, uint64(len(s.entries))):]
}

func (s *state) truncate(from uint64) {
	s.entries = s.entries[:len(s.entries)-len(s.entriesFrom(from))]
}

// keepFrom copies the table, so that a group that was once busy does not keep a large one.
func (s *state) keepFrom(index uint64) {
	s.entries = append([]entryRef(nil), s.entriesFrom(index)...)
	s.first = max(s.first, index)
}

// eachRun visits every run of bytes that the state refers to. The visitor may move it.
func (s *state) eachRun(visit func(at *position, length uint32)) {
	if s.snapshot.state.length > 0 {
		visit(&s.snapshot.state.at, s.snapshot.state.length)
	}
	for i := range s.entries {
		if e := &s.entries[i]; e.length > 0 {
			visit(&e.at, e.length)
		}
	}
	for _, table := range [...]extents{s.live, s.fetched} {
		for i := range table {
			visit(&table[i].at, table[i].Length)
		}
	}
}

// referred returns the holds for the bytes that the state refers to.
func (s *state) referred() holds {
	var hs holds
	s.eachRun(func(at *position, length uint32) { hs.count(*at, length) })
	return hs
}

// resolve appends the extents that hold a span, and reports whether they hold all of it.
func (s *state) resolve(dst []extent, span Span) (found []extent, whole bool) {
	whole = true
	for from, end := uint64(span.Offset), span.end(); from < end; {
		source, to, ok := s.sourceOf(span.Index, from, end)
		if ok {
			dst = append(dst, source.cut(from, to))
		}
		whole = whole && ok
		from = to
	}
	return dst, whole
}

// sourceOf finds what holds the byte at from of an entry, and how far towards end the answer stays the same.
func (s *state) sourceOf(index, from, end uint64) (source extent, to uint64, ok bool) {
	for _, table := range [...]extents{s.fetched, s.live} {
		i := table.seek(index, from)
		if i == len(table) || table[i].Index != index {
			continue
		}
		if uint64(table[i].Offset) <= from {
			return table[i], min(end, table[i].end()), true
		}
		end = min(end, uint64(table[i].Offset))
	}
	if e, ok := s.entry(index); ok && from < uint64(e.length) {
		return extent{Span{Index: index, Length: e.length}, e.at}, min(end, uint64(e.length)), true
	}
	return extent{}, end, false
}

func (s Span) end() uint64 { return uint64(s.Offset) + uint64(s.Length) }

// extent says where a span lies. It is never empty and never crosses a record.
type extent struct {
	Span
	at position
}

func (e extent) cut(from, to uint64) extent {
	return extent{Span{e.Index, uint32(from), uint32(to - from)}, e.at + position(from-uint64(e.Offset))}
}

// extents ascend by index and offset, and do not overlap.
type extents []extent

// seek returns the place of the first extent that ends after this byte.
func (t extents) seek(index, offset uint64) int {
	return sort.Search(len(t), func(i int) bool {
		return t[i].Index > index || t[i].Index == index && t[i].end() > offset
	})
}

// overlay adds e in place of whatever it overlaps.
func (t *extents) overlay(e extent) {
	table := *t
	from := table.seek(e.Index, uint64(e.Offset))
	to := from
	for to < len(table) && table[to].Index == e.Index && uint64(table[to].Offset) < e.end() {
		to++
	}
	parts := make([]extent, 0, 3)
	if from < to && table[from].Offset < e.Offset {
		parts = append(parts, table[from].cut(uint64(table[from].Offset), uint64(e.Offset)))
	}
	parts = append(parts, e)
	if from < to && table[to-1].end() > e.end() {
		parts = append(parts, table[to-1].cut(e.end(), table[to-1].end()))
	}
	*t = slices.Replace(table, from, to, parts...)
}
