package stream

import (
	"context"
	"iter"
	"math"
	"sort"
)

// Segment is one file of a stream, and the unit in which retention drops messages.
type Segment struct {
	First, End     uint64 // offsets: of its first record, and after its last
	Records        uint64 // fewer than that only if it was restored from a stream with gaps
	Size           int64
	Began, Written int64 // the times of its first and its last chunk, in Unix milliseconds
}

// Extent is the segments of a stream at one moment. It never changes.
type Extent struct {
	Closed []Segment
	Open   Segment // has no size in an empty stream
	// LastChunk is the offset with which the newest begins.
	LastChunk uint64
}

// Segments yields those that have chunks, oldest first.
func (e *Extent) Segments() iter.Seq[Segment] {
	return func(yield func(Segment) bool) {
		for _, s := range e.Closed {
			if !yield(s) {
				return
			}
		}
		if e.Open.Size > 0 {
			yield(e.Open)
		}
	}
}

// First is the oldest offset that is kept, or the next in an empty stream.
func (e *Extent) First() uint64 {
	if len(e.Closed) > 0 {
		return e.Closed[0].First
	}
	return e.Open.First
}

// Next is the offset that the next record gets.
func (e *Extent) Next() uint64 { return e.Open.End }

// Find returns the segment in which a reader goes on, unless it has read all.
func (e *Extent) Find(from Start) (Segment, bool) {
	if i := sort.Search(len(e.Closed), func(i int) bool { return from.Reached(e.Closed[i].End, e.Closed[i].Written) }); i < len(e.Closed) {
		return e.Closed[i], true
	}
	return e.Open, e.Open.Size > 0 && from.Reached(e.Open.End, e.Open.Written)
}

// Start names the first chunk that has an offset or a later one, or that is as new as a time.
type Start struct {
	Offset uint64
	Time   int64
}

// At is the start of a reader that knows its offset.
func At(offset uint64) Start { return Start{offset, math.MaxInt64} }

// Reached reports whether a chunk that ends before an offset, and has a time, is that one or a later one.
func (s Start) Reached(end uint64, time int64) bool { return end > s.Offset || time >= s.Time }

// Cursor is where a reader stands. Position is that of its next chunk, or an earlier one, if that is in Segment.
type Cursor struct {
	Start
	Segment  uint64
	Position int64
}

// Forever is the end of a reader that waits for whatever comes.
const Forever = math.MaxUint64

// Reader goes through a stream's committed chunks, in order. One goroutine at a time may use it.
type Reader interface {
	// Next waits for a chunk, whose data stays good until the next call. It fails with io.EOF where
	// the stream ends, if that is at the offset until or beyond it, and otherwise as a queue's sender does.
	Next(ctx context.Context, until uint64) (Chunk, error)
	// Newest is the first offset of the stream's newest chunk, as of the last read.
	Newest() uint64
}
