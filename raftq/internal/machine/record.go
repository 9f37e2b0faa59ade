package machine

import (
	"errors"
	"hash/crc32"

	"github.com/trefoil-mq/trefoil/internal/format"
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

// The tags of a record's options. The values are stored.
const (
	optionTTL = 1 + iota
	optionDelay
	optionKey
	optionRestored
	optionAnnotates
	optionOnce
)

const (
	keySize             = len(queue.Key{})
	maxRecordHeaderSize = recordHeaderSize + 1 + (2 + 8) + (2 + 8) + 2*(2+keySize) + (2 + restoredSize)
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// appendRecord encodes a publish command. The record outlives its entry, so it frames and checks
// itself: the length is that of the whole record, and the CRC-32C covers all that follows it.
//
//	| op 1 | CRC 4 | length 4 | flags 1 | priority 1 | body size 4 | options | payload |
//
//	opPublish:         | TTL 8 | delay 8 | key 16 |, each only if flagged
//	opPublishOptions:  | length of the rest 1 | tag 1 | length 1 | value | tag 1 | ...
//
// The flags are used up, so from the second level a record with any option takes the form that can grow.
func appendRecord(dst []byte, level format.Level, meta *queue.Meta, head, body []byte) []byte {
	start := len(dst)
	flags := flagIf(meta.Persistent, recordPersistent) | flagIf(meta.Redelivered, recordRedelivered) | flagIf(meta.HasPriority, recordHasPriority) |
		flagIf(meta.OnlyIfRoom, recordOnlyIfRoom) | flagIf(meta.DelayIsTime && meta.Delay > 0, recordDelayIsTime)
	dst = le.AppendUint32(append(dst, opPublish, 0, 0, 0, 0, 0, 0, 0, 0, flags, meta.Priority), meta.BodySize)
	if meta.TTL.Set || meta.Delay > 0 || meta.Key != (queue.Key{}) || meta.Restored != nil || meta.Annotates != 0 || meta.Once != (queue.Key{}) {
		dst = appendOptions(dst, start, level >= format.Second, meta)
	}
	dst = append(append(dst, head...), body...)

	record := dst[start:]
	le.PutUint32(record[recordLengthAt:], uint32(len(record)))
	le.PutUint32(record[recordChecksumAt:], crc32.Checksum(record[recordLengthAt:], castagnoli))
	return dst
}

func appendOptions(dst []byte, start int, tagged bool, meta *queue.Meta) []byte {
	if tagged {
		dst = append(dst, 0)
	}
	add := func(present bool, tag, flag byte, value []byte) {
		if present && tagged {
			dst = append(append(dst, tag, byte(len(value))), value...)
			dst[start], dst[start+recordHeaderSize] = opPublishOptions, byte(len(dst)-start-recordHeaderSize-1)
		} else if present {
			dst = append(dst, value...)
			dst[start+recordFlagsAt] |= flag
		}
	}
	var number [8]byte
	add(meta.TTL.Set, optionTTL, recordHasTTL, le.AppendUint64(number[:0], meta.TTL.Value))
	add(meta.Delay > 0, optionDelay, recordHasDelay, le.AppendUint64(number[:0], meta.Delay))
	add(meta.Key != queue.Key{}, optionKey, recordHasKey, meta.Key[:])
	add(tagged && meta.Annotates != 0, optionAnnotates, 0, le.AppendUint64(number[:0], uint64(meta.Annotates)))
	add(tagged && meta.Once != queue.Key{}, optionOnce, 0, meta.Once[:])
	if meta.Restored != nil {
		add(tagged, optionRestored, 0, appendRestored(make([]byte, 0, restoredSize), meta.Restored))
	}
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

// SkipRecordHeader returns as much of a record's payload as its beginning holds, unverified.
func SkipRecordHeader(beginning []byte) []byte {
	if len(beginning) <= recordHeaderSize {
		return nil
	}
	return beginning[min(payloadAt(beginning), len(beginning)):]
}

// recordSize returns the length of the record that begins b, or 0 if that is not a whole record.
func recordSize(b []byte) int {
	if len(b) < recordHeaderSize || b[0] != opPublish && (b[0] != opPublishOptions || len(b) == recordHeaderSize) {
		return 0
	}
	return sizeWithin(uint64(le.Uint32(b[recordLengthAt:])), payloadAt(b), b)
}

func payloadAt(record []byte) int {
	if record[0] == opPublishOptions {
		return recordHeaderSize + 1 + int(record[recordHeaderSize])
	}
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

// decodeMeta fills in a zero Meta. It reports false for an option that this release does not know.
func decodeMeta(record []byte, into *queue.Meta) bool {
	flags := record[recordFlagsAt]
	into.BodySize = le.Uint32(record[recordBodySizeAt:])
	into.Priority = record[recordPriorityAt]
	into.HasPriority = flags&recordHasPriority != 0
	into.Persistent = flags&recordPersistent != 0
	into.Redelivered = flags&recordRedelivered != 0
	into.OnlyIfRoom = flags&recordOnlyIfRoom != 0
	into.DelayIsTime = flags&recordDelayIsTime != 0
	if record[0] == opPublishOptions {
		return decodeOptions(record[recordHeaderSize+1:payloadAt(record)], into)
	}
	optional := record[recordHeaderSize:]
	if flags&recordHasTTL != 0 {
		into.TTL, optional = queue.LimitOf(le.Uint64(optional)), optional[8:]
	}
	if flags&recordHasDelay != 0 {
		into.Delay, optional = le.Uint64(optional), optional[8:]
	}
	if flags&recordHasKey != 0 {
		into.Key = queue.Key(optional)
	}
	return true
}

func decodeOptions(options []byte, into *queue.Meta) bool {
	for r := (reader{rest: options}); len(r.rest) > 0; {
		switch tag, value := r.byte(), r.bytes(); {
		case tag == optionTTL && len(value) == 8:
			into.TTL = queue.LimitOf(le.Uint64(value))
		case tag == optionDelay && len(value) == 8:
			into.Delay = le.Uint64(value)
		case tag == optionKey && len(value) == keySize:
			into.Key = queue.Key(value)
		case tag == optionOnce && len(value) == keySize:
			into.Once = queue.Key(value)
		case tag == optionRestored && len(value) == restoredSize:
			into.Restored = decodeRestored(value)
		case tag == optionAnnotates && len(value) == 8:
			into.Annotates = queue.MessageID(le.Uint64(value))
		default:
			return false
		}
	}
	return true
}
