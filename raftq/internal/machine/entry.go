package machine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Header is what the leader knew when it proposed an entry.
type Header struct {
	// Format covers the entry's items and the events that they cause. The machine rises to it before
	// it applies them, so all replicas change their behaviour at one index. Zero is the first level.
	Format    format.Level
	Now       int64      // Unix milliseconds
	Leader    ids.Sender // zero if it has no incarnation
	ColdStart ids.Version
}

var (
	// ErrMalformed reports bytes that no release wrote.
	ErrMalformed = errors.New("malformed queue data")
	// ErrUnknownFormat reports bytes that a newer release may have written.
	ErrUnknownFormat = errors.New("queue data in an unknown format")
)

// HeaderSize is the length of an encoded Header.
const HeaderSize = 1 + 8 + senderSize + 8

// The first byte of an item. The values are stored.
const (
	itemBatch = 1 + iota
	itemConfigure
	itemEndSender
	itemSettings
	itemLabels
)

const (
	senderSize    = 8 + 8
	endSenderSize = 1 + senderSize
)

// le is the byte order of every fixed-width field in this package.
var le = binary.LittleEndian

// AppendHeader begins an entry. Items follow it; with none, the entry only moves the clock.
//
//	| format 1 | now 8 | leader's node 8 | leader's incarnation 8 | cold start 8 |
func AppendHeader(dst []byte, h Header) []byte {
	dst = le.AppendUint64(append(dst, byte(max(h.Format, format.First))), uint64(h.Now))
	return le.AppendUint64(appendSender(dst, h.Leader), uint64(h.ColdStart))
}

func decodeHeader(entry []byte) Header {
	return Header{
		Format:    format.Level(entry[0]),
		Now:       int64(le.Uint64(entry[1:])),
		Leader:    decodeSender(entry[9:]),
		ColdStart: ids.Version(le.Uint64(entry[9+senderSize:])),
	}
}

// AppendEndSender adds an item that returns a sender's messages, drops its consumers and events,
// and refuses it and its node's earlier incarnations for good.
//
//	| itemEndSender 1 | node 8 | incarnation 8 |
func AppendEndSender(dst []byte, s ids.Sender) []byte {
	return appendSender(append(dst, itemEndSender), s)
}

func appendSender(dst []byte, s ids.Sender) []byte {
	return le.AppendUint64(le.AppendUint64(dst, uint64(s.Node)), uint64(s.Incarnation))
}

func decodeSender(b []byte) ids.Sender {
	return ids.Sender{Node: ids.Node(le.Uint64(b)), Incarnation: ids.Incarnation(le.Uint64(b[8:]))}
}

func flagIf(condition bool, flag byte) byte {
	if condition {
		return flag
	}
	return 0
}

// checkEntry looks at every byte that applying the entry will rely on, so that an entry applies
// whole or not at all.
func checkEntry(entry []byte) error {
	if len(entry) > 0 && !format.Level(entry[0]).Known() {
		return fmt.Errorf("%w: the entry has format %d and this release reads up to %d", ErrUnknownFormat, entry[0], format.Highest)
	}
	if len(entry) < HeaderSize || uint64(len(entry)) > math.MaxUint32 {
		return fmt.Errorf("%w: an entry of %d bytes", ErrMalformed, len(entry))
	}
	for at := HeaderSize; at < len(entry); {
		size := itemSize(entry[at:])
		if size == 0 || entry[at] >= itemSettings && format.Level(entry[0]) < format.Second {
			return fmt.Errorf("%w: bad item at offset %d", ErrMalformed, at)
		}
		if entry[at] == itemBatch {
			if err := checkCommands(entry[:at+size], at+batchHeaderSize); err != nil {
				return err
			}
		}
		at += size
	}
	return nil
}

// itemSize returns the length of the item that begins b, or 0 if that is not a whole, known item.
func itemSize(b []byte) int {
	switch {
	case b[0] == itemBatch && len(b) >= batchHeaderSize:
		return sizeWithin(uint64(le.Uint32(b[1:])), batchHeaderSize, b)
	case b[0] == itemEndSender && len(b) >= endSenderSize:
		return endSenderSize
	case b[0] == itemLabels && len(b) >= labelsHeaderSize:
		return sizeWithin(labelsHeaderSize+labelSize*uint64(le.Uint32(b[labelsHeaderSize-4:])), labelsHeaderSize, b)
	case b[0] == itemConfigure, b[0] == itemSettings:
		_, size := decodeConfigure(b)
		return size
	}
	return 0
}

// sizeWithin returns a stated size, or 0 if it is below least or runs past the end of b.
func sizeWithin(size uint64, least int, b []byte) int {
	if size < uint64(least) || size > uint64(len(b)) {
		return 0
	}
	return int(size)
}
