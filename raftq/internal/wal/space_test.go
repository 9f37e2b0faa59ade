package wal

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// busyBound is the disk bound that docs/storage.md states.
func busyBound(live int64) int64 {
	return 2*live + (slackSegments+1+maxSpares)*testSegment + 3*manifestStepBytes
}

func TestDiskUseFollowsLiveBytesEvenForSleepingGroups(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	const groups, rounds, kept = 40, 10, 300
	var live []Span
	for round := range uint64(rounds) {
		live = append(live, Span{round + 1, 1000, kept})
		for id := range ids.Queue(groups) {
			add(l.Group(id+1), 12_000)
			snapshot(l.Group(id+1), live...)
		}
	}
	const checkpointBytes = 250
	bound := busyBound(groups * (rounds*kept + checkpointBytes))
	eventually(t, "the disk is within its bound", func() bool { return disk.Used() <= bound })

	l = openOn(t, disk.Crash(1))
	wantNoDamage(t, l)
	for _, id := range l.Groups() {
		wantSpans(t, l.Group(id), live...)
	}
}

func TestAQuietLogShrinksToThreeSegments(t *testing.T) {
	t.Parallel() // It waits for quietAfter.
	disk := crashfs.New()
	g := openOn(t, disk).Group(1)
	for range 100 {
		add(g, 8000)
	}
	snapshot(g, Span{1, 0, 10}, Span{50, 0, 10})
	eventually(t, "only the head and the reserve are left", func() bool {
		return disk.Used() <= (1+reserveSpares)*testSegment+3*manifestStepBytes
	})
	wantSpans(t, g, Span{1, 0, 10}, Span{50, 0, 10})
}

func TestOldUnsnapshottedEntriesAreReported(t *testing.T) {
	l := openOn(t, crashfs.New())
	g := l.Group(1)
	for range 4 * (pinningSegments + 1) {
		add(g, 14_000)
	}
	add(l.Group(2), 10)
	if got := l.Pinning(); !slices.Equal(got, []ids.Queue{1}) {
		t.Fatalf("pinning: %v", got)
	}
	snapshot(g)
	if got := l.Pinning(); len(got) > 0 {
		t.Fatalf("pinning after the snapshot: %v", got)
	}
}

func TestADropOutlivesTheRecordsItCancelsAndNoLonger(t *testing.T) {
	disk := crashfs.New()
	l := openOn(t, disk)
	add(l.Group(1), 10)
	add(l.Group(2), 45_000) // Keeps the first segment dense and replayed.
	churn := func() {
		for range 40 {
			add(l.Group(3), 30_000)
			snapshot(l.Group(3))
		}
	}
	churn()
	must(l.Group(1).Drop())
	churn()
	disk = disk.Crash(1)
	l = openOn(t, disk)
	if got := l.Groups(); !slices.Equal(got, []ids.Queue{2, 3}) || !exists(disk, 1) {
		t.Fatalf("groups are %v", got)
	}
	snapshot(l.Group(2))
	churn()
	eventually(t, "the drop is forgotten", func() bool { return len(l.allGroups()) == 2 })
}

func TestAFullDiskLetsConsumersFreeSpace(t *testing.T) {
	disk := crashfs.New()
	disk.SetCapacity(12*testSegment + 3*manifestStepBytes)
	l := openOn(t, disk)
	g, publisher := l.Group(1), l.Group(2)
	// Every segment keeps a few live bytes, so only compaction can free one.
	var live []Span
	for {
		head := position(l.synced.Load()).segment()
		eventually(t, "the reserve is full or cannot be", func() bool {
			l.dir.mu.Lock()
			defer l.dir.mu.Unlock()
			return l.dir.full.Load() || len(l.dir.spares) >= min(int(head), reserveSpares)
		})
		if !l.promise(14_000) {
			break
		}
		l.promise(-14_000)
		live = append(live, Span{add(g, 14_000), 0, 20})
	}
	var bulk sync.WaitGroup
	bulk.Go(func() {
		for range 10 {
			add(publisher, 14_000)
		}
	})
	add(g, 20) // An acknowledgement.
	snapshot(g, live...)
	bulk.Wait()
	wantSpans(t, g, live...)
	check(l.Close())
}

func TestWithoutAnyRoomWritesWaitAndThenGoOn(t *testing.T) {
	disk := crashfs.New()
	disk.SetCapacity(3 * manifestStepBytes)
	l := openOn(t, disk)
	g := l.Group(1)
	ticket := must(g.Append([]Entry{{Index: 1, Term: 1, Data: bodyOf(g, 1, 100)}}))
	eventually(t, "the log finds the disk full", l.dir.full.Load)
	disk.SetCapacity(0)
	check(l.Wait(ticket))
	wantSpans(t, openOn(t, disk.Crash(1)).Group(1), Span{1, 0, 100})
}

func TestCloseDoesNotWaitForRoom(t *testing.T) {
	disk := crashfs.New()
	disk.SetCapacity(3 * manifestStepBytes)
	l := openOn(t, disk)
	ticket := must(l.Group(1).SetVote(Vote{Term: 1}))
	if closed, waited := l.Close(), l.Wait(ticket); !errors.Is(closed, syscall.ENOSPC) || waited == nil {
		t.Fatalf("Close: %v; Wait: %v", closed, waited)
	}
}

func TestAFailedSyncIsFinal(t *testing.T) {
	// Each sync of a batch and of a change of segment fails in turn. ENOSPC must not tempt a retry.
	for failing := range 8 {
		disk := crashfs.New()
		failures := make(chan error, 2)
		l := openWith(t, Options{FS: disk, Dir: testDir, SegmentBytes: testSegment, OnFailure: func(err error) { failures <- err }})
		g := l.Group(1)
		confirmed := add(g, 100)
		outcomes := make(chan error, failing+1)
		for range failing {
			outcomes <- nil
		}
		outcomes <- syscall.ENOSPC
		close(outcomes)
		disk.BeforeSync(func() error { return <-outcomes })
		for {
			ticket, err := g.Append([]Entry{{Index: confirmed + 1, Term: 1, Data: bodyOf(g, confirmed+1, 30_000)}})
			if err != nil || l.Wait(ticket) != nil {
				break
			}
			if confirmed++; confirmed > 20 {
				t.Fatalf("the log went on after sync %d failed", failing)
			}
		}
		if err := <-failures; !strings.Contains(err.Error(), syscall.ENOSPC.Error()) {
			t.Fatalf("OnFailure: %v", err)
		}
		if _, err := g.SetVote(Vote{Term: 2}); err == nil || l.Close() == nil || len(failures) > 0 {
			t.Fatalf("after sync %d failed: SetVote gave %v, Close %v", failing, err, l.Close())
		}
		l = openOn(t, disk.Crash(1))
		wantNoDamage(t, l)
		wantSpans(t, l.Group(1), Span{confirmed, 0, 100})
	}
}
