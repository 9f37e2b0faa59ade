package segments

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/raftq/internal/latch"
)

// Files is one stream's segments. Each has a file of chunks, and an index: for every slotBytes of chunks,
// the position of the chunk that covers the first of them.
//
//	index: | position 8 | position 8 | ...
//
// The index only saves time. What it says is checked, and Write restores it.
type Files struct {
	store *Store
	id    ids.Queue
	// syncing is held throughout a sync, so that no other returns before what this one took is durable.
	syncing latch.Latch
	// writing is held for a write, and to take away the files that one may be using. It guards unsynced.
	writing  latch.Latch
	unsynced map[uint64]openSegment

	mu       sync.Mutex
	segments map[uint64]struct{} // that may have files
}

type openSegment struct{ chunks, index vfs.File }

const (
	// slotBytes bounds what a seek reads in vain, and makes the index 122 KiB for a gigabyte.
	slotBytes      = 64 << 10
	indexEntrySize = 8
	// maxUnsynced bounds the segments that are open for writing. One more waits for a sync.
	maxUnsynced = 32
)

// Write stores chunks. They can be read at once, and are durable after Sync.
func (f *Files) Write(w stream.Write) error {
	crowded, err := f.write(w)
	if err == nil && crowded {
		return f.Sync()
	}
	return err
}

func (f *Files) write(w stream.Write) (crowded bool, _ error) {
	f.writing.Lock()
	defer f.writing.Unlock()
	open, err := f.openToWrite(w.Segment)
	if err == nil {
		_, err = open.chunks.WriteAt(w.Chunks, w.Position)
	}
	if slot, entries := indexOf(w); err == nil && len(entries) > 0 {
		_, err = open.index.WriteAt(entries, slot*indexEntrySize)
	}
	return len(f.unsynced) >= maxUnsynced, err
}

// indexOf returns the entries for the slots that begin within a write, and the first of those.
func indexOf(w stream.Write) (first int64, entries []byte) {
	first = (w.Position + slotBytes - 1) / slotBytes
	slot, position := first, w.Position
	for c := range w.Chunks.Chunks() {
		end := position + int64(c.Size())
		for ; slot*slotBytes < end; slot++ {
			entries = binary.LittleEndian.AppendUint64(entries, uint64(position))
		}
		position = end
	}
	return first, entries
}

func (f *Files) openToWrite(segment uint64) (open openSegment, err error) {
	if open, ok := f.unsynced[segment]; ok {
		return open, nil
	}
	if f.unsynced == nil {
		f.unsynced = map[uint64]openSegment{}
	}
	f.mu.Lock()
	f.segments[segment] = struct{}{}
	f.mu.Unlock()
	s := f.store
	if err := s.fs.MakeDir(s.dir); err != nil {
		return open, err
	}
	if open.chunks, err = s.fs.Open(s.path(f.id, segment, chunksSuffix), vfs.Create); err != nil {
		return open, err
	}
	if open.index, err = s.fs.Open(s.path(f.id, segment, indexSuffix), vfs.Create); err != nil {
		return open, errors.Join(err, open.chunks.Close())
	}
	f.unsynced[segment] = open
	return open, nil
}

// Sync makes all earlier writes durable. After an error nobody knows what the disk holds.
func (f *Files) Sync() (err error) {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	unsynced := f.takeUnsynced()
	defer closeAll(unsynced)
	for _, open := range unsynced {
		err = errors.Join(err, open.chunks.Sync(), open.index.Sync())
	}
	if len(unsynced) > 0 && err == nil { // Even an old file may be from a process that died before it did this.
		err = f.store.fs.SyncDir(f.store.dir)
	}
	return err
}

func (f *Files) takeUnsynced() map[uint64]openSegment {
	f.writing.Lock()
	defer f.writing.Unlock()
	taken := f.unsynced
	f.unsynced = nil
	return taken
}

func closeAll(segments map[uint64]openSegment) {
	for _, open := range segments {
		open.chunks.Close()
		open.index.Close()
	}
}

// Trim removes the segments before one. A crash may bring them back, until the next Trim.
func (f *Files) Trim(first uint64) error {
	for _, segment := range f.takeBefore(first) {
		f.writing.Lock()
		open, isOpen := f.unsynced[segment]
		delete(f.unsynced, segment)
		f.writing.Unlock()
		if isOpen {
			closeAll(map[uint64]openSegment{segment: open})
		}
		for _, suffix := range [...]string{chunksSuffix, indexSuffix} {
			if err := f.store.fs.Remove(f.store.path(f.id, segment, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func (f *Files) takeBefore(first uint64) (taken []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for segment := range f.segments {
		if segment < first {
			taken = append(taken, segment)
			delete(f.segments, segment)
		}
	}
	return taken
}

// Clear removes every segment, for good.
func (f *Files) Clear() error {
	if err := f.Trim(math.MaxUint64); err != nil {
		return err
	}
	if err := f.store.fs.SyncDir(f.store.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
