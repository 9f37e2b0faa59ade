package diskwatch

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	quick   = 2 * time.Millisecond
	forever = time.Hour
)

// A node keeps its disk busy, on fake time. Its peers hear at once what it says.
type node struct {
	all  []*node
	sync atomic.Int64 // how long an operation takes
	dead atomic.Bool

	mu         sync.Mutex
	disk, ever peer.Disk
}

func (n *node) SetDisk(d peer.Disk) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.disk = d
	n.ever = peer.Disk{Slow: n.ever.Slow || d.Slow, Hung: n.ever.Hung || d.Hung, Yields: n.ever.Yields || d.Yields, Withdrawn: n.ever.Withdrawn || d.Withdrawn}
}

func (n *node) state() (now, ever peer.Disk) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now = n.disk
	now.Waiting, now.Stalled = 0, 0
	return now, n.ever
}

func (n *node) Disk(id ids.Node) peer.Disk {
	other := n.all[id]
	other.mu.Lock()
	defer other.mu.Unlock()
	return other.disk
}

func (n *node) Reachable(id ids.Node) bool {
	own, _ := n.state()
	return !own.Withdrawn && !n.Disk(id).Withdrawn && !n.all[id].dead.Load()
}

func startNodes(t *testing.T, count int) []*node {
	all := make([]*node, count)
	var members []ids.Node
	for i := range all {
		all[i], members = &node{all: all}, append(members, ids.Node(i))
		all[i].sync.Store(int64(quick))
	}
	for i, n := range all {
		w := Start(Config{
			Dir: filepath.Join(t.TempDir(), "absent"), Mesh: n, Logger: slog.New(slog.DiscardHandler),
			Others: func() []ids.Node { return slices.Delete(slices.Clone(members), i, i+1) },
		})
		var work sync.WaitGroup
		work.Go(func() {
			for t.Context().Err() == nil {
				_ = w.Watch(func() error {
					for began := time.Now(); time.Since(began) < time.Duration(n.sync.Load()) && t.Context().Err() == nil; {
						time.Sleep(7 * time.Millisecond)
					}
					return nil
				})
			}
		})
		t.Cleanup(func() { work.Wait(); w.Close() })
	}
	time.Sleep(time.Second)
	return all
}

func TestWhatEachNodeDoesAboutItsDisk(t *testing.T) {
	const slow, down = 400 * time.Millisecond, -1
	var (
		well      = peer.Disk{}
		reports   = peer.Disk{Slow: true}
		waits     = peer.Disk{Slow: true, Hung: true}
		yields    = peer.Disk{Slow: true, Yields: true}
		withdraws = peer.Disk{Slow: true, Hung: true, Yields: true, Withdrawn: true}
	)
	for name, story := range map[string]struct {
		syncs  []time.Duration
		within time.Duration
		want   []peer.Disk
	}{
		"busy disks":               {[]time.Duration{100 * time.Millisecond, quick, quick}, 0, []peer.Disk{well, well, well}},
		"one hangs":                {[]time.Duration{forever, quick, quick}, 900 * time.Millisecond, []peer.Disk{withdraws, well, well}},
		"one is slow":              {[]time.Duration{slow, quick, quick}, 2 * time.Second, []peer.Disk{yields, well, well}},
		"all are slow":             {[]time.Duration{slow, time.Second, 1500 * time.Millisecond}, 2 * time.Second, []peer.Disk{reports, reports, reports}},
		"all hang":                 {[]time.Duration{forever, forever, forever}, 2100 * time.Millisecond, []peer.Disk{waits, waits, waits}},
		"one hangs among the slow": {[]time.Duration{forever, slow, slow}, 2100 * time.Millisecond, []peer.Disk{withdraws, reports, reports}},
		"a single node hangs":      {[]time.Duration{forever}, 2100 * time.Millisecond, []peer.Disk{waits}},
		"a majority needs it":      {[]time.Duration{forever, quick, down}, 2100 * time.Millisecond, []peer.Disk{waits, well, well}},
		"two of five hang":         {[]time.Duration{forever, forever, quick, quick, quick}, 2100 * time.Millisecond, []peer.Disk{withdraws, withdraws, well, well, well}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				nodes := startNodes(t, len(story.syncs))
				for i, n := range nodes {
					n.dead.Store(story.syncs[i] == down)
					n.sync.Store(int64(max(story.syncs[i], quick)))
				}
				for _, wait := range []time.Duration{story.within, 20 * time.Second} {
					time.Sleep(wait)
					for i, n := range nodes {
						if now, ever := n.state(); now != story.want[i] || ever != story.want[i] {
							t.Fatalf("after %s node %d is %+v and has been %+v, want %+v", wait, i, now, ever, story.want[i])
						}
					}
				}

				for _, n := range nodes {
					n.sync.Store(int64(quick))
				}
				time.Sleep(2 * tick)
				if now, _ := nodes[0].state(); now.Hung || now.Withdrawn || now.Yields != story.want[0].Yields {
					t.Errorf("once its disk answers, the node is %+v: it should be back, and not yet lead", now)
				}
				time.Sleep(8 * time.Second)
				if now, _ := nodes[0].state(); now != well {
					t.Errorf("long after its disk recovered, the node is %+v", now)
				}
			})
		})
	}
}

func TestLongReadsAreWhole(t *testing.T) {
	w := &Watchdog{unfinished: map[uint32]int{}}
	file, err := w.FS(vfs.OS).Open(filepath.Join(t.TempDir(), "file"), vfs.Create)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	written := make([]byte, 2*readBytes+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(written)
	if _, err := file.WriteAt(written, 0); err != nil {
		t.Fatal(err)
	}
	read := make([]byte, len(written))
	if n, err := file.ReadAt(read, 7); !errors.Is(err, io.EOF) || !bytes.Equal(read[:n], written[7:]) {
		t.Errorf("read %d bytes and %v, want the last %d and the end of the file", n, err, len(written)-7)
	}
	if waiting := w.advance(); waiting != 0 {
		t.Error("an operation is still counted as unfinished")
	}
}
