package machine

import (
	"errors"
	"hash/crc32"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// ErrDamaged reports a publish record that differs from what its sender wrote.
var ErrDamaged = errors.New("the stored message is damaged")

// The flags of a publish record. The values are stored.
const (
	recordPersistent = 1 << iota
	recordRedelivered
	recordHasPriority
	recordHasTTL
	recordHasDelay
	recordDelayIsTime
	recordHasKey
	recordOnlyIfRoom
)

// Where the fields of a publish record start.
const (
	recordChecksumAt = 1
	recordLengthAt   = 5
	recordFlagsAt    = 9
	recordPriorityAt = 10
	recordBodySizeAt = 11
	recordHeaderSize = 15
)

const (
	keySize             = len(queue.Key{})
	maxRecordHeaderSize = recordHeaderSize + 8 + 8 + keySize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendRecord encodes a publish command. The record outlives its entry, so it frames and checks
// itself: the length is that of the whole record, and the CRC-32C covers all that follows it.
//
//	| opPublish 1 | CRC 4 | length 4 | flags 1 | priority 1 | body size 4 | TTL 8 | delay 8 | key 16 | payload |
//
// TTL, delay and key are present only if flagged.
func appendRecord(dst []byte, meta *queue.Meta, head, body []byte) []byte {
	start := len(dst)
	flags := flagIf(meta.Persistent, recordPersistent) | flagIf(meta.Redelivered, recordRedelivered) |
		flagIf(meta.HasPriority, recordHasPriority) | flagIf(meta.TTL.Set, recordHasTTL) | flagIf(meta.OnlyIfRoom, recordOnlyIfRoom)
	dst = append(dst, opPublish, 0, 0, 0, 0, 0, 0, 0, 0, flags, meta.Priority)
	dst = le.AppendUint32(dst, meta.BodySize)
	if meta.TTL.Set {
		dst = le.AppendUint64(dst, meta.TTL.Value)
	}
	if meta.Delay > 0 {
		dst[start+recordFlagsAt] |= recordHasDelay | flagIf(meta.DelayIsTime, recordDelayIsTime)
		dst = le.AppendUint64(dst, meta.Delay)
	}
	if meta.Key != (queue.Key{}) {
		dst[start+recordFlagsAt] |= recordHasKey
		dst = append(dst, meta.Key[:]...)
	}
	dst = append(append(dst, head...), body...)
	record := dst[start:]
	le.PutUint32(record[recordLengthAt:], uint32(len(record)))
	le.PutUint32(record[recordChecksumAt:], crc32.Checksum(record[recordLengthAt:], castagnoli))
	return dst
}

// OpenRecord verifies the first publish record of a run. It returns a view of the record's
// payload, and the records after it.
func OpenRecord(run []byte) (payload, rest []byte, err error) {
	size := recordSize(run)
	if size == 0 || crc32.Checksum(run[recordLengthAt:size], castagnoli) != le.Uint32(run[recordChecksumAt:]) {
		return nil, nil, ErrDamaged
	}
	return run[payloadAt(run):size:size], run[size:], nil
}

// recordSize returns the length of the record that begins b, or 0 if that is not a whole record.
func recordSize(b []byte) int {
	if len(b) < recordHeaderSize || b[0] != opPublish {
		return 0
	}
	return sizeWithin(uint64(le.Uint32(b[recordLengthAt:])), payloadAt(b), b)
}

func payloadAt(record []byte) int {
	at, flags := recordHeaderSize, record[recordFlagsAt]
	if flags&recordHasTTL != 0 {
		at += 8
	}
	if flags&recordHasDelay != 0 {
		at += 8
	}
	if flags&recordHasKey != 0 {
		at += keySize
	}
	return at
}

// decodeMeta fills in a zero Meta.
func decodeMeta(record []byte, into *queue.Meta) {
	flags := record[recordFlagsAt]
	into.BodySize = le.Uint32(record[recordBodySizeAt:])
	into.Priority = record[recordPriorityAt]
	into.HasPriority = flags&recordHasPriority != 0
	into.Persistent = flags&recordPersistent != 0
	into.Redelivered = flags&recordRedelivered != 0
	into.OnlyIfRoom = flags&recordOnlyIfRoom != 0
	optional := record[recordHeaderSize:]
	if flags&recordHasTTL != 0 {
		into.TTL, optional = queue.LimitOf(le.Uint64(optional)), optional[8:]
	}
	if flags&recordHasDelay != 0 {
		into.Delay, into.DelayIsTime, optional = le.Uint64(optional), flags&recordDelayIsTime != 0, optional[8:]
	}
	if flags&recordHasKey != 0 {
		into.Key = queue.Key(optional)
	}
}
