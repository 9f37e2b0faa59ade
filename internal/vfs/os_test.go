package vfs

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
)

func TestDirectWritesAreSeenByOrdinaryReads(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := filepath.Join(t.TempDir(), "a", "b")
	check(OS.MakeDir(dir))
	path := filepath.Join(dir, "new")
	if _, err := OS.Open(path, Direct); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("opening a missing file: %v", err)
	}
	reader, err := OS.Open(path, Create)
	check(err)
	defer reader.Close()
	check(reader.Allocate(4 * BlockBytes))
	check(reader.Allocate(BlockBytes))
	if size, _ := reader.Size(); size != 4*BlockBytes {
		t.Fatalf("size is %d", size)
	}
	writer, err := OS.Open(path, Direct)
	check(err)
	defer writer.Close()
	check(OS.Rename(path, filepath.Join(dir, "renamed")))
	check(OS.SyncDir(dir))

	block, got := AlignedBuffer(BlockBytes), make([]byte, BlockBytes)
	for _, text := range []string{"first", "over what the reader has cached"} {
		copy(block, text)
		_, err = writer.WriteAt(block, BlockBytes)
		check(errors.Join(err, writer.Sync()))
		_, err = reader.ReadAt(got, BlockBytes)
		check(err)
		if !bytes.Equal(got, block) {
			t.Fatalf("read %q, want %q", got[:40], text)
		}
	}
	if names, _ := OS.List(dir); !slices.Equal(names, []string{"renamed"}) {
		t.Fatalf("names are %v", names)
	}
}
