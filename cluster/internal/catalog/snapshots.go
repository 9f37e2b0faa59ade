package catalog

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// snapshots keeps the latest snapshot in one sealed file. Raft's own file store leaves a snapshot's
// index and configuration without a checksum.
type snapshots struct {
	path     string
	store    *store
	withRoom func(func() error) error

	mu     sync.Mutex
	latest *raft.SnapshotMeta // nil if there is none
}

func describeSnapshot(file *clusterpb.SnapshotFile) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: fmt.Sprint(file.Index), Index: file.Index, Term: file.Term,
		Configuration: raft.DecodeConfiguration(file.Configuration), ConfigurationIndex: file.ConfigurationIndex,
		Size: int64(len(file.State)),
	}
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		return nil, nil
	}
	return []*raft.SnapshotMeta{s.latest}, nil
}

// Open returns the latest snapshot, which serves wherever an earlier one was asked for.
func (s *snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	file := new(clusterpb.SnapshotFile)
	if err := datadir.ReadFile(s.path, file); err != nil {
		return nil, nil, s.store.failed(err)
	}
	return describeSnapshot(file), io.NopCloser(bytes.NewReader(file.State)), nil
}

func (s *snapshots) Create(_ raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &sink{owner: s, file: &clusterpb.SnapshotFile{
		Index: index, Term: term, Configuration: raft.EncodeConfiguration(configuration), ConfigurationIndex: configurationIndex,
	}}, nil
}

func (s *snapshots) save(file *clusterpb.SnapshotFile) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil && s.latest.Index >= file.Index {
		return nil // One from the leader overtook our own, or Raft closed a sink twice.
	}
	if err := s.withRoom(func() error { return datadir.WriteFile(s.path, file) }); vfs.IsFull(err) {
		return err // The old snapshot and the log are whole, and Raft tries again.
	} else if err != nil {
		return s.store.failed(err)
	}
	s.latest = describeSnapshot(file)
	return s.store.SetUint64([]byte(snapshotKey), file.Index)
}

type sink struct {
	owner *snapshots
	file  *clusterpb.SnapshotFile
}

func (s *sink) ID() string    { return fmt.Sprint(s.file.Index) }
func (s *sink) Cancel() error { return nil }
func (s *sink) Close() error  { return s.owner.save(s.file) }

func (s *sink) Write(data []byte) (int, error) {
	s.file.State = append(s.file.State, data...)
	return len(data), nil
}
