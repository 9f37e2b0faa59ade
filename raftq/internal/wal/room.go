package wal

import (
	"errors"
	"time"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// bulkShare sets what counts as a bulk write: more than this share of a segment, 64 KiB by default.
	bulkShare    = 512
	minBulkBytes = 1 << 10
	// keptShare sets the room that bulk must leave for acknowledgements, snapshots and compaction,
	// which free space: this share of a segment, 8 MiB by default.
	keptShare = 4
	// fullRetry is how often a full disk is tried again.
	fullRetry = 50 * time.Millisecond
)

// ErrNoRoom means that a bulk write was not made because the disk is full. The log is unharmed.
var ErrNoRoom = errors.New("the disk is full")

// room is how many bytes fit into the files that the log already has, less what is promised to admitted
// writers. A record of the given size that the head cannot take wastes the rest of it. The caller holds l.mu.
func (l *Log) room(record int64) int64 {
	q := &l.queue
	room := (int64(l.dir.reach.Load())-int64(q.end.segment()))*l.opts.SegmentBytes - q.promised
	if q.head != nil {
		if left := q.head.size - q.end.offset() - summaryBytes(q.rows+1); left >= q.promised+record {
			room += left
		}
	}
	return room
}

// admit holds back a writer of so many bytes until the log can take them. Bulk gets in only if the log has
// the disk space for it already, so the flusher never waits for room with acknowledgements queued behind.
// On a full disk bulk waits until giveUp is closed. The caller holds no lock, and calls placed when done.
func (l *Log) admit(bytes int64, giveUp <-chan struct{}) (placed func(), err error) {
	if err := l.keepPace(); err != nil || bytes <= max(l.opts.SegmentBytes/bulkShare, minBulkBytes) {
		return func() {}, err
	}
	// A larger record gets a file of its own size, which a spare only begins.
	share := min(bytes, l.opts.SegmentBytes)
	for {
		var err error
		switch {
		case !l.promise(share):
			if err = l.dir.extend(); err == nil {
				continue
			}
		case bytes == share:
			return func() { l.promise(-share) }, nil
		default:
			release := func() { l.promise(-share); l.oversize.Add(-bytes) }
			if err = l.dir.tryRoom(l.oversize.Add(bytes)); err == nil {
				return func() { _ = l.keepPace(); release() }, nil // Its file exists once it is written.
			}
			release()
		}
		if !vfs.IsFull(err) && !errors.Is(err, ErrClosed) {
			l.fail(err)
		}
		select {
		case <-giveUp:
			return nil, ErrNoRoom
		case <-l.stopping:
			return nil, ErrNoRoom
		case <-time.After(fullRetry):
		}
		if err := l.keepPace(); err != nil {
			return nil, err
		}
	}
}

// HasRoom reports whether bulk of this size would be let in at once, with a margin for other writers.
func (l *Log) HasRoom(bytes int64) bool {
	if !l.dir.full.Load() {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.room(bytes) >= bytes+2*l.opts.SegmentBytes/keptShare
}

// promise sets room aside if there is enough, or with a negative number gives it back.
func (l *Log) promise(bytes int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if bytes > 0 && l.room(bytes) < bytes+l.opts.SegmentBytes/keptShare {
		return false
	}
	l.queue.promised += bytes
	return true
}

// keepPace waits while more than a segment's worth is unwritten, which bounds memory when the disk is slow.
func (l *Log) keepPace() error {
	for {
		var oldest <-chan struct{}
		l.mu.Lock()
		refusal := l.refusal
		if l.queue.unwritten > l.opts.SegmentBytes && refusal == nil {
			oldest = l.queue.groups[0].done
		}
		l.mu.Unlock()
		if oldest == nil {
			return refusal
		}
		<-oldest
	}
}

// StopWaiting ends every wait for room, now and later: bulk gets ErrNoRoom, and a log with no room at all
// fails. Call it before you stop the log's users.
func (l *Log) StopWaiting() { l.stopOnce.Do(func() { close(l.stopping) }) }
