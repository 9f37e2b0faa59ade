package crashfs

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// ErrDown is returned by everything that belongs to an FS whose power was cut or whose process was killed.
var ErrDown = errors.New("crashfs: the machine or process is down")

// FS is one process's view of a disk. It implements vfs.FS.
type FS struct {
	*disk
	// The disk's mutex guards these.
	down       bool
	changes    int // left until the power is cut; 0 if no cut is planned
	beforeSync func() error
}

type disk struct {
	mu       sync.Mutex
	dirs     map[string]*directory
	capacity int64
}

// New returns an empty file system without a bound on its size.
func New() *FS { return &FS{disk: &disk{dirs: map[string]*directory{}}} }

// Crash cuts the power and returns the disk as it is found afterwards. The seed decides what becomes of all
// that was not synced. It may be called again with another seed.
func (f *FS) Crash(seed uint64) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = true
	return f.copy(seed)
}

// Copy is Crash, except that the machine runs on: it is a snapshot of the disk.
func (f *FS) Copy(seed uint64) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.copy(seed)
}

func (f *FS) copy(seed uint64) *FS {
	random := rand.New(rand.NewPCG(seed, 0))
	after := New()
	after.capacity = f.capacity
	for _, path := range slices.Sorted(maps.Keys(f.dirs)) {
		after.dirs[path] = f.dirs[path].crash(random)
	}
	return after
}

// Kill ends the process and returns its successor's view: everything is there, and no more durable than before.
func (f *FS) Kill() *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.down = true
	return &FS{disk: f.disk}
}

// StopAt makes the nth change from now, counted from 1, and all after it fail with ErrDown. Syncs count as
// changes. Crash or Kill then finds the program stopped between two steps.
func (f *FS) StopAt(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = n
}

// BeforeSync sets a function that runs, without a lock, before each sync. It may block to make the disk slow.
// If it returns an error the sync fails with it and, as on Linux, a later sync does not save those bytes.
func (f *FS) BeforeSync(hook func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.beforeSync = hook
}

// SetCapacity makes growth fail with ENOSPC where it would take Used beyond bytes. Zero lifts the bound.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Used returns the sum of the files' sizes.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used()
}

func (d *disk) used() (bytes int64) {
	for _, dir := range d.dirs {
		for _, node := range dir.names {
			bytes += node.current.size
		}
	}
	return bytes
}

// Truncate durably shortens a file, as damage would.
func (f *FS) Truncate(path string, size int64) error {
	return f.inDirectory("truncate", path, true, func(dir *directory, name string) error {
		node := dir.names[name]
		if node == nil {
			return fs.ErrNotExist
		}
		node.truncate(size)
		return nil
	})
}

// MakeDir implements vfs.FS. It does not list the directory in its parent.
func (f *FS) MakeDir(dir string) error {
	return f.do("mkdir", dir, true, func() error {
		if dir = filepath.Clean(dir); f.dirs[dir] == nil {
			f.dirs[dir] = &directory{names: map[string]*inode{}}
		}
		return nil
	})
}

// List implements vfs.FS.
func (f *FS) List(dir string) (names []string, err error) {
	err = f.withDirectory("list", dir, false, func(d *directory) error {
		names = slices.Sorted(maps.Keys(d.names))
		return nil
	})
	return names, err
}

// Open implements vfs.FS. A file opened with vfs.Direct refuses unaligned offsets and lengths.
func (f *FS) Open(path string, mode vfs.Mode) (opened vfs.File, err error) {
	err = f.inDirectory("open", path, mode == vfs.Create, func(dir *directory, name string) error {
		if dir.names[name] == nil {
			if mode != vfs.Create {
				return fs.ErrNotExist
			}
			dir.change(link{to: name, node: newInode(image{})})
		}
		opened = &file{fs: f, path: path, node: dir.names[name], direct: mode == vfs.Direct}
		return nil
	})
	return opened, err
}

// Rename implements vfs.FS.
func (f *FS) Rename(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return &fs.PathError{Op: "rename", Path: to, Err: syscall.EXDEV}
	}
	return f.relink("rename", from, filepath.Base(to))
}

// Remove implements vfs.FS.
func (f *FS) Remove(path string) error { return f.relink("remove", path, "") }

func (f *FS) relink(op, path, to string) error {
	return f.inDirectory(op, path, true, func(dir *directory, name string) error {
		if dir.names[name] == nil {
			return fs.ErrNotExist
		}
		dir.change(link{from: name, to: to, node: dir.names[name]})
		return nil
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(dir string) error {
	injected := f.runSyncHook()
	return f.withDirectory("sync", dir, true, func(d *directory) error {
		if injected == nil {
			d.synced, d.pending = maps.Clone(d.names), nil
		}
		return injected
	})
}

func (f *FS) runSyncHook() error {
	f.mu.Lock()
	hook := f.beforeSync
	f.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook()
}

func (f *FS) inDirectory(op, path string, change bool, step func(dir *directory, name string) error) error {
	return f.do(op, path, change, func() error {
		if dir := f.dirs[filepath.Dir(path)]; dir != nil {
			return step(dir, filepath.Base(path))
		}
		return fs.ErrNotExist
	})
}

func (f *FS) withDirectory(op, dir string, change bool, step func(*directory) error) error {
	return f.do(op, dir, change, func() error {
		if d := f.dirs[filepath.Clean(dir)]; d != nil {
			return step(d)
		}
		return fs.ErrNotExist
	})
}

// do runs one operation under the lock, unless the file system is down.
func (f *FS) do(op, path string, change bool, step func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change && f.changes > 0 {
		f.changes--
		f.down = f.down || f.changes == 0
	}
	err := ErrDown
	if !f.down {
		err = step()
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}
