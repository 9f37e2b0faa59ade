package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// openDirect also tries a read, because some file systems accept O_DIRECT and refuse the I/O.
func openDirect(path string) (*os.File, bool) {
	f, err := OpenFile(path, os.O_RDWR|syscall.O_DIRECT)
	if err != nil {
		return nil, false
	}
	if _, err := f.ReadAt(AlignedBuffer(BlockBytes), 0); err != nil && !errors.Is(err, io.EOF) {
		f.Close()
		return nil, false
	}
	return f, true
}

func (f osFile) Allocate(size int64) error {
	if f.lacksRoom(size) {
		return &fs.PathError{Op: "fallocate", Path: f.Name(), Err: syscall.ENOSPC}
	}
	err := f.call("fallocate", func(fd int) error { return syscall.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.fill(size)
	}
	return err
}

// lacksRoom looks first, because a fallocate that fails takes the disk's last blocks from other files.
func (f osFile) lacksRoom(size int64) bool {
	var disk unix.Statfs_t
	have, err := f.Size()
	if err != nil || have >= size || unix.Fstatfs(int(f.Fd()), &disk) != nil || disk.Blocks == 0 {
		return false
	}
	return freeBytes(&disk) < uint64(size-have)
}

// freeBytes counts in fragments. Bsize is only the best size for I/O, and 256 times as large on some mounts.
func freeBytes(disk *unix.Statfs_t) uint64 { return disk.Bavail * uint64(disk.Frsize) }

// dropCache syncs first, because the kernel drops only clean pages.
func (f osFile) dropCache() error {
	if err := f.Sync(); err != nil {
		return err
	}
	return f.call("fadvise", func(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) })
}

// Sync leaves out the modification time, which would cost a journal commit.
func (f osFile) Sync() error { return f.call("fdatasync", syscall.Fdatasync) }

func (f osFile) call(name string, do func(fd int) error) error {
	for {
		err := do(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return &fs.PathError{Op: name, Path: f.Name(), Err: err}
		}
	}
}
