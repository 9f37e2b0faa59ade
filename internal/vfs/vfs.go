package vfs

import (
	"errors"
	"io"
	"syscall"
	"unsafe"
)

// FS is a file system. It and its files are safe for concurrent use. A missing file or directory gives
// an error that matches fs.ErrNotExist.
type FS interface {
	// MakeDir creates dir and its parents, durably. It may exist already.
	MakeDir(dir string) error
	// List returns the names in dir, sorted.
	List(dir string) ([]string, error)
	// Open opens a file for reading and writing.
	Open(path string, mode Mode) (File, error)
	// Rename moves a file within its directory, replacing any at the new path. Open handles stay valid.
	Rename(from, to string) error
	Remove(path string) error
	// SyncDir makes the creations, renames and removals in dir durable.
	SyncDir(dir string) error
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Allocate grows the file with zeros to at least size, and reserves the disk space for it.
	Allocate(size int64) error
	// Sync makes the file's bytes and size durable.
	Sync() error
}

// Mode says how to open a file.
type Mode uint8

const (
	// Existing opens a file that must be there.
	Existing Mode = iota
	// Create makes the file if it is missing, and keeps its bytes if it is not.
	Create
	// Direct opens an existing file past the page cache, where the file system can do that. Offsets and
	// lengths must be multiples of BlockBytes, and buffers must come from AlignedBuffer.
	Direct
	// Reread opens an existing file so that reads give what the disk holds. After a failed sync, Linux keeps
	// the pages that it could not write in its cache, marked as clean, where they outlive the process.
	Reread
)

// BlockBytes is the alignment that satisfies direct I/O on disks with sectors of 512 or 4,096 bytes.
const BlockBytes = 4096

// AlignedBuffer returns size zero bytes that start on a block boundary in memory.
func AlignedBuffer(size int) []byte {
	buf := make([]byte, size+BlockBytes)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(buf))) % BlockBytes)
	return buf[skip : skip+size : skip+size]
}

// IsFull reports whether err says that the disk or the user's quota is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
