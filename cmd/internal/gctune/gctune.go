// Package gctune suits Go's garbage collector to a broker, whose live data is small beside the
// garbage of its traffic, and which may sit idle for hours after a burst.
package gctune

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// headroomBytes is the garbage that may gather between collections. Go's default, as much as is
	// live, would mean dozens of collections a second at full speed, and double a long backlog's memory.
	headroomBytes          = 64 << 20
	minPercent, maxPercent = 50, 400

	// What a collection scans beyond longScanBytes earns so many times more. It would otherwise begin
	// too late, and have to take all of the CPU for longer than peers wait for a ping.
	longScanBytes, longScanFactor = 128 << 20, 3
	// A process that allocates less than this is quiet. It then returns its garbage to the system,
	// once there is enough to be worth a collection.
	quietBytesPerSecond = 2 << 20
	worthFreeingBytes   = 8 << 20

	busyPause, quietPause = 250 * time.Millisecond, time.Second
)

// Run watches the process until ctx ends. It leaves the collector alone if GOGC is set.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	t := tuner{pause: quietPause}
	look, collected := time.After(t.pause), nextCollection()
	for percent := 0; ; {
		due := false
		select {
		case <-look:
			due = true
		case <-collected: // What is live may have grown manyfold since the last look.
			collected = nextCollection()
		case <-ctx.Done():
			return
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if wanted := percentFor(live, samples[2].Value.Uint64()); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
		if due {
			if t.shouldFree(allocated, live) {
				debug.FreeOSMemory()
			}
			look = time.After(wake.UntilTick(t.pause))
		}
	}
}

// nextCollection returns a channel that is closed after the collector has next run.
func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	runtime.AddCleanup(new(*int), func(c chan struct{}) { close(c) }, collected)
	return collected
}

// percentFor rounds, because every change stops the world. A collection costs what it has to scan, so
// thousands of awake queues get more room than a backlog of the same size.
func percentFor(live, scanned uint64) int {
	headroom := max(headroomBytes, scanned+longScanFactor*(max(scanned, longScanBytes)-longScanBytes))
	return int(min(max(100*headroom/max(live, 1)/minPercent*minPercent, minPercent), maxPercent))
}

type tuner struct {
	pause   time.Duration
	last    uint64 // bytes allocated, as of the last look
	freedAt uint64
	// again is set after a burst. Pools keep their buffers through one collection, so it takes two.
	again bool
}

func (t *tuner) shouldFree(allocated, live uint64) bool {
	quiet := float64(allocated-t.last) < quietBytesPerSecond*t.pause.Seconds()
	garbage := allocated - t.freedAt
	free := quiet && (t.again || garbage > max(worthFreeingBytes, live/8))
	if free {
		t.freedAt, t.again = allocated, garbage > headroomBytes
	}
	t.last, t.pause = allocated, busyPause
	if quiet && !t.again {
		t.pause = quietPause
	}
	return free
}
