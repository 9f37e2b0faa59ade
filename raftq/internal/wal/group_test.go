package wal

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// stall makes every sync wait until release is called.
func stall(t *testing.T, disk *crashfs.FS) (release func()) {
	gate := make(chan struct{})
	disk.BeforeSync(func() error { <-gate; return nil })
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return release
}

func TestOnlyAnEmptyDirectoryIsFresh(t *testing.T) {
	dir := t.TempDir() + "/log"
	for _, want := range []bool{true, false} {
		l := openWith(t, Options{Dir: dir, SegmentBytes: testSegment})
		if l.Fresh() != want {
			t.Fatalf("Fresh is %v", l.Fresh())
		}
		l.Group(1)
		if groups := l.Groups(); len(groups) > 0 {
			t.Fatalf("groups that never wrote are listed: %v", groups)
		}
		check(l.Close())
	}
}

func TestWritesAreReadableBeforeTheyAreSyncedAndShareASync(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	add(l.Group(1), 10)
	release := stall(t, disk)
	var last Ticket
	for id := ids.Queue(2); id < 100; id++ {
		g := l.Group(id)
		last = must(g.Append([]Entry{{Index: 1, Term: 1, Data: bodyOf(g, 1, 100)}}))
		wantSpans(t, g, Span{1, 10, 90})
		if must(g.ReadUncached([]Span{{1, 0, 100}}))[0] == nil {
			t.Fatal("a scrubber would take unwritten bytes for lost")
		}
	}
	l.mu.Lock()
	batches := len(l.queue.groups)
	l.mu.Unlock()
	if batches > 2 || uint64(last) <= l.synced.Load() {
		t.Fatalf("%d batches wait; ticket %#x, synced %#x", batches, last, l.synced.Load())
	}
	release()
	check(l.Wait(last))
}

func TestASlowDiskHoldsWritersBack(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	g := l.Group(1)
	add(g, 10)
	release := stall(t, disk)
	const size, count = 1000, 1000
	var appended atomic.Int64
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range uint64(count) {
			must(g.Append([]Entry{{Index: i + 2, Term: 1, Data: make([]byte, size)}}))
			appended.Add(size + headerBytes)
		}
	})
	eventually(t, "the queue is nearly full", func() bool { return appended.Load() > testSegment-2*size })
	l.Group(2).Last() // Others are not locked out meanwhile.
	if got := appended.Load(); got > testSegment+2*size {
		t.Errorf("%d bytes are unwritten", got)
	}
	release()
	writer.Wait()
	wantLast(t, g, count+1)
}

func TestTheCacheIsBoundedAndSharesTheWritersBytes(t *testing.T) {
	const limit = 10_000
	l := openWith(t, Options{FS: crashfs.New(), Dir: testDir, SegmentBytes: testSegment, CacheBytes: limit})
	g := l.Group(1)
	for range 50 {
		add(g, 1000)
	}
	data := bodyOf(g, 51, 1000)
	check(l.Wait(must(g.Append([]Entry{{Index: 51, Term: 1, Data: data}}))))
	if got := must(g.Read([]Span{{51, 7, 10}}))[0]; &got[0] != &data[7] {
		t.Error("the newest entry was copied")
	}
	wantSpans(t, g, Span{1, 0, 1000})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cache.bytes > limit {
		t.Errorf("the cache has %d bytes", l.cache.bytes)
	}
}

func TestASnapshotAtTheSameIndexCanChangeOnlyTheNote(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	g := l.Group(1)
	add(g, 100)
	add(g, 100)
	must(g.SaveSnapshot(Snapshot{Index: 2, Term: 1, State: []byte("state"), Live: []Span{{1, 10, 20}}, KeepFrom: 1}))
	check(l.Wait(must(g.SaveSnapshot(Snapshot{Index: 2, Term: 1, Meta: []byte("asleep"), KeepFrom: 3}))))

	g = openOn(t, disk.Crash(1)).Group(1)
	if _, _, meta := g.SnapshotInfo(); string(meta) != "asleep" || string(must(g.SnapshotState())) != "state" {
		t.Fatalf("note %q, state %q", meta, must(g.SnapshotState()))
	}
	wantSpans(t, g, Span{1, 10, 20})
	if _, err := g.ReadEntry(2); !errors.Is(err, ErrNotFound) {
		t.Fatalf("an entry below KeepFrom: %v", err)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	l := openOn(t, crashfs.New())
	g := l.Group(1)
	add(g, 10)
	add(g, 10)
	snapshot(g)
	gone := l.Group(2)
	must(gone.Drop())
	second := func(_ Ticket, err error) error { return err }
	for what, err := range map[string]error{
		"a gap":                    second(g.Append([]Entry{{Index: 3}, {Index: 5}})),
		"truncating the snapshot":  second(g.TruncateFrom(2)),
		"an older snapshot":        second(g.SaveSnapshot(Snapshot{Index: 1})),
		"dropping later entries":   second(g.SaveSnapshot(Snapshot{Index: 2, KeepFrom: 4})),
		"overlapping live spans":   second(g.SaveSnapshot(Snapshot{Index: 2, Live: []Span{{1, 0, 5}, {1, 4, 5}}})),
		"a body of the wrong size": second(g.PutSpans([]Span{{1, 0, 5}}, [][]byte{{1}})),
		"a dropped group":          second(gone.SetVote(Vote{Term: 1})),
		"an invented ticket":       l.Wait(1 << 60),
	} {
		if err == nil {
			t.Errorf("%s was accepted", what)
		}
	}
	wantLast(t, g, 2)
	check(l.Close())
	if _, err := g.Append([]Entry{{Index: 3}}); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// Readers must never see a recycled segment's new bytes, while writers and the compactor race with them.
func TestConcurrentGroupsOnARealDisk(t *testing.T) {
	opts := Options{Dir: t.TempDir(), SegmentBytes: 2 * testSegment, CacheBytes: 1}
	l := openWith(t, opts)
	var live [6][]Span
	var all sync.WaitGroup
	for n := range live {
		g := l.Group(ids.Queue(n + 1))
		kept := Span{add(g, 3000), 0, 3000}
		var done atomic.Bool
		all.Go(func() {
			defer done.Store(true)
			live[n] = []Span{kept}
			for i := range 120 {
				if index := add(g, 5000); i%10 == 0 {
					live[n] = append(live[n], Span{index, 100, 200})
					snapshot(g, slices.Clone(live[n])...)
				}
			}
		})
		all.Go(func() {
			for want := bodyOf(g, 1, 3000); n == 0 && !done.Load(); {
				if !bytes.Equal(must(g.Read([]Span{kept}))[0], want) {
					t.Error("a live body changed")
					return
				}
			}
		})
	}
	all.Wait()
	check(l.Close())
	l = openWith(t, opts)
	wantNoDamage(t, l)
	for n, spans := range live {
		wantSpans(t, l.Group(ids.Queue(n+1)), spans...)
	}
}
