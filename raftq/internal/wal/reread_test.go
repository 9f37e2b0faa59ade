package wal

import (
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// forgetfulCache treats segments as Linux does where it has no direct I/O: what a failed sync did not write
// stays readable, and no later sync writes it.
type forgetfulCache struct {
	*crashfs.FS
	mu      sync.Mutex
	failing bool
	lost    []lostWrite
}

type lostWrite struct {
	path string
	at   int64
	data []byte
}

type cachedFile struct {
	vfs.File
	cache *forgetfulCache
	path  string
}

func (c *forgetfulCache) setFailing(failing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = failing
}

func (c *forgetfulCache) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := c.FS.Open(path, mode)
	if err != nil || !strings.HasSuffix(path, segmentSuffix) {
		return f, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if mode == vfs.Reread {
		c.lost = nil
	}
	return cachedFile{f, c, path}, nil
}

func (f cachedFile) WriteAt(p []byte, at int64) (int, error) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	if !f.cache.failing {
		return f.File.WriteAt(p, at)
	}
	f.cache.lost = append(f.cache.lost, lostWrite{f.path, at, append([]byte(nil), p...)})
	return len(p), nil
}

func (f cachedFile) Sync() error {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	if f.cache.failing {
		return syscall.EIO
	}
	return f.File.Sync()
}

func (f cachedFile) ReadAt(p []byte, at int64) (int, error) {
	n, err := f.File.ReadAt(p, at)
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	for _, w := range f.cache.lost {
		if from, to := max(at, w.at), min(at+int64(n), w.at+int64(len(w.data))); w.path == f.path && from < to {
			copy(p[from-at:to-at], w.data[from-w.at:])
		}
	}
	return n, err
}

func TestARestartAfterAFailedSyncBuildsOnlyOnWhatTheDiskHolds(t *testing.T) {
	cache := &forgetfulCache{FS: crashfs.New()}
	l := openOn(t, cache)
	g := l.Group(1)
	add(g, 100)
	cache.setFailing(true)
	if ticket, err := g.Append([]Entry{{Index: 2, Term: 1, Data: bodyOf(g, 2, 100)}}); err == nil && l.Wait(ticket) == nil {
		t.Fatal("the sync did not fail")
	}
	_ = l.Close() // It reports the failure.

	cache.setFailing(false)
	l = openOn(t, cache)
	confirmed := add(l.Group(1), 100)
	check(l.Close())

	rebooted := openOn(t, cache.FS)
	wantNoDamage(t, rebooted)
	wantSpans(t, rebooted.Group(1), Span{1, 0, 100}, Span{confirmed, 0, 100})
}
