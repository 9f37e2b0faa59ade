package wal

import (
	"errors"
	"sync"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

func TestABurstOfBulkLeavesRoomForAcknowledgements(t *testing.T) {
	disk := crashfs.New()
	disk.SetCapacity(4*testSegment + 3*manifestStepBytes)
	l := openOn(t, disk)
	stop := make(chan struct{})
	var writers sync.WaitGroup
	for id := range ids.Queue(8) {
		g := l.Group(id + 2)
		writers.Go(func() {
			var err error
			for index := uint64(1); err == nil; index++ {
				_, err = g.AppendUnless(stop, []Entry{{Index: index, Term: 1, Data: bodyOf(g, index, 9000)}})
			}
			if !errors.Is(err, ErrNoRoom) {
				t.Errorf("a bulk writer ended with %v", err)
			}
		})
	}
	eventually(t, "the log finds the disk full", l.dir.full.Load)
	close(stop)
	writers.Wait()
	l.StopWaiting() // A write without room now fails, and does not hang the test.
	add(l.Group(1), 20)
	check(l.Close())
}

func TestForgottenSpansFreeTheirRoom(t *testing.T) {
	disk := crashfs.New()
	disk.SetCapacity(8*testSegment + 3*manifestStepBytes)
	l := openOn(t, disk)
	g, never := l.Group(1), make(chan struct{})
	close(never)
	var err error
	for index := uint64(1); err == nil; index++ {
		_, err = g.PutSpansUnless(never, []Span{{index, 0, 9000}}, [][]byte{bodyOf(g, index, 9000)})
	}
	eventually(t, "the log finds the disk full", l.dir.full.Load)
	check(g.ForgetSpans())
	eventually(t, "the reserve is whole again", func() bool { return !l.dir.full.Load() })
}
