package wal

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// segment is one file of the log: a header block, batches and, once it is sealed, a summary.
// Log.mu guards its fields.
type segment struct {
	segmentInfo
	file   vfs.File // nil until the flusher gets here, and for a file that is missing
	listed bool     // belongs in the manifest

	holders    int      // holds on it, of any kind
	journals   int      // holds that need it replayed
	live       int64    // bytes held
	releasedAt position // end of the latest record that gave up a hold
	unreadable bool     // the compactor met an I/O error and leaves it alone

	readers atomic.Int32 // raised only under Log.mu
}

// segmentInfo is what the manifest knows about a segment.
type segmentInfo struct {
	number  uint32
	size    int64 // of the file
	end     int64 // batches are synced at least up to here; exactly, if sealed
	summary int64 // offset of the summary's batch, or 0
	flags   segmentFlags
}

type segmentFlags uint8

const (
	// flagSealed: nothing more is written to it.
	flagSealed segmentFlags = 1 << iota
	// flagSettled: later checkpoints supersede all its journal records, so Open does not replay it.
	flagSettled
	// flagDamaged: kept as it is until ClearDamage, then emptied and deleted.
	flagDamaged
)

func (s *segmentInfo) is(flag segmentFlags) bool { return s.flags&flag != 0 }

// encodeSegmentHeader gives a segment's first block: the envelope of the varints salt and number.
// They repeat the manifest, for the day that both its copies are lost.
func encodeSegmentHeader(s salt, number uint32) []byte {
	var e encoder
	e.numbers(uint64(s), uint64(number))
	block := make([]byte, blockBytes)
	copy(block, envelop(segmentMagic, formatVersion, e))
	return block
}

func readSegmentHeader(f vfs.File, number uint32) (salt, error) {
	block := make([]byte, blockBytes)
	n, _ := f.ReadAt(block, 0) // What cannot be read fails the checksum.
	d, err := openEnvelope(segmentMagic, block[:n])
	if err != nil {
		return 0, err
	}
	s := salt(d.number())
	if d.number() != uint64(number) {
		return 0, errMalformed
	}
	return s, d.err
}

// allSegments returns the segments in ascending order.
func (l *Log) allSegments() []*segment {
	l.mu.Lock()
	all := slices.Collect(maps.Values(l.segments))
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b *segment) int { return cmp.Compare(a.number, b.number) })
	return all
}
