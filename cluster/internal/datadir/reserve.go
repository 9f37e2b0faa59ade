package datadir

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// reserveFile holds disk space for the catalog and the identity: reserveBytes, and the size of a snapshot.
	reserveFile  = "reserve"
	reserveBytes = 24 << 20
	// Once spendableBytes of it are gone the catalog must not grow. The rest holds what it has grown by
	// twice more: in a snapshot, and in the next one or the copy that a start makes.
	spendableBytes = 4 << 20
	// SnapshotFile is the name of the catalog's snapshot, in its folder.
	SnapshotFile = "snapshot"
)

type reserve struct {
	mu    sync.Mutex // held while the file is changed, or its space is lent
	short atomic.Bool
}

// WithRoom runs a write, and if the disk is full, runs it again in the space of the reserve.
// The write must be safe to repeat, and must not call WithRoom.
func (d *Dir) WithRoom(write func() error) error {
	err := write()
	if !vfs.IsFull(err) {
		return err
	}
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	if os.Truncate(filepath.Join(d.path, reserveFile), 0) != nil {
		return err
	}
	defer d.fillReserve() // At once, or whatever filled the disk takes the rest.
	return write()
}

// KeepReserve brings the reserve to its size, as far as the disk has room.
func (d *Dir) KeepReserve() {
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	d.fillReserve()
}

// ShortOfRoom says that the disk is full and the catalog must not grow.
func (d *Dir) ShortOfRoom() bool { return d.reserve.short.Load() }

// fillReserve reports no error: a disk that fails here fails the next write that matters.
func (d *Dir) fillReserve() {
	wanted := int64(reserveBytes)
	if snapshot, err := os.Stat(filepath.Join(d.CatalogPath(), SnapshotFile)); err == nil {
		wanted += snapshot.Size()
	}
	file, err := vfs.OS.Open(filepath.Join(d.path, reserveFile), vfs.Create)
	if err != nil {
		return
	}
	defer file.Close()
	have, _ := file.Size()
	if free, _ := vfs.FreeBytes(d.path); have < wanted {
		// The file system needs some blocks of its own to keep track of ours.
		const overhead = 64 << 10
		if more := min(wanted-have, int64(free)-overhead); more > 0 {
			_ = file.Allocate(have + more)
			have, _ = file.Size()
		}
	}
	d.reserve.short.Store(have < wanted-spendableBytes)
}
