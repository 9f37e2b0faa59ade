package stream

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
)

// Chunk is entries that are stored, checked and sent together.
//
//	| CRC of the header 4 | CRC of the data 4 | length of the data 4 | records 4 | entries 2 | first offset 8 | time 8 | filter 32 | data |
//
// The header's CRC begins from the chunk's position in its segment, so a header is good in one place only.
// The data's is IEEE, as the stream protocol wants it.
type Chunk struct {
	First   uint64 // the offset of its first record
	Time    int64  // Unix milliseconds
	Records uint32
	Entries uint16
	CRC     uint32
	Filter  Filter
	Data    []byte
}

// HeaderSize is the bytes before a chunk's data.
const HeaderSize = filterAt + len(Filter{})

const (
	dataCRCAt = 4
	lengthAt  = 8
	recordsAt = 12
	entriesAt = 16
	firstAt   = 18
	timeAt    = 26
	filterAt  = 34
)

var le = binary.LittleEndian

// End is the offset after its last record.
func (c *Chunk) End() uint64 { return c.First + uint64(c.Records) }

// Size is its length in a segment.
func (c *Chunk) Size() int { return HeaderSize + len(c.Data) }

// PutHeader fills in the header of a chunk that lies at a position of its segment.
func (c *Chunk) PutHeader(header []byte, position int64) {
	le.PutUint32(header[dataCRCAt:], crc32.ChecksumIEEE(c.Data))
	le.PutUint32(header[lengthAt:], uint32(len(c.Data)))
	le.PutUint32(header[recordsAt:], c.Records)
	le.PutUint16(header[entriesAt:], c.Entries)
	le.PutUint64(header[firstAt:], c.First)
	le.PutUint64(header[timeAt:], uint64(c.Time))
	copy(header[filterAt:], c.Filter[:])
	le.PutUint32(header, headerCRC(header, position))
}

func headerCRC(header []byte, position int64) uint32 {
	return crc32.Update(uint32(position)+1, crc32.IEEETable, header[dataCRCAt:HeaderSize])
}

// Header returns a chunk without its data, and its size. That is zero unless b begins with an intact header.
func Header(b []byte, position int64) (c Chunk, size int) {
	if len(b) < HeaderSize || le.Uint32(b[lengthAt:]) == 0 || le.Uint32(b) != headerCRC(b, position) {
		return c, 0
	}
	return decode(b)
}

func decode(b []byte) (c Chunk, size int) {
	return Chunk{
		First: le.Uint64(b[firstAt:]), Time: int64(le.Uint64(b[timeAt:])), Records: le.Uint32(b[recordsAt:]),
		Entries: le.Uint16(b[entriesAt:]), CRC: le.Uint32(b[dataCRCAt:]), Filter: Filter(b[filterAt:]),
	}, HeaderSize + int(le.Uint32(b[lengthAt:]))
}

// Run is whole chunks that follow each other, and have been checked.
type Run []byte

// Check returns the whole, intact chunks with which the bytes from a position begin.
func Check(b []byte, position int64) Run {
	for at := 0; ; {
		c, size := Header(b[at:], position+int64(at))
		if size == 0 || size > len(b)-at || crc32.ChecksumIEEE(b[at+HeaderSize:at+size]) != c.CRC {
			return b[:at]
		}
		at += size
	}
}

// Cut returns the first chunk of a run that has any, and the others.
func (r Run) Cut() (c Chunk, rest Run) {
	c, size := decode(r)
	c.Data = r[HeaderSize:size:size]
	return c, r[size:]
}

// Chunks yields them all.
func (r Run) Chunks() iter.Seq[Chunk] {
	return func(yield func(Chunk) bool) {
		for rest := r; len(rest) > 0; {
			var c Chunk
			if c, rest = rest.Cut(); !yield(c) {
				return
			}
		}
	}
}

// Write is chunks for a segment, which its first offset names.
type Write struct {
	Segment  uint64
	Position int64
	Chunks   Run
}
