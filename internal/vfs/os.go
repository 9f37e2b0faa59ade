package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OS is the operating system's file system.
var OS FS = osFS{}

// Message bodies are nobody else's business.
const (
	dirPermissions  = 0o700
	filePermissions = 0o600
)

// FreeBytes is the free space on the disk of dir, without the blocks that are reserved for root.
func FreeBytes(dir string) (uint64, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return 0, err
	}
	return freeBytes(&disk), nil
}

type osFS struct{}

func (o osFS) MakeDir(dir string) error {
	dir = filepath.Clean(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := o.MakeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirPermissions); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return o.SyncDir(parent)
}

func (osFS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (osFS) Open(path string, mode Mode) (File, error) {
	flags := os.O_RDWR
	switch mode {
	case Create:
		flags |= os.O_CREATE
	case Direct:
		if f, ok := openDirect(path); ok {
			return osFile{f}, nil
		}
	}
	f, err := OpenFile(path, flags)
	if err != nil {
		return nil, err
	}
	if mode == Reread {
		if err := (osFile{f}).dropCache(); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return osFile{f}, nil
}

func (osFS) Rename(from, to string) error { return os.Rename(from, to) }

func (osFS) Remove(path string) error { return os.Remove(path) }

func (osFS) SyncDir(dir string) error {
	d, err := OpenFile(dir, os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// fill reserves space the portable way, by writing zeros.
func (f osFile) fill(size int64) error {
	const chunkBytes = 1 << 20
	have, err := f.Size()
	if err != nil || have >= size {
		return err
	}
	zeros := make([]byte, min(chunkBytes, size-have))
	for ; have < size && err == nil; have += chunkBytes {
		_, err = f.WriteAt(zeros[:min(chunkBytes, size-have)], have)
	}
	return err
}
