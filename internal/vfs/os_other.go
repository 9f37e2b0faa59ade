//go:build !linux

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(string) (*os.File, bool) { return nil, false }

func (f osFile) Allocate(size int64) error { return f.fill(size) }

func freeBytes(disk *unix.Statfs_t) uint64 { return disk.Bavail * uint64(disk.Bsize) }

// dropCache only syncs: there is no portable call that drops the pages of one file.
func (f osFile) dropCache() error { return f.Sync() }
