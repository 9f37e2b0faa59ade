package wal

import (
	"cmp"
	"slices"
)

// hold is one group's claim on one segment.
type hold struct {
	segment uint32
	journal bool  // the group's checkpoint or a later record is there, so Open must replay it
	bytes   int64 // what compaction would have to copy
}

// holds is a set of claims, ascending by segment.
type holds []hold

// on returns the hold on a segment, which it adds if need be.
func (hs *holds) on(segment uint32) (h *hold, added bool) {
	if n := len(*hs); n > 0 && (*hs)[n-1].segment == segment {
		return &(*hs)[n-1], false
	}
	i, found := slices.BinarySearchFunc(*hs, segment, func(h hold, n uint32) int { return cmp.Compare(h.segment, n) })
	if !found {
		*hs = slices.Insert(*hs, i, hold{segment: segment})
	}
	return &(*hs)[i], !found
}

// count adds bytes to a set that the segments do not know of yet.
func (hs *holds) count(at position, length uint32) {
	if length > 0 {
		h, _ := hs.on(at.segment())
		h.bytes += int64(length)
	}
}

// extend adds a claim to a set that the segments know of. The caller holds Log.mu.
func (hs *holds) extend(s *segment, bytes int64, journal bool) {
	h, added := hs.on(s.number)
	if added {
		s.holders++
	}
	if journal && !h.journal {
		h.journal = true
		s.journals++
	}
	h.bytes += bytes
	s.live += bytes
}

// acquire tells the segments of a set of holds. The caller holds l.mu.
func (l *Log) acquire(hs holds) {
	for _, h := range hs {
		s := l.segments[h.segment]
		s.holders++
		s.live += h.bytes
		if h.journal {
			s.journals++
		}
	}
}

// release gives up holds, with effect from when everything placed so far is durable. The caller holds l.mu.
func (l *Log) release(hs holds) {
	for _, h := range hs {
		s := l.segments[h.segment]
		s.holders--
		s.live -= h.bytes
		if h.journal {
			s.journals--
		}
		s.releasedAt = l.queue.end
		if s != l.queue.head {
			l.queue.released = l.queue.end
		}
	}
}
