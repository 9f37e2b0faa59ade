package wal

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// defaultSegmentBytes makes the half dozen syncs of a change of segment rare even at full speed.
	defaultSegmentBytes = 32 << 20
	// minSegmentBytes leaves room for a segment's header, its summary and two batches.
	minSegmentBytes = 4 * blockBytes
	// maxRecordBytes bounds a payload and a segment's nominal size, so that offsets fit 32 bits.
	maxRecordBytes = 1 << 30
	// defaultCacheBytes covers what followers and consumers that keep up have yet to read.
	defaultCacheBytes = 16 << 20
	// pinningSegments is how many segments back an entry may lie before its group is asked to snapshot.
	pinningSegments = 4
)

var (
	// ErrNotFound means that the group does not hold the entry.
	ErrNotFound = errors.New("entry is not in the log")
	// ErrDamaged means that stored bytes are unreadable or fail their checksum.
	ErrDamaged = errors.New("log is damaged")
	// ErrClosed is returned after Close.
	ErrClosed = errors.New("log is closed")
	// ErrDropped is returned by writes through a Group that was dropped.
	ErrDropped = errors.New("group was dropped from the log")
	// ErrNewerFormat means that a later release wrote the log. Open leaves it untouched.
	ErrNewerFormat = errors.New("log was written by a newer release: run that release or a later one")
)

// Options configure a Log. Only Dir is required.
type Options struct {
	FS           vfs.FS
	Dir          string
	SegmentBytes int64 // size of a segment file
	CacheBytes   int64 // bound of the tail cache, over all groups
	Logger       *slog.Logger
	// OnFailure is called once, on its own goroutine, when a write or sync has failed. Nobody can know
	// what the disk holds after that, so the log accepts nothing more. It may call Close.
	OnFailure func(error)
	// OnSync is told how long each batch took to write and sync. It must not block.
	OnSync func(time.Duration)
	// OnFull is told when the log begins and ceases to live on its reserve. It must not block.
	OnFull func(bool)
}

// Ticket names a point in the log. Later writes have higher tickets.
type Ticket uint64

// Log is a node's log. All its methods, and those of its groups, are safe for concurrent use.
type Log struct {
	oversize atomic.Int64 // bytes of admitted records that are larger than a segment and have no file yet

	opts   Options
	dir    *directory
	fresh  bool
	opened Ticket

	synced    atomic.Uint64 // the position below which everything is durable
	work      chan struct{} // wakes the flusher
	untidy    chan struct{} // wakes the compactor
	closing   chan struct{}
	stopping  chan struct{} // closed by StopWaiting
	running   sync.WaitGroup
	stopOnce  sync.Once
	closeOnce sync.Once

	mu       sync.Mutex
	refusal  error // why writes are refused: ErrClosed or the failure
	failure  error
	groups   map[ids.Queue]*Group
	segments map[uint32]*segment
	queue    queue
	cache    cache
	damage   []Damage
	repaired Ticket // covers the checkpoints that Open wrote for damaged groups
}

// Fresh reports whether Open found no log at all: the directory was missing or empty.
func (l *Log) Fresh() bool { return l.fresh }

// Groups lists the groups that have written something and were not dropped, in ascending order.
func (l *Log) Groups() []ids.Queue {
	return l.groupsWhere(func(g *Group) bool { return g.exists.Load() })
}

// Pinning lists the groups whose entries keep old segments alive, and that should snapshot now.
// If they do not, the compactor has to copy those entries whole.
func (l *Log) Pinning() []ids.Queue {
	newest, distance := position(l.synced.Load()).segment(), uint32(pinningSegments)
	if l.dir.full.Load() {
		distance = 1
	}
	return l.groupsWhere(func(g *Group) bool {
		oldest := g.oldestUnsnapshotted.Load()
		return oldest != 0 && oldest+distance <= newest
	})
}

func (l *Log) groupsWhere(wanted func(*Group) bool) []ids.Queue {
	var found []ids.Queue
	for _, g := range l.allGroups() {
		if wanted(g) {
			found = append(found, g.id)
		}
	}
	slices.Sort(found)
	return found
}

func (l *Log) allGroups() []*Group {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]*Group, 0, len(l.groups))
	for _, g := range l.groups {
		all = append(all, g)
	}
	return all
}

// Group returns the group with this id, or a new empty one. It writes nothing.
func (l *Log) Group(id ids.Queue) *Group {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.groups[id]
	if g == nil {
		g = &Group{log: l, id: id}
		l.groups[id] = g
	}
	g.claimed.Store(true)
	return g
}

// Wait returns nil once the write with this ticket, and every earlier one, is durable. It returns an error
// if that will never be so.
func (l *Log) Wait(t Ticket) error {
	for uint64(t) > l.synced.Load() {
		l.mu.Lock()
		done, failure := l.queue.doneOf(position(t)), l.failure
		l.mu.Unlock()
		switch {
		case uint64(t) <= l.synced.Load():
		case done != nil:
			<-done
		case failure != nil:
			return failure
		default:
			return fmt.Errorf("ticket %#x was not issued by this log", uint64(t))
		}
	}
	return nil
}

// Close makes every accepted write durable and releases the files. It returns the log's failure, if any.
func (l *Log) Close() error {
	l.closeOnce.Do(func() {
		l.mu.Lock()
		if l.refusal == nil {
			l.place(&record{typ: recordMark}, nil, nil)
			l.refusal = ErrClosed
		}
		l.mu.Unlock()
		l.StopWaiting()
		close(l.closing)
		l.running.Wait()
		// The manifest now learns where the log ends, so that the next Open notices a lost tail.
		if err := l.reclaim(true); err != nil && !vfs.IsFull(err) {
			l.fail(err)
		}
		l.closeFiles()
	})
	return l.failed()
}

func (l *Log) closeFiles() {
	l.dir.mu.Lock()
	defer l.dir.mu.Unlock()
	l.dir.close()
	for _, s := range l.allSegments() {
		if s.file != nil {
			s.file.Close()
		}
	}
}

func (l *Log) failed() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// fail stops the log for good and releases every waiter.
func (l *Log) fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil {
		return
	}
	l.failure = fmt.Errorf("queue log in %s failed: %w", l.opts.Dir, cause)
	if l.refusal == nil && l.opts.OnFailure != nil {
		go l.opts.OnFailure(l.failure)
	}
	l.refusal = l.failure
	l.queue.abandon()
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
