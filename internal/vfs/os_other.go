//go:build !linux

package vfs

import "os"

func openDirect(string) (*os.File, bool) { return nil, false }

func (f osFile) Allocate(size int64) error { return f.fill(size) }
