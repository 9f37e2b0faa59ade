package alarm

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/rpc"
)

const (
	// The pause between measurements, far from the limits and near one. The short one lets a
	// node that takes 500 MB/s overshoot by 50 MB.
	calmInterval = time.Second
	nearInterval = 100 * time.Millisecond
)

// alarms is a set. A node reports its own in the head of a message:
//
//	| format (1) | alarms (1) |
type alarms uint8

const (
	memoryAlarm alarms = 1 << iota
	diskAlarm
	// wrongCluster is never reported, since its node is alone in its cluster.
	wrongCluster

	reportFormat = 1
)

// Config describes what to watch.
type Config struct {
	Dir           string // The data directory, whose file system is watched.
	MemoryLimit   Limit  // On the memory in use. Zero is 60% of what is available.
	DiskFreeLimit Limit  // On the space that must stay free. Zero is 512 MiB.
	// LogFull says that the log found no room, whatever the file system claims to have. It may be nil.
	LogFull func() bool
	Mesh    *rpc.Mesh    // Nil keeps alarms to this node.
	Logger  *slog.Logger // Nil discards.
}

// Monitor follows the alarms of the cluster. It is safe for concurrent use.
type Monitor struct {
	mesh   *rpc.Mesh
	logger *slog.Logger
	memory *memoryWatermark
	disk   *diskWatermark
	wake   chan struct{}
	stop   context.CancelFunc
	done   chan struct{}

	misplaced atomic.Bool
	combined  atomic.Uint32 // The union of raised, written under mu.

	mu       sync.Mutex
	raised   map[ids.Node]alarms // This node is thisNode.
	watchers []func()
}

const thisNode ids.Node = 0

// Start measures once before it returns, and then keeps measuring until Close.
func Start(config Config) *Monitor {
	return start(config, probes{memoryInUse: memoryInUse, memoryAvailable: memoryAvailable, collect: collect, diskFree: vfs.FreeBytes})
}

func start(config Config, p probes) *Monitor {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{
		mesh:   config.Mesh,
		logger: config.Logger,
		memory: newMemoryWatermark(config, p),
		disk:   newDiskWatermark(config, p),
		wake:   make(chan struct{}, 1),
		stop:   stop,
		done:   make(chan struct{}),
		raised: map[ids.Node]alarms{},
	}
	if m.mesh != nil {
		m.mesh.Watch(m.peerChanged)
		m.mesh.Handle(peer.Alarms, m.receive)
	}
	pause := m.check()
	go m.run(ctx, pause)
	return m
}

// Close stops measuring. Peers forget this node's alarms when its peerings go down.
func (m *Monitor) Close() {
	m.stop()
	<-m.done
}

// Reason is the text for connection.blocked, or "" if there is no alarm. It takes no lock.
func (m *Monitor) Reason() string { return alarms(m.combined.Load()).reason() }

// Watch calls watcher after each later change of Reason or of Own, possibly on several goroutines at once.
// It must not block.
func (m *Monitor) Watch(watcher func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers = append(m.watchers, watcher)
}

func (a alarms) reason() string {
	switch {
	case a&memoryAlarm != 0:
		return "low on memory"
	case a&diskAlarm != 0:
		return "low on disk"
	case a&wrongCluster != 0:
		return "this node belongs to another cluster"
	}
	return ""
}

func (m *Monitor) run(ctx context.Context, pause time.Duration) {
	defer close(m.done)
	for {
		select {
		case <-time.After(wake.UntilTick(pause)):
		case <-m.wake:
		case <-ctx.Done():
			return
		}
		pause = m.check()
	}
}

// check measures this node and gives the pause before the next time.
func (m *Monitor) check() time.Duration {
	nearMemory, nearDisk := m.memory.check(time.Now()), m.disk.check(time.Now())
	var own alarms
	if m.misplaced.Load() {
		own |= wrongCluster
	}
	if m.memory.raised {
		own |= memoryAlarm
	}
	if m.disk.raised {
		own |= diskAlarm
	}
	// An alarm is repeated while it lasts, for peers that have just connected or started listening.
	// Its end needs saying once: a peer that misses that gets a down event and forgets it anyway.
	if changed := m.record(thisNode, own); m.mesh != nil && (changed || own != 0) {
		for _, node := range m.mesh.Peers() {
			m.mesh.Send(node, peer.Alarms, peer.Message{Head: []byte{reportFormat, byte(own)}})
		}
	}
	if nearMemory || nearDisk {
		return nearInterval
	}
	return calmInterval
}

func (m *Monitor) peerChanged(node ids.Node, up bool) {
	if !up {
		m.recordPeer(node, 0)
		return
	}
	m.Check()
}

// Check measures again at once. It does not wait for that.
func (m *Monitor) Check() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// RaiseWrongCluster blocks publishers for good, on a node that has founded a cluster by mistake.
func (m *Monitor) RaiseWrongCluster() {
	m.misplaced.Store(true)
	m.Check()
}

func (m *Monitor) receive(from ids.Node, message peer.Message) {
	if len(message.Head) >= 2 && message.Head[0] == reportFormat {
		m.recordPeer(from, alarms(message.Head[1])&(memoryAlarm|diskAlarm))
	}
}

func (m *Monitor) recordPeer(node ids.Node, now alarms) {
	switch {
	case !m.record(node, now):
	case now != 0:
		m.logger.Warn("a peer has an alarm, so publishers are blocked here too: see its log",
			"peer", node, "reason", now.reason())
	default:
		m.logger.Info("a peer's alarm no longer applies", "peer", node)
	}
}

// record notes a node's alarms and reports whether they changed.
func (m *Monitor) record(node ids.Node, now alarms) bool {
	m.mu.Lock()
	changed := m.raised[node] != now
	m.raised[node] = now
	if now == 0 {
		delete(m.raised, node)
	}
	var all alarms
	for _, a := range m.raised {
		all |= a
	}
	before := alarms(m.combined.Swap(uint32(all)))
	watchers := m.watchers
	m.mu.Unlock()
	if before.reason() != all.reason() || changed && node == thisNode {
		for _, watcher := range watchers {
			watcher()
		}
	}
	return changed
}
