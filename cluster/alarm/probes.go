package alarm

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// probes is how the watermarks see the machine.
type probes struct {
	memoryInUse     func() uint64
	memoryAvailable func() uint64
	collect         func() time.Duration
	diskFree        func(dir string) (uint64, error)
}

// memoryAvailable is the lowest of RAM and the cgroup's limits, of those that can be read.
func memoryAvailable() uint64 {
	available := throttledAbove(os.DirFS("/"))
	for _, source := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := source(); err == nil {
			available = min(available, limit)
		}
	}
	return available
}

// throttledAbove is the lowest memory.high of the process's cgroup and its parents, which memlimit does not read.
func throttledAbove(root fs.FS) uint64 {
	lowest := uint64(math.MaxUint64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		group, unified := strings.CutPrefix(strings.TrimSpace(line), "0::")
		for ; unified; group, unified = path.Dir(group), group != path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", group, "memory.high"))
			if high, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, high)
			}
		}
	}
	return lowest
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
