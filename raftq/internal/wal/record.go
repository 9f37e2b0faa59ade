package wal

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// blockBytes aligns every batch, so that no write touches a sector that holds synced bytes.
const blockBytes = vfs.BlockBytes

func alignUp(n int64) int64 { return (n + blockBytes - 1) &^ (blockBytes - 1) }

// position is a segment's number and an offset in it. Numbers are never reused, so positions only rise,
// and the bytes at one never change.
type position uint64

func positionOf(segment uint32, offset int64) position {
	return position(segment)<<32 | position(offset)
}

func (p position) segment() uint32 { return uint32(p >> 32) }
func (p position) offset() int64   { return int64(uint32(p)) }

type recordType uint8

const (
	recordBatch      recordType = iota + 1 // index: the batch's length; term: synced position; sum: of its headers
	recordMark                             // nothing: its batch proves that the one before was synced
	recordSummary                          // payload: the segment's journal records
	recordBytes                            // payload: a snapshot's state or compacted bytes, found through a checkpoint
	recordEntry                            // index, term, kind, payload: a Raft entry
	recordTruncate                         // index: the first entry to forget
	recordVote                             // term: current term; index: term voted in; payload: the candidate
	recordSpan                             // index: an entry; term: offset in it; payload: bytes from a peer
	recordCheckpoint                       // term: current term; payload: the group's whole state
	recordDrop                             // the group's state is empty
)

// journal reports whether Open replays records of this type.
func (t recordType) journal() bool { return t >= recordEntry }

// record is a record's header and where it lies.
type record struct {
	at          position // of the header
	group       ids.Queue
	index, term uint64
	length, sum uint32 // of the payload
	typ         recordType
	kind        uint8
}

const headerBytes = 40

func (r *record) payload() stored {
	return stored{at: r.at + headerBytes, length: r.length, sum: r.sum}
}

func (r *record) end() position { return r.at + headerBytes + position(r.length) }

// stored is a run of bytes in the log and their checksum.
type stored struct {
	at          position
	length, sum uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// salt is a log's random secret. With the position it seeds each header's checksum, so that neither what a
// recycled file held before nor a message body made to look like a record can pass for one.
type salt uint64

func (s salt) sign(at position, fields []byte) uint32 {
	x := uint64(s) ^ uint64(at)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9 // The finaliser of SplitMix64.
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return crc32.Update(uint32(x^x>>31), castagnoli, fields)
}

// appendFields encodes a header, little-endian. In the log, lead is the salted CRC-32C of bytes 4 to 40;
// in a summary it is the record's offset.
//
//	0      4      5      6      8        12            16      24      32     40
//	| lead | type | kind | zero | length | payload CRC | group | index | term |
func (r *record) appendFields(dst []byte, lead uint32) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, lead)
	dst = append(dst, byte(r.typ), r.kind, 0, 0)
	dst = binary.LittleEndian.AppendUint32(dst, r.length)
	dst = binary.LittleEndian.AppendUint32(dst, r.sum)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.group))
	dst = binary.LittleEndian.AppendUint64(dst, r.index)
	return binary.LittleEndian.AppendUint64(dst, r.term)
}

func parseFields(b []byte, at position) record {
	return record{
		at:     at,
		typ:    recordType(b[4]),
		kind:   b[5],
		length: binary.LittleEndian.Uint32(b[8:]),
		sum:    binary.LittleEndian.Uint32(b[12:]),
		group:  ids.Queue(binary.LittleEndian.Uint64(b[16:])),
		index:  binary.LittleEndian.Uint64(b[24:]),
		term:   binary.LittleEndian.Uint64(b[32:]),
	}
}

func (s salt) appendHeader(dst []byte, r *record) []byte {
	dst = r.appendFields(dst, 0)
	header := dst[len(dst)-headerBytes:]
	binary.LittleEndian.PutUint32(header, s.sign(r.at, header[4:]))
	return dst
}

// parseHeader reads the header at the start of b, if one was written for this position.
func (s salt) parseHeader(b []byte, at position) (record, bool) {
	if len(b) < headerBytes || b[4] == 0 || binary.LittleEndian.Uint32(b) != s.sign(at, b[4:headerBytes]) {
		return record{}, false
	}
	return parseFields(b, at), true
}

func appendSummaryRow(dst []byte, r *record) []byte {
	return r.appendFields(dst, uint32(r.at.offset()))
}

func parseSummary(rows []byte, segment uint32) []record {
	records := make([]record, 0, len(rows)/headerBytes)
	for ; len(rows) >= headerBytes; rows = rows[headerBytes:] {
		records = append(records, parseFields(rows, positionOf(segment, int64(binary.LittleEndian.Uint32(rows)))))
	}
	return records
}

// summaryBytes is the room that the summary of so many records takes, as a batch of its own.
func summaryBytes(records int) int64 { return alignUp(int64(2+records) * headerBytes) }
