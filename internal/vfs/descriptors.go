package vfs

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// A process that is out of descriptors tries every descriptorPause for descriptorWait. That outlasts
// the sockets that never log in, and the clients of a node that has stepped back.
const (
	descriptorPause = 50 * time.Millisecond
	descriptorWait  = 30 * time.Second
)

// OpenFile is os.OpenFile for a node's data. It waits for a descriptor if none is free.
func OpenFile(path string, flags int) (*os.File, error) {
	for waited := time.Duration(0); ; waited += descriptorPause {
		f, err := os.OpenFile(path, flags, filePermissions)
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) || waited >= descriptorWait {
			return f, err
		}
		time.Sleep(descriptorPause)
	}
}
