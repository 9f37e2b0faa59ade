package diskwatch

import "github.com/trefoil-mq/trefoil/internal/vfs"

// FS returns a file system whose every wait for the disk is watched.
func (w *Watchdog) FS(inner vfs.FS) vfs.FS { return watchedFS{inner, w} }

type watchedFS struct {
	vfs.FS
	w *Watchdog
}

func (f watchedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	defer f.w.end(f.w.begin())
	file, err := f.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return watchedFile{file, f.w}, nil
}

func (f watchedFS) Rename(from, to string) error {
	defer f.w.end(f.w.begin())
	return f.FS.Rename(from, to)
}

func (f watchedFS) Remove(path string) error {
	defer f.w.end(f.w.begin())
	return f.FS.Remove(path)
}

func (f watchedFS) SyncDir(dir string) error {
	defer f.w.end(f.w.begin())
	return f.FS.SyncDir(dir)
}

type watchedFile struct {
	vfs.File
	w *Watchdog
}

// readBytes is the most that counts as one operation, so that a large body on a modest disk is no stall.
const readBytes = 2 << 20

func (f watchedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for {
		began := f.w.begin()
		read, err := f.File.ReadAt(p[n:min(len(p), n+readBytes)], offset+int64(n))
		f.w.end(began)
		if n += read; err != nil || n == len(p) {
			return n, err
		}
	}
}

func (f watchedFile) WriteAt(p []byte, offset int64) (int, error) {
	defer f.w.end(f.w.begin())
	return f.File.WriteAt(p, offset)
}

func (f watchedFile) Allocate(size int64) error {
	defer f.w.end(f.w.begin())
	return f.File.Allocate(size)
}

func (f watchedFile) Sync() error {
	defer f.w.end(f.w.begin())
	return f.File.Sync()
}
