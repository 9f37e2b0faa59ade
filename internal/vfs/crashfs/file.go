package crashfs

import (
	"io"
	"io/fs"
	"syscall"

	"github.com/trefoil-mq/trefoil/internal/vfs"
)

type file struct {
	fs     *FS
	path   string
	node   *inode
	direct bool
	closed bool // guarded by the disk's mutex
}

func (f *file) do(op string, change bool, step func() error) error {
	return f.fs.do(op, f.path, change, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return step()
	})
}

func (f *file) allows(b []byte, offset int64) bool {
	return offset >= 0 && (!f.direct || offset%vfs.BlockBytes == 0 && len(b)%vfs.BlockBytes == 0)
}

func (f *file) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.do("read", false, func() error {
		if !f.allows(b, offset) {
			return syscall.EINVAL
		}
		n = f.node.read(b, offset)
		return nil
	})
	if err == nil && n < len(b) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.do("write", true, func() error {
		if !f.allows(b, offset) {
			return syscall.EINVAL
		}
		if err := f.grow(offset + int64(len(b))); err != nil {
			return err
		}
		f.node.write(b, offset)
		n = len(b)
		return nil
	})
	return n, err
}

func (f *file) Allocate(size int64) error {
	return f.do("allocate", true, func() error { return f.grow(size) })
}

func (f *file) grow(size int64) error {
	growth := size - f.node.current.size
	if growth <= 0 {
		return nil
	}
	if f.fs.capacity > 0 && f.fs.used()+growth > f.fs.capacity {
		return syscall.ENOSPC
	}
	f.node.current.size = size
	return nil
}

func (f *file) Size() (size int64, err error) {
	err = f.do("stat", false, func() error {
		size = f.node.current.size
		return nil
	})
	return size, err
}

func (f *file) Sync() error {
	injected := f.fs.runSyncHook()
	return f.do("sync", true, func() error {
		if injected != nil {
			clear(f.node.unsynced)
			return injected
		}
		f.node.sync()
		return nil
	})
}

func (f *file) Close() error {
	return f.do("close", false, func() error {
		f.closed = true
		return nil
	})
}
