package vfs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFreeSpaceCountsFragments(t *testing.T) {
	// As a folder that Docker Desktop shares from its host answers.
	if got := freeBytes(&unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Bavail: 1000}); got != 4_096_000 {
		t.Errorf("got %d bytes", got)
	}
}

func TestRereadGoesToTheDisk(t *testing.T) {
	const size = 1 << 20
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, make([]byte, size), 0o600))
	var disk unix.Statfs_t
	if must(t, unix.Statfs(path, &disk)); disk.Type == unix.TMPFS_MAGIC {
		t.Skip("a tmpfs has no disk behind its cache")
	}
	var before, after unix.Rusage
	must(t, unix.Getrusage(unix.RUSAGE_SELF, &before))
	f, err := OS.Open(path, Reread)
	must(t, err)
	defer f.Close()
	_, err = f.ReadAt(make([]byte, size), 0)
	must(t, err)
	must(t, unix.Getrusage(unix.RUSAGE_SELF, &after))
	if read := (after.Inblock - before.Inblock) * 512; read < size {
		t.Errorf("%d of %d bytes came from the disk", read, size)
	}
}

func TestOpenWaitsForADescriptor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	time.AfterFunc(3*descriptorPause, func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &usual) })
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max}))
	f, err := OS.Open(path, Create)
	must(t, err)
	must(t, f.Close())
}
