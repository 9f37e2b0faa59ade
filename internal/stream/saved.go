package stream

import "math"

// Saved is a piece of a stream in a backup, or on its way from another broker. It is stored.
//
//	| question 1 | first offset 8 | time 8 | filter 32 | entries |
//	| question 1 | value 8 | name |
type Saved struct {
	// Question is StoredOffset or Sequence, with Named, and otherwise FirstOffset, with Chunk.
	Question Question
	Chunk    Chunk
	Named    Named
}

const savedChunkHeaderSize = 1 + 8 + 8 + len(Filter{})

// Append encodes it.
func (s *Saved) Append(dst []byte) []byte {
	dst = append(dst, byte(s.Question))
	if s.Question != FirstOffset {
		return append(le.AppendUint64(dst, s.Named.Value), s.Named.Name...)
	}
	dst = le.AppendUint64(le.AppendUint64(dst, s.Chunk.First), uint64(s.Chunk.Time))
	return append(append(dst, s.Chunk.Filter[:]...), s.Chunk.Data...)
}

// DecodeSaved returns a view of b, and whether that is well formed.
func DecodeSaved(b []byte) (s Saved, ok bool) {
	if len(b) <= 1+8 {
		return s, false
	}
	if s.Question = Question(b[0]); s.Question == StoredOffset || s.Question == Sequence {
		s.Named = Named{string(b[1+8:]), le.Uint64(b[1:])}
		return s, len(s.Named.Name) <= MaxName
	}
	if s.Question != FirstOffset || len(b) <= savedChunkHeaderSize {
		return s, false
	}
	c, entries, size := &s.Chunk, 0, 0
	*c = Chunk{First: le.Uint64(b[1:]), Time: int64(le.Uint64(b[1+8:])), Filter: Filter(b[1+8+8:]), Data: b[savedChunkHeaderSize:]}
	for e := range Entries(c.Data) {
		c.Records, entries, size = c.Records+e.Records(), entries+1, size+len(e)
	}
	c.Entries = uint16(entries)
	return s, size == len(c.Data) && entries <= math.MaxUint16 && c.First <= math.MaxInt64/2
}
