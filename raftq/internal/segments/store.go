package segments

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// Store is a directory with the files of all streams. It is made with the first write, and is safe for concurrent use.
type Store struct {
	fs  vfs.FS
	dir string

	mu      sync.Mutex
	streams map[ids.Queue]*Files
}

// A segment's files are named after its stream and its first offset.
const (
	nameLayout   = "%016x-%016x"
	chunksSuffix = ".chunks"
	indexSuffix  = ".index"
)

// Open lists the directory.
func Open(fileSystem vfs.FS, dir string) (*Store, error) {
	s := &Store{fs: fileSystem, dir: dir, streams: map[ids.Queue]*Files{}}
	names, err := fileSystem.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		var id ids.Queue
		var segment uint64
		if _, err := fmt.Sscanf(name, nameLayout, &id, &segment); err == nil {
			s.Of(id).segments[segment] = struct{}{}
		}
	}
	return s, nil
}

// Of returns the files of a stream, which may have none yet.
func (s *Store) Of(id ids.Queue) *Files {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[id] == nil {
		s.streams[id] = &Files{store: s, id: id, segments: map[uint64]struct{}{}}
	}
	return s.streams[id]
}

// Streams lists those that may have files.
func (s *Store) Streams() []ids.Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.streams))
}

// Has reports whether a stream is among them.
func (s *Store) Has(id ids.Queue) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams[id] != nil
}

// Drop removes the files of a stream, if it has any. Nothing may write to it meanwhile.
func (s *Store) Drop(id ids.Queue) error {
	s.mu.Lock()
	f := s.streams[id]
	delete(s.streams, id)
	s.mu.Unlock()
	if f == nil {
		return nil
	}
	return f.Clear()
}

// Close closes the files that were written and not synced.
func (s *Store) Close() {
	for _, id := range s.Streams() {
		closeAll(s.Of(id).takeUnsynced())
	}
}

func (s *Store) path(id ids.Queue, segment uint64, suffix string) string {
	return filepath.Join(s.dir, fmt.Sprintf(nameLayout, uint64(id), segment)+suffix)
}
