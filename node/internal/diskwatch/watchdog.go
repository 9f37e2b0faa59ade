package diskwatch

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// probeFile exists in the data directory for the length of one write and sync.
const probeFile = "disk-probe"

// Config is what Start needs.
type Config struct {
	Dir  string // The data directory.
	Mesh Mesh
	// Others lists the cluster's other members.
	Others func() []ids.Node
	Logger *slog.Logger
}

// Mesh carries the state of disks between nodes.
type Mesh interface {
	SetDisk(peer.Disk)
	Disk(ids.Node) peer.Disk
	Reachable(ids.Node) bool
}

// Watchdog times a node's operations on its disk. It is safe for concurrent use.
type Watchdog struct {
	config  Config
	probing atomic.Bool
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	now        uint32         // in ticks
	unfinished map[uint32]int // operations, by when they began
}

// Start watches until Close.
func Start(config Config) *Watchdog {
	ctx, stop := context.WithCancel(context.Background())
	w := &Watchdog{config: config, stop: stop, unfinished: map[uint32]int{}}
	w.running.Go(func() { w.run(ctx) })
	return w
}

// Close stops watching.
func (w *Watchdog) Close() {
	w.stop()
	w.running.Wait()
}

// Watch runs one operation on the disk, which should take no longer than a sync.
func (w *Watchdog) Watch(operation func() error) error {
	defer w.end(w.begin())
	return operation()
}

func (w *Watchdog) begin() (began uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unfinished[w.now]++
	return w.now
}

func (w *Watchdog) end(began uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unfinished[began]--; w.unfinished[began] == 0 {
		delete(w.unfinished, began)
	}
}

// advance counts a tick, and returns how many the oldest unfinished operation has seen.
func (w *Watchdog) advance() (waiting uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.now++
	for began := range w.unfinished {
		waiting = max(waiting, w.now-began)
	}
	return waiting
}

func (w *Watchdog) run(ctx context.Context) {
	var j detector
	for {
		select {
		case <-time.After(wake.UntilTick(tick)):
		case <-ctx.Done():
			return
		}
		others := w.config.Others()
		var peers []peer.Disk
		for _, node := range others {
			if w.config.Mesh.Reachable(node) {
				peers = append(peers, w.config.Mesh.Disk(node))
			}
		}
		before := j.disk
		disk := j.tick(w.advance(), peers, len(others))
		w.config.Mesh.SetDisk(disk)
		w.explain(before, disk)
		if disk.Waiting == 0 && (disk.Slow || slices.ContainsFunc(peers, isStalling)) {
			w.probe()
		}
	}
}

func isStalling(d peer.Disk) bool { return d.Waiting > 0 && d.Stalled > 0 }

// probe gives an idle disk some work, so that its state rests on evidence. Followers of a stalled leader
// write nothing, and would look well even if they shared its disk.
func (w *Watchdog) probe() {
	if w.probing.Swap(true) {
		return
	}
	w.running.Go(func() {
		defer w.probing.Store(false)
		defer w.end(w.begin())
		path := filepath.Join(w.config.Dir, probeFile)
		// An error is an answer too. What it means is for the log and the catalog to find out.
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			_, _ = file.WriteString(probeFile)
			_, _, _ = file.Sync(), file.Close(), os.Remove(path)
		}
	})
}

func (w *Watchdog) explain(before, now peer.Disk) {
	logger := w.config.Logger
	switch {
	case now.Withdrawn && !before.Withdrawn:
		logger.Error("the disk hangs, so this node leaves its work to the others until it answers: check the disk", "directory", w.config.Dir)
	case now.Hung && !before.Hung:
		logger.Error("the disk hangs, and no other nodes can take over, so this node waits for it: check the disk", "directory", w.config.Dir)
	case before.Hung && !now.Hung:
		logger.Info("the disk answers again")
	case now.Yields && !before.Yields:
		logger.Warn("the disk is very slow, so this node gives up leading: check the disk", "directory", w.config.Dir)
	case now.Slow && !before.Slow:
		logger.Warn("the disk is very slow: check it, and what else uses it", "directory", w.config.Dir)
	case before.Slow && !now.Slow:
		logger.Info("the disk is well again")
	}
}
