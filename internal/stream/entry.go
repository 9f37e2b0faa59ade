package stream

import (
	"encoding/binary"
	"iter"
)

// Entry is one record, or a batch of them that a client has packed, as the stream protocol has it.
// A record should be a message of AMQP 1.0, but nothing makes sure of that.
//
//	record:  | length 4, with its top bit clear | bytes |
//	batch:   | 1ccc0000, c for the compression | records 2 | length unpacked 4 | length 4 | records, packed |
type Entry []byte

const (
	// RecordHeaderSize is the bytes of an entry before its one record.
	RecordHeaderSize = 4
	batchHeaderSize  = 1 + 2 + 4 + 4
)

var be = binary.BigEndian

// CutEntry returns nil unless b begins with a whole entry that has records.
func CutEntry(b []byte) (e Entry, rest []byte) {
	var size uint64
	switch {
	case len(b) >= RecordHeaderSize && !Entry(b).IsBatch():
		size = RecordHeaderSize + uint64(be.Uint32(b))
	case len(b) >= batchHeaderSize && be.Uint16(b[1:]) > 0:
		size = batchHeaderSize + uint64(be.Uint32(b[7:]))
	}
	if size == 0 || size > uint64(len(b)) {
		return nil, b
	}
	return Entry(b[:size:size]), b[size:]
}

// Entries yields those of a chunk's data.
func Entries(data []byte) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for e, rest := CutEntry(data); e != nil; e, rest = CutEntry(rest) {
			if !yield(e) {
				return
			}
		}
	}
}

// IsBatch reports whether a client has packed it.
func (e Entry) IsBatch() bool { return e[0]&0x80 != 0 }

// Records is how many offsets it takes.
func (e Entry) Records() uint32 {
	if e.IsBatch() {
		return uint32(be.Uint16(e[1:]))
	}
	return 1
}

// Record returns that of an entry which is no batch.
func (e Entry) Record() []byte { return e[RecordHeaderSize:] }

// Items is entries on their way into a stream. The id counts only if the publisher has a name.
//
//	| publishing id 8 | mark 2 | entry | publishing id 8 | ...
type Items []byte

// Item is one of them.
type Item struct {
	ID    uint64
	Mark  Mark
	Entry Entry
}

const itemHeaderSize = 8 + 2

// Begin adds an item, whose entry the caller appends.
func (items Items) Begin(id uint64, mark Mark) Items {
	return append(le.AppendUint64(items, id), mark[0], mark[1])
}

// AppendRecord adds an item whose one record is head followed by body.
func (items Items) AppendRecord(id uint64, mark Mark, head, body []byte) Items {
	return append(append(be.AppendUint32(items.Begin(id, mark), uint32(len(head)+len(body))), head...), body...)
}

// Cut returns an item without an entry unless the first is whole.
func (items Items) Cut() (first Item, rest Items) {
	if len(items) < itemHeaderSize {
		return first, items
	}
	first.ID, first.Mark = le.Uint64(items), Mark(items[8:])
	first.Entry, rest = CutEntry(items[itemHeaderSize:])
	return first, rest
}
