package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// BenchmarkUnderLoad counts lapsed leases and ended incarnations while busy loops, synced writes and
// declarations compete with three nodes for the cores and the disk.
func BenchmarkUnderLoad(b *testing.B) {
	x, y, z := trio(b)
	nodes := []*node{x, y, z}
	lives, lapses := senders(nodes...), countLapses(nodes...)
	var over atomic.Bool
	var load sync.WaitGroup
	repeat := func(step func(int)) {
		load.Go(func() {
			for i := 0; !over.Load(); i++ {
				step(i)
			}
		})
	}
	for range 4 * runtime.GOMAXPROCS(0) {
		repeat(func(int) { sha256.Sum256(make([]byte, 4096)) })
	}
	for _, n := range nodes {
		file, err := os.Create(filepath.Join(n.path, "load"))
		check(b, err)
		defer file.Close()
		repeat(func(i int) {
			_, err := file.WriteAt(make([]byte, 4<<20), int64(i%16)<<22)
			if err := errors.Join(err, file.Sync()); err != nil {
				b.Error(err)
			}
		})
		repeat(func(i int) {
			if _, err := n.try(durable(fmt.Sprint(n.name, i))); err != nil {
				b.Error(err)
			}
		})
	}
	for b.Loop() {
		time.Sleep(time.Second)
	}
	over.Store(true)
	load.Wait()
	ended := slices.DeleteFunc(lives, func(life ids.Sender) bool { return !x.table.Ended(life) })
	b.ReportMetric(float64(lapses.Load()), "lapses")
	b.ReportMetric(float64(len(ended)), "ended")
}

// BenchmarkFailover reports the time from a signal to the catalog's leader until both survivors have a
// lease from its successor, and how often a lease lapsed meanwhile.
func BenchmarkFailover(b *testing.B) {
	for name, signal := range map[string]syscall.Signal{"kill": syscall.SIGKILL, "freeze": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			var lapses atomic.Int64
			var worst, total time.Duration
			for range b.N {
				took := failOver(b, signal, &lapses)
				worst, total = max(worst, took), total+took
			}
			b.ReportMetric(float64(total.Nanoseconds())/float64(b.N), "ns/op")
			b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
			b.ReportMetric(float64(lapses.Load()), "lapses")
		})
	}
}

func failOver(b *testing.B, signal syscall.Signal, lapses *atomic.Int64) time.Duration {
	child, x, y := ledByChild(b)
	lapsed := countLapses(x, y)
	start := time.Now()
	check(b, child.Signal(signal))
	eventually(b, "a survivor leads", func() bool { return x.catalog.Leading() || y.catalog.Leading() })
	oldX, oldY := x.lastGrant.Load(), y.lastGrant.Load()
	eventually(b, "both have renewed", func() bool { return x.lastGrant.Load() != oldX && y.lastGrant.Load() != oldY })
	took := time.Since(start)
	lapses.Add(lapsed.Load())
	x.kill(y)
	check(b, child.Kill())
	return took
}

// BenchmarkSubmit is one declaration at a time, through a node that does not lead.
func BenchmarkSubmit(b *testing.B) {
	_, follower, _ := trio(b)
	for i := 0; b.Loop(); i++ {
		follower.must(durable(fmt.Sprint(i)))
	}
}

// BenchmarkIdle reports what three idle nodes use together.
func BenchmarkIdle(b *testing.B) {
	trio(b)
	used := func() int64 {
		var usage syscall.Rusage
		check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	before := used()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed()), "%core")
}
