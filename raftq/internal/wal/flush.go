package wal

import (
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// writeBufferBytes is the most that one system call writes. A larger batch takes several, and one sync.
	writeBufferBytes = 2 << 20
	// idleMarkAfter is how long the last batch may go without a successor to prove that it was synced.
	// Until then, damage to it would pass for a torn write.
	idleMarkAfter = 100 * time.Millisecond
	// The first write to a block of a new file makes the sync commit metadata too, which takes several times
	// as long. So a batch of at most smallBatchBytes writes zeroAheadBytes of zeros for its successors.
	smallBatchBytes = 32 << 10
	zeroAheadBytes  = 512 << 10
)

// flusher writes batches one at a time, each only after the one before is synced. Recovery rests on that:
// a batch with a successor cannot be torn.
type flusher struct {
	log     *Log
	segment *segment // being written, or nil
	file    vfs.File // the segment's, opened for direct writes
	end     int64    // where the next batch starts
	filled  int64    // the file's blocks have been written up to here
	summary []byte   // rows for the segment so far

	headers  []byte
	buffer   []byte
	buffered int
}

// run is started by Open. It ends when the log fails, or is closing and has nothing left to write.
func (f *flusher) run() {
	defer f.closeFile()
	l := f.log
	f.buffer = vfs.AlignedBuffer(int(min(writeBufferBytes, l.opts.SegmentBytes)))
	idle := time.NewTimer(idleMarkAfter)
	defer idle.Stop()
	for proven := true; ; {
		l.mu.Lock()
		b, refusal := l.queue.take(), l.refusal
		l.mu.Unlock()
		if b != nil {
			if err := f.flush(b); err != nil {
				l.fail(err)
				return
			}
			proven = len(b.records) == 1 && b.records[0].typ == recordMark
			f.finish(b)
			continue
		}
		if refusal != nil {
			return
		}
		var markDue <-chan time.Time
		if !proven {
			idle.Reset(idleMarkAfter)
			markDue = idle.C
		}
		select {
		case <-l.work:
		case <-l.closing:
		case <-markDue:
			_, _ = l.write(&record{typ: recordMark}, nil, nil) // The next turn sees a refusal.
		}
	}
}

func (f *flusher) flush(b *flushGroup) error {
	if b.segment != f.segment {
		if err := f.roll(b.segment); err != nil {
			return err
		}
	}
	for i := range b.records {
		if r := &b.records[i].record; r.typ.journal() {
			f.summary = appendSummaryRow(f.summary, r)
		}
	}
	if onSync := f.log.opts.OnSync; onSync != nil {
		defer func(began time.Time) { onSync(time.Since(began)) }(time.Now())
	}
	return f.writeBatch(b.records)
}

// finish publishes that a batch is durable, and wakes those who wait for it.
func (f *flusher) finish(b *flushGroup) {
	l := f.log
	l.mu.Lock()
	if l.failure != nil {
		l.mu.Unlock()
		return
	}
	l.synced.Store(uint64(b.end))
	b.segment.end = f.end
	l.queue.finish()
	l.cache.trim(l.opts.CacheBytes, b.end)
	if l.queue.released != 0 {
		wake(l.untidy)
		if l.queue.released <= b.end {
			l.queue.released = 0
		}
	}
	l.mu.Unlock()
	close(b.done)
}

// writeBatch writes and syncs records whose positions follow one another from f.end. The batch's header
// has a checksum of theirs, so that the remains of a torn batch at the same place cannot complete it.
//
//	| batch header | header | payload | header | payload | ... | zeros to the end of the block |
func (f *flusher) writeBatch(records []queued) error {
	l := f.log
	start := positionOf(f.segment.number, f.end)
	f.headers = f.headers[:0]
	for i := range records {
		f.headers = l.dir.salt.appendHeader(f.headers, &records[i].record)
	}
	length := int64(records[len(records)-1].end() - start)
	lead := record{at: start, typ: recordBatch, index: uint64(length), term: l.synced.Load(), sum: checksum(f.headers)}
	f.buffered = len(l.dir.salt.appendHeader(f.buffer[:0], &lead))
	for i := range records {
		if err := f.put(f.headers[i*headerBytes:][:headerBytes]); err != nil {
			return err
		}
		if err := f.put(records[i].data); err != nil {
			return err
		}
	}
	used := alignUp(int64(f.buffered))
	padded := used
	if length <= smallBatchBytes && f.end+used > f.filled {
		padded = min(used+zeroAheadBytes, int64(len(f.buffer)), f.segment.size-f.end)
	}
	clear(f.buffer[f.buffered:padded])
	if _, err := f.file.WriteAt(f.buffer[:padded], f.end); err != nil {
		return err
	}
	f.filled = max(f.filled, f.end+padded)
	f.end += used
	return f.file.Sync()
}

func (f *flusher) put(data []byte) error {
	for {
		n := copy(f.buffer[f.buffered:], data)
		f.buffered += n
		if data = data[n:]; len(data) == 0 {
			return nil
		}
		if _, err := f.file.WriteAt(f.buffer, f.end); err != nil {
			return err
		}
		f.end += int64(len(f.buffer))
		f.buffered = 0
	}
}

// roll seals the current segment and moves on to next. No batch goes there before the manifest lists it.
func (f *flusher) roll(next *segment) error {
	l := f.log
	summaryAt := f.end
	if f.segment != nil {
		r := record{
			at: positionOf(f.segment.number, f.end+headerBytes), typ: recordSummary,
			length: uint32(len(f.summary)), sum: checksum(f.summary),
		}
		if err := f.writeBatch([]queued{{r, f.summary}}); err != nil {
			return err
		}
	}
	var file vfs.File
	var written bool
	err := f.whenThereIsRoom(func() (err error) {
		l.dir.mu.Lock()
		defer l.dir.mu.Unlock()
		file, written, err = l.dir.create(next.number, next.size)
		return err
	})
	if err != nil {
		return fmt.Errorf("create segment %d: %w", next.number, err)
	}
	l.mu.Lock()
	if s := f.segment; s != nil {
		s.summary, s.end = summaryAt, f.end
		s.flags |= flagSealed
	}
	next.file, next.listed, next.end = file, true, blockBytes
	l.mu.Unlock()
	if err := f.whenThereIsRoom(func() error { return l.reclaim(true) }); err != nil {
		return err
	}
	wake(l.untidy)
	f.summary = f.summary[:0]
	return f.resume(next, written)
}

// resume directs the flusher to the end of a segment.
func (f *flusher) resume(s *segment, written bool) (err error) {
	f.closeFile()
	f.segment, f.end, f.filled = s, s.end, s.end
	if written {
		f.filled = f.log.opts.SegmentBytes
	}
	f.file, err = f.log.opts.FS.Open(f.log.dir.join(segmentName(s.number)), vfs.Direct)
	return err
}

// whenThereIsRoom repeats try for as long as the disk is full and the log is open.
func (f *flusher) whenThereIsRoom(try func() error) error {
	l := f.log
	for warned := false; ; warned = true {
		err := try()
		if !vfs.IsFull(err) {
			return err
		}
		if !warned {
			l.opts.Logger.Error("the disk is full and the reserve is used up: the queue log waits for space", "dir", l.opts.Dir)
		}
		// The compactor may be waiting for us, so we look for free segments ourselves.
		if err := l.reclaim(false); err != nil && !vfs.IsFull(err) {
			return err
		}
		select {
		case <-time.After(fullRetry):
		case <-l.stopping:
			return try()
		}
	}
}

func (f *flusher) closeFile() {
	if f.file != nil {
		f.file.Close()
		f.file = nil
	}
}
