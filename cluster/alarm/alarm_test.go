package alarm

import (
	"bytes"
	"log/slog"
	"math"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"go.uber.org/goleak"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// machine has the memory and disk that a test gives it.
type machine struct{ live, garbage, free, collections atomic.Uint64 }

func (m *machine) probes() probes {
	return probes{
		memoryInUse: func() uint64 { return m.live.Load() + m.garbage.Load() },
		diskFree:    func(string) (uint64, error) { return m.free.Load(), nil },
		collect: func() time.Duration {
			m.garbage.Store(0)
			m.collections.Add(1)
			return 0
		},
	}
}

func logTo(log *bytes.Buffer) *slog.Logger { return slog.New(slog.NewTextHandler(log, nil)) }

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func awaitReason(t *testing.T, want string, monitors ...*Monitor) {
	t.Helper()
	for _, m := range monitors {
		await(t, "the reason "+want, func() bool { return m.Reason() == want })
	}
}

func TestMemoryAlarmFollowsLiveMemory(t *testing.T) {
	var host machine
	var log bytes.Buffer
	w := newMemoryWatermark(Config{MemoryLimit: Limit{Bytes: 1000}, Logger: logTo(&log)}, host.probes())
	now := time.Now()
	for _, step := range []struct {
		story         string
		after         time.Duration
		live, garbage uint64
		raised        bool
		collections   uint64
	}{
		{"at the limit", 0, 950, 50, false, 0},
		{"garbage raises nothing", 0, 950, 500, false, 1},
		{"over the limit", 0, 1001, 0, true, 2},
		{"just under is not enough", collectInterval, 901, 0, true, 3},
		{"too soon to collect again", nearInterval, 900, 200, true, 3},
		{"a collection clears it", collectInterval, 900, 200, false, 4},
	} {
		host.live.Store(step.live)
		host.garbage.Store(step.garbage)
		now = now.Add(step.after)
		w.check(now)
		if w.raised != step.raised || host.collections.Load() != step.collections {
			t.Fatalf("%s: raised is %v after %d collections", step.story, w.raised, host.collections.Load())
		}
	}
	if strings.Count(log.String(), "\n") != 2 {
		t.Errorf("want a line for each change, got:\n%s", &log)
	}
}

func TestDiskAlarmHasHysteresisAndLooksCloserWhenNear(t *testing.T) {
	var host machine
	var log bytes.Buffer
	w := newDiskWatermark(Config{Logger: logTo(&log)}, host.probes())
	for _, step := range []struct {
		freeMiB      uint64
		raised, near bool
	}{{9000, false, false}, {512, false, true}, {511, true, true}, {560, true, true}, {570, false, true}, {520, false, true}} {
		host.free.Store(step.freeMiB << 20)
		if near := w.check(time.Now()); near != step.near || w.raised != step.raised {
			t.Fatalf("with %d MiB free, raised is %v and near is %v", step.freeMiB, w.raised, near)
		}
	}
	if strings.Count(log.String(), "\n") != 2 {
		t.Errorf("want a line for each change, got:\n%s", &log)
	}
}

func TestUnmeasurableDiskWarnsOnce(t *testing.T) {
	var log bytes.Buffer
	w := newDiskWatermark(Config{Dir: filepath.Join(t.TempDir(), "missing"), Logger: logTo(&log)}, probes{diskFree: vfs.FreeBytes})
	w.check(time.Now())
	w.check(time.Now())
	if w.raised || strings.Count(log.String(), "cannot measure") != 1 {
		t.Fatalf("raised is %v, with the log:\n%s", w.raised, &log)
	}
}

func TestRealDiskRaisesTheAlarmBeforeStartReturns(t *testing.T) {
	for limit, want := range map[uint64]string{1: "", math.MaxUint64: "low on disk"} {
		m := Start(Config{Dir: t.TempDir(), DiskFreeLimit: Limit{Bytes: limit}})
		m.Close()
		if m.Reason() != want {
			t.Errorf("with a limit of %d the reason is %q", limit, m.Reason())
		}
		if memory := m.Usage().MemoryLimit; memory < 1<<20 || memory > 1<<50 {
			t.Errorf("the default memory limit is %d", memory)
		}
	}
}

func TestRealMemoryAlarmClearsByItself(t *testing.T) {
	collect()
	m := Start(Config{Dir: t.TempDir(), MemoryLimit: Limit{Bytes: memoryInUse() + 64<<20}, DiskFreeLimit: Limit{Bytes: 1}})
	defer m.Close()
	awaitReason(t, "", m)
	ballast := make([]byte, 128<<20)
	awaitReason(t, "low on memory", m)
	runtime.KeepAlive(ballast)
	awaitReason(t, "", m)
}

func TestSharesFollowTheMemoryThatIsAvailable(t *testing.T) {
	var host machine
	available, p, log := uint64(1000), host.probes(), logTo(new(bytes.Buffer))
	p.memoryAvailable = func() uint64 { return available }
	memory, disk := newMemoryWatermark(Config{Logger: log}, p), newDiskWatermark(Config{DiskFreeLimit: Limit{Share: 1.5}, Logger: log}, p)
	host.live.Store(500)
	host.free.Store(1400)
	now := time.Now()
	for _, shrunk := range []bool{false, true} {
		if memory.check(now); memory.raised != shrunk {
			t.Errorf("with 500 bytes of %d in use, raised is %t", available, memory.raised)
		}
		if disk.check(now); disk.raised == shrunk {
			t.Errorf("with 1400 bytes free and %d of memory, raised is %t", available, disk.raised)
		}
		available, now = 800, now.Add(rereadEvery)
	}
}

func TestTheLowestThrottleOfTheCgroupsCounts(t *testing.T) {
	root := fstest.MapFS{
		"proc/self/cgroup":                     {Data: []byte("1:name=systemd:/other\n0::/slice/unit\n")},
		"sys/fs/cgroup/other/memory.high":      {Data: []byte("1\n")},
		"sys/fs/cgroup/slice/memory.high":      {Data: []byte("4096\n")},
		"sys/fs/cgroup/slice/unit/memory.high": {Data: []byte("max\n")},
	}
	if got, none := throttledAbove(root), throttledAbove(fstest.MapFS{}); got != 4096 || none != math.MaxUint64 {
		t.Errorf("got %d, and %d without cgroups", got, none)
	}
}

type node struct {
	*Monitor
	machine
	id ids.Node
}

func startNode(t *testing.T, id ids.Node, peers ...*node) *node {
	t.Helper()
	mesh, err := rpc.Listen(rpc.Config{Self: id, Address: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	n := &node{id: id}
	n.free.Store(1000)
	n.Monitor = start(Config{MemoryLimit: Limit{Bytes: 100}, DiskFreeLimit: Limit{Bytes: 100}, Mesh: mesh}, n.probes())
	t.Cleanup(func() {
		n.Close()
		_ = mesh.Close()
	})
	mesh.SetCluster("cluster")
	for _, other := range peers {
		mesh.SetPeer(other.id, other.mesh.Addr().String())
		other.mesh.SetPeer(id, mesh.Addr().String())
	}
	return n
}

func TestAlarmsSpreadToReachableNodes(t *testing.T) {
	a := startNode(t, 1)
	b := startNode(t, 2, a)
	var changes atomic.Int64
	b.Watch(func() { changes.Add(1) })

	a.free.Store(0)
	awaitReason(t, "low on disk", a.Monitor, b.Monitor)
	late := startNode(t, 3, a, b)
	awaitReason(t, "low on disk", late.Monitor)

	late.live.Store(1000)
	awaitReason(t, "low on memory", a.Monitor, b.Monitor)
	_ = late.mesh.Close()
	awaitReason(t, "low on disk", a.Monitor, b.Monitor)

	a.free.Store(1000)
	awaitReason(t, "", a.Monitor, b.Monitor)
	await(t, "the watcher to see four changes", func() bool { return changes.Load() >= 4 })
}
