package catalog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

// Bolt has no checksums on its data, and a damaged page can hide keys as well as change values.
// So every record carries a checksum, and two records that must exist say what else must:
//
//	logs[index]       Raft's entry; Extensions = CRC-32C of index, term, type and data
//	logs[boundsIndex] an entry whose data is first u64 | last u64, written with every append
//	conf[stableKey]   a sealed StableState: term, vote and the index of the snapshot
const (
	boundsIndex = math.MaxUint64
	boundsBytes = 16
	stableKey   = "stable"
	snapshotKey = "SnapshotIndex"
	termKey     = "CurrentTerm" // Raft's own name
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// store is Raft's log and stable store.
type store struct {
	bolt      *raftboltdb.BoltStore
	onFailure func(error)
	// transact runs one transaction of bolt's, and may run it again: one that fails is rolled back.
	transact func(func() error) error

	// writing is held across a write to bolt, and mu only to read or publish its result.
	writing     sync.Mutex
	mu          sync.Mutex
	first, last uint64 // both 0 if the log is empty
	stable      map[string][]byte
}

func directly(write func() error) error { return write() }

func checksum(log *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(nil, log.Index)
	head = append(binary.BigEndian.AppendUint64(head, log.Term), byte(log.Type))
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, log.Data))
}

func readLog(bolt *raftboltdb.BoltStore, index uint64, into *raft.Log) error {
	*into = raft.Log{}
	if err := bolt.GetLog(index, into); err != nil {
		return fmt.Errorf("%w: entry %d: %w", datadir.ErrDamaged, index, err)
	}
	if into.Index != index || !bytes.Equal(into.Extensions, checksum(into)) {
		return fmt.Errorf("%w: entry %d has a wrong checksum", datadir.ErrDamaged, index)
	}
	into.Extensions, into.AppendedAt = nil, time.Time{}
	return nil
}

// failed stops the node: after a failed sync we cannot know what the disk holds.
func (s *store) failed(err error) error {
	if err != nil {
		err = fmt.Errorf("the catalog's storage failed: %w: check the disk and its free space, then start the node again", err)
		s.onFailure(err)
	}
	return err
}

func (s *store) bounds() (first, last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first, s.last
}

// write stores entries and the new bounds in one transaction.
func (s *store) write(first, last uint64, logs []*raft.Log) error {
	bounds := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, first), last)
	records := append(slices.Clone(logs), &raft.Log{Index: boundsIndex, Data: bounds})
	for i, log := range records {
		records[i] = &raft.Log{Index: log.Index, Term: log.Term, Type: log.Type, Data: log.Data, Extensions: checksum(log)}
	}
	if err := s.transact(func() error { return s.bolt.StoreLogs(records) }); err != nil {
		return s.failed(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first, s.last = first, last
	return nil
}

// IsMonotonic makes Raft drop the log when it installs a snapshot, so that it has no holes.
func (s *store) IsMonotonic() bool { return true }

func (s *store) FirstIndex() (uint64, error) {
	first, _ := s.bounds()
	return first, nil
}

func (s *store) LastIndex() (uint64, error) {
	_, last := s.bounds()
	return last, nil
}

func (s *store) holds(index uint64) bool {
	first, last := s.bounds()
	return index > 0 && first <= index && index <= last
}

func (s *store) GetLog(index uint64, into *raft.Log) error {
	if !s.holds(index) {
		return raft.ErrLogNotFound
	}
	if readLog(s.bolt, index, into) == nil {
		return nil
	}
	// It may have been deleted or replaced meanwhile. Only without writers is a failure damage.
	s.writing.Lock()
	defer s.writing.Unlock()
	if !s.holds(index) {
		return raft.ErrLogNotFound
	}
	return s.failed(readLog(s.bolt, index, into))
}

func (s *store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s *store) StoreLogs(logs []*raft.Log) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	first, last := s.bounds()
	if first == 0 || logs[0].Index > last+1 {
		first = logs[0].Index // A snapshot covers the jump.
	}
	return s.write(first, logs[len(logs)-1].Index, logs)
}

// DeleteRange moves the bounds first, so that a crash leaves only entries that nobody reads.
func (s *store) DeleteRange(from, to uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	first, last := s.bounds()
	switch {
	case to < first || from > last:
		return nil
	case from > first:
		last = from - 1
	case to < last:
		first, from = to+1, 0
	default:
		first, last, from = 0, 0, 0
	}
	if err := s.write(first, last, nil); err != nil {
		return err
	}
	return s.failed(s.transact(func() error { return s.bolt.DeleteRange(from, to) }))
}

func (s *store) Get(key []byte) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stable[string(key)], nil
}

func (s *store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	number, _ := binary.Uvarint(value)
	return number, err
}

func (s *store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.AppendUvarint(nil, value))
}

func (s *store) Set(key, value []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if bytes.Equal(s.stable[string(key)], value) {
		return nil
	}
	next := map[string][]byte{}
	maps.Copy(next, s.stable)
	next[string(key)] = slices.Clone(value)
	return s.writeStable(next)
}

func (s *store) writeStable(values map[string][]byte) error {
	record, err := datadir.Seal(&clusterpb.StableState{Values: values})
	if err == nil {
		err = s.transact(func() error { return s.bolt.Set([]byte(stableKey), record) })
	}
	if err != nil {
		return s.failed(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stable = values
	return nil
}

// raftLog is the log as Raft sees it. A follower looks an append's previous entry up here even if that
// is the last of its snapshot, and would refuse the append for good without an answer.
type raftLog struct {
	*store
	snapshots *snapshots
}

func (l raftLog) GetLog(index uint64, into *raft.Log) error {
	err := l.store.GetLog(index, into)
	if errors.Is(err, raft.ErrLogNotFound) && l.holds(index+1) {
		if list, _ := l.snapshots.List(); len(list) > 0 && list[0].Index == index {
			*into = raft.Log{Index: index, Term: list[0].Term, Type: raft.LogNoop}
			return nil
		}
	}
	return err
}

// haltingStore is the stable store as Raft sees it. Raft panics if it cannot save a term, so a failed
// write instead holds it until the catalog is cut off from its peers and can do no harm.
type haltingStore struct {
	*store
	isolated <-chan struct{}
}

func (h haltingStore) SetUint64(key []byte, value uint64) error {
	if h.store.SetUint64(key, value) != nil {
		<-h.isolated
	}
	return nil
}
