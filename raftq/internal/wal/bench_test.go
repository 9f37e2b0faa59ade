package wal

import (
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// pageCache is the real file system without direct writes.
type pageCache struct{ vfs.FS }

func (p pageCache) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if mode == vfs.Direct {
		mode = vfs.Existing
	}
	return p.FS.Open(path, mode)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Each group appends an entry, waits for it, and snapshots now and then, so that segments are recycled.
func BenchmarkAppend(b *testing.B) {
	for _, load := range []struct{ groups, size int }{{1, 1 << 10}, {100, 1 << 10}, {100, 32 << 10}, {4, 256 << 10}} {
		for _, disk := range []struct {
			name string
			vfs.FS
		}{{"direct", vfs.OS}, {"cached", pageCache{vfs.OS}}} {
			b.Run(fmt.Sprintf("groups=%d/KiB=%d/%s", load.groups, load.size>>10, disk.name), func(b *testing.B) {
				l := openWith(b, Options{FS: disk.FS, Dir: b.TempDir()})
				data := body(1, load.size)
				every := uint64(min(1000, 16<<20/load.groups/load.size))
				b.SetBytes(int64(load.size))
				b.ReportAllocs()
				b.ResetTimer()
				began := cpuTime()
				var writers sync.WaitGroup
				for n := range load.groups {
					writers.Go(func() { appendAndWait(l.Group(ids.Queue(n+1)), data, (b.N+n)/load.groups, every) })
				}
				writers.Wait()
				b.ReportMetric(float64(cpuTime()-began)/float64(b.N), "cpu-ns/op")
			})
		}
	}
}

func appendAndWait(g *Group, data []byte, count int, snapshotEvery uint64) {
	for index := uint64(1); index <= uint64(count); index++ {
		check(g.log.Wait(must(g.Append([]Entry{{Index: index, Term: 1, Data: data}}))))
		if index%snapshotEvery == 0 {
			must(g.SaveSnapshot(Snapshot{Index: index, Term: 1, KeepFrom: index + 1}))
		}
	}
}

// backlog writes entries of 64 KiB into each group, and leaves them all live under a snapshot.
func backlog(l *Log, groups, entries int) {
	data := body(1, 64<<10)
	var live []Span
	for index := range uint64(entries) {
		live = append(live, Span{index + 1, 0, uint32(len(data))})
	}
	for id := range ids.Queue(groups) {
		g := l.Group(id + 1)
		for _, span := range live {
			must(g.Append([]Entry{{Index: span.Index, Term: 1, Data: data}}))
		}
		check(l.Wait(must(g.SaveSnapshot(Snapshot{Index: uint64(entries), Term: 1, State: data[:200], Live: live, KeepFrom: uint64(entries) + 1}))))
	}
}

func BenchmarkRead(b *testing.B) {
	for name, cacheBytes := range map[string]int64{"tail": 0, "file": 1} {
		b.Run(name, func(b *testing.B) {
			l := openWith(b, Options{Dir: b.TempDir(), CacheBytes: cacheBytes})
			backlog(l, 1, 100)
			g, spans := l.Group(1), make([]Span, 64)
			b.SetBytes(64 << 10)
			b.ReportAllocs()
			for n := uint64(0); b.Loop(); n++ {
				for i := range spans {
					spans[i] = Span{n%100 + 1, uint32(i) << 10, 1 << 10}
				}
				must(g.Read(spans))
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	b.Run("fresh", func(b *testing.B) {
		for b.Loop() {
			l := openWith(b, Options{Dir: b.TempDir()})
			add(l.Group(1), 10)
			b.StopTimer()
			check(l.Close())
			b.StartTimer()
		}
	})
	b.Run("groups=10000", func(b *testing.B) {
		opts := Options{Dir: b.TempDir()}
		l := openWith(b, opts)
		backlog(l, 10_000, 2)
		for b.Loop() {
			b.StopTimer()
			check(l.Close())
			b.StartTimer()
			l = openWith(b, opts)
		}
	})
}
