package alarm

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// probes is how the watermarks see the machine.
type probes struct {
	memoryInUse func() uint64
	collect     func() time.Duration
	diskFree    func(dir string) (uint64, error)
}

// memoryAvailable is the lower of RAM and the cgroup's limit, of those that can be read.
func memoryAvailable() uint64 {
	available := uint64(math.MaxUint64)
	for _, source := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := source(); err == nil {
			available = min(available, limit)
		}
	}
	return available
}

// memoryInUse is what the Go runtime has taken from the system and not given back. Unlike the
// resident size it leaves out mapped files, which the kernel can drop.
func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}

// collect returns garbage to the system and says how long that took.
func collect() time.Duration {
	began := time.Now()
	debug.FreeOSMemory()
	return time.Since(began)
}

// diskFree leaves out the blocks that are reserved for root.
func diskFree(dir string) (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, err
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}
