package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/raftq/internal/latch"
)

const (
	// reserveSpares is how many spare segments are kept allocated against a full disk: one for what was
	// already on its way, and one for acknowledgements and compaction.
	reserveSpares = 2
	// maxSpares bounds the files that wait for reuse while the log is busy. More are deleted.
	maxSpares = 4

	segmentSuffix = ".segment"
	spareSuffix   = ".spare"
)

// directory owns the names in the log's directory: the manifest, the segments and the spare files.
type directory struct {
	fs           vfs.FS
	path         string
	logger       *slog.Logger
	segmentBytes int64
	salt         salt

	onFull func(bool)

	full  atomic.Bool   // the reserve could not be refilled
	reach atomic.Uint32 // the last segment for which there is a file or a spare

	// mu is held across I/O, and from reading the segment table until the manifest has it.
	mu         latch.Latch
	closed     bool
	generation uint64
	manifests  [2]vfs.File
	firstCopy  int     // the copy to overwrite first: never the only good one
	spares     []spare // the last is used first
	lastSpare  uint32
	newest     uint32 // the last segment that has a file
}

type spare struct {
	name string
	// written says that the file's blocks have held data, so that syncing them changes no metadata.
	written bool
}

func segmentName(number uint32) string { return fmt.Sprintf("%010d%s", number, segmentSuffix) }

func numberOf(name, suffix string) (uint32, bool) {
	digits, ok := strings.CutSuffix(name, suffix)
	number, err := strconv.ParseUint(digits, 10, 32)
	return uint32(number), ok && err == nil
}

func (d *directory) join(name string) string { return filepath.Join(d.path, name) }

func (d *directory) sync() error { return final(d.fs.SyncDir(d.path)) }

// final hides the cause of a failed sync from vfs.IsFull: trying again could report success for lost bytes.
func final(err error) error {
	if vfs.IsFull(err) {
		return errors.New(err.Error())
	}
	return err
}

func (d *directory) nextSpareName() string {
	d.lastSpare++
	return fmt.Sprintf("%010d%s", d.lastSpare, spareSuffix)
}

// allocate makes a file of this size, and returns its name.
func (d *directory) allocate(size int64) (string, error) {
	name := d.nextSpareName()
	f, err := d.fs.Open(d.join(name), vfs.Create)
	if err != nil {
		return "", err
	}
	if err := errors.Join(f.Allocate(size), f.Close()); err != nil {
		return "", errors.Join(err, d.remove(name))
	}
	return name, nil
}

// addSpare allocates a new file, to be used after the recycled ones.
func (d *directory) addSpare() error {
	name, err := d.allocate(d.segmentBytes)
	if err == nil {
		d.spares = append([]spare{{name: name}}, d.spares...)
	}
	return err
}

// tryRoom fails unless the disk has room for so many bytes beside the spares.
func (d *directory) tryRoom(bytes int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return ErrClosed
	}
	name, err := d.allocate(bytes)
	if err != nil {
		return err
	}
	return d.remove(name)
}

// recount follows every change to the spares.
func (d *directory) recount() { d.reach.Store(d.newest + uint32(len(d.spares))) }

// extend adds a spare for a writer that cannot wait for the compactor's.
func (d *directory) extend() error {
	reach := d.reach.Load()
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.recount()
	switch {
	case d.closed:
		return ErrClosed
	case d.reach.Load() > reach:
		return nil
	}
	return d.addSpare()
}

// keepSpares brings the number of spare files into this range, as far as the disk has room.
func (d *directory) keepSpares(least, most int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.recount()
	var err error
	for err == nil && len(d.spares) > most {
		err = d.remove(d.spares[0].name)
		d.spares = d.spares[1:]
	}
	for err == nil && len(d.spares) < least {
		err = d.addSpare()
	}
	full := vfs.IsFull(err)
	if d.full.Swap(full) != full {
		if full {
			d.logger.Warn("the disk is full: the queue log is using its reserve", "dir", d.path)
		}
		if d.onFull != nil {
			d.onFull(full)
		}
	}
	if full {
		return nil
	}
	return err
}

// create turns a spare into the durable, empty file of a segment. On a full disk it can be tried again.
func (d *directory) create(number uint32, size int64) (f vfs.File, written bool, err error) {
	if len(d.spares) == 0 {
		if err := d.addSpare(); err != nil {
			return nil, false, err
		}
	}
	from := d.spares[len(d.spares)-1]
	f, err = d.fs.Open(d.join(from.name), vfs.Create)
	if err != nil {
		return nil, false, err
	}
	if err = f.Allocate(size); err == nil {
		err = d.fs.Rename(d.join(from.name), d.join(segmentName(number)))
	}
	if err != nil {
		f.Close()
		return nil, false, err
	}
	d.spares = d.spares[:len(d.spares)-1]
	d.newest = number
	d.recount()
	if _, err = f.WriteAt(encodeSegmentHeader(d.salt, number), 0); err == nil {
		err = errors.Join(f.Sync(), d.sync())
	}
	if err != nil {
		f.Close()
		return nil, false, final(err)
	}
	return f, from.written, nil
}

// retire recycles or deletes the file of a segment that the manifest no longer lists.
func (d *directory) retire(s *segment) error {
	if s.file == nil {
		return nil
	}
	s.file.Close()
	name := segmentName(s.number)
	if s.size != d.segmentBytes || s.is(flagDamaged) {
		return d.remove(name)
	}
	to := d.nextSpareName()
	if err := d.fs.Rename(d.join(name), d.join(to)); err != nil {
		return d.remove(name)
	}
	d.spares = append(d.spares, spare{name: to, written: true})
	d.recount()
	return nil
}

// adopt makes a spare of a file found by Open, or deletes it if its size is wrong.
func (d *directory) adopt(name string) error {
	f, err := d.fs.Open(d.join(name), vfs.Existing)
	if err != nil {
		return err
	}
	size, err := f.Size()
	f.Close()
	if err != nil || size != d.segmentBytes {
		return d.remove(name)
	}
	to := d.nextSpareName()
	d.spares = append(d.spares, spare{name: to})
	return d.fs.Rename(d.join(name), d.join(to))
}

func (d *directory) remove(name string) error {
	if err := d.fs.Remove(d.join(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *directory) close() {
	d.closed = true
	for _, f := range d.manifests {
		if f != nil {
			f.Close()
		}
	}
}
