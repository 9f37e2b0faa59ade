package alarm

import (
	"cmp"
	"log/slog"
	"time"
)

const (
	// defaultMemoryShare leaves the rest for the page cache and for what is already on its way.
	defaultMemoryShare = 0.6

	// defaultDiskFreeBytes leaves the log room for acknowledgements and compaction, which free space.
	defaultDiskFreeBytes = 512 << 20

	// An alarm clears only a tenth of the limit away from it, so that it does not flap.
	hysteresisDivisor = 10

	// nearBytes from a limit, measurements speed up: more than a node takes in calmInterval.
	nearBytes = 1 << 30

	// While the memory alarm lasts, forced collections are at least this far apart, and take at
	// most one part in collectShare of the time: consumers need the processor to drain queues.
	collectInterval = time.Second
	collectShare    = 5
)

// memoryWatermark belongs to the monitor's goroutine.
type memoryWatermark struct {
	probes
	logger      *slog.Logger
	limit       *followedLimit
	raised      bool
	nextCollect time.Time
}

func newMemoryWatermark(config Config, p probes) *memoryWatermark {
	limit := follow(cmp.Or(config.MemoryLimit, Limit{Share: defaultMemoryShare}), p)
	return &memoryWatermark{probes: p, logger: config.Logger, limit: limit}
}

// check reports whether the limit is near. Garbage must neither raise the alarm nor keep it up,
// and a node whose publishers are blocked allocates too little to start a collection by itself.
func (w *memoryWatermark) check(now time.Time) (near bool) {
	limit := w.limit.update(now)
	threshold := limit
	if w.raised {
		threshold -= limit / hysteresisDivisor
	}
	used := w.memoryInUse()
	if used > threshold && (!w.raised || !now.Before(w.nextCollect)) {
		w.nextCollect = now.Add(max(collectInterval, collectShare*w.collect()))
		used = w.memoryInUse()
	}
	switch over := used > threshold; {
	case over && !w.raised:
		w.logger.Warn("low on memory, so publishers are blocked: drain queues or give this node more memory",
			"used_bytes", used, "limit_bytes", limit)
	case !over && w.raised:
		w.logger.Info("the memory alarm has cleared", "used_bytes", used, "limit_bytes", limit)
	}
	w.raised = used > threshold
	return w.raised || limit-used < nearBytes
}

// diskWatermark belongs to the monitor's goroutine.
type diskWatermark struct {
	probes
	logger  *slog.Logger
	dir     string
	limit   *followedLimit
	logFull func() bool
	raised  bool
	failing bool
}

func newDiskWatermark(config Config, p probes) *diskWatermark {
	limit := follow(cmp.Or(config.DiskFreeLimit, Limit{Bytes: defaultDiskFreeBytes}), p)
	return &diskWatermark{probes: p, logger: config.Logger, dir: config.Dir, limit: limit, logFull: config.LogFull}
}

// check reports whether the limit is near. If it cannot measure, the alarm stays as it was.
func (w *diskWatermark) check(now time.Time) (near bool) {
	limit := w.limit.update(now)
	free, err := w.diskFree(w.dir)
	if err != nil && !w.failing {
		w.logger.Warn("cannot measure free disk space: check the data directory", "directory", w.dir, "error", err)
	}
	if w.failing = err != nil; w.failing {
		return false
	}
	low := free < limit || w.raised && free-limit < limit/hysteresisDivisor || w.logFull != nil && w.logFull()
	switch {
	case low && !w.raised:
		w.logger.Warn("low on disk, so publishers are blocked: drain queues or free some space",
			"directory", w.dir, "free_bytes", free, "limit_bytes", limit)
	case !low && w.raised:
		w.logger.Info("the disk alarm has cleared", "free_bytes", free, "limit_bytes", limit)
	}
	w.raised = low
	return low || free-limit < nearBytes
}
