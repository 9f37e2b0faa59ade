// Package raftstore shows hashicorp/raft one group of the shared log as its three stores.
//
// It bends their interfaces in four ways, which the group's transport and state machine make good:
//
//   - Writes return before they are synced. The transport calls Sync before it lets any
//     answer count, so that a leader's sync overlaps its followers'.
//   - GetLog leaves out a command's data, which Raft never looks at. Whoever needs it reads the log.
//   - Raft neither takes nor installs snapshots, and never trims the log. The group does.
//   - A leader that resumes is started one term early, so that it can win its own term again.
package raftstore

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// Raft's keys in its stable store.
const (
	keyTerm      = "CurrentTerm"
	keyVotedTerm = "LastVoteTerm"
	keyVotedFor  = "LastVoteCand"
)

// Options describes a group to its store.
type Options struct {
	Log   *wal.Log
	Group *wal.Group
	// Volatile is for a group that dies with its node: nothing waits for the disk.
	Volatile bool
	// Alone reports whether this replica's word is enough to commit. No answer from a peer is
	// then there to hold back, so StoreLogs itself waits for the disk.
	Alone func() bool
	// Snapshot describes the group's latest snapshot, or returns nil.
	Snapshot func() *raft.SnapshotMeta
	// Appended is called when new entries can be read.
	Appended func()
	// Resumes has Raft read a term one below the stored one.
	Resumes bool
	// Earlier is a ticket for what the group wrote before this store was made.
	Earlier wal.Ticket
	// Stopped is closed when the group stops, which must not wait for room on a full disk.
	Stopped <-chan struct{}
}

// Store is a raft.LogStore, raft.StableStore and raft.SnapshotStore.
type Store struct {
	Options
	written atomic.Uint64 // the ticket of the latest write
	stored  atomic.Uint64 // the last entry that this store appended
	// votedTerm waits for the candidate's name, which Raft sets next, so that a vote is one write.
	votedTerm uint64
}

// New returns the store of one group.
func New(options Options) *Store {
	s := &Store{Options: options}
	s.written.Store(uint64(options.Earlier))
	return s
}

// Written returns a ticket for everything that the group has written so far.
func (s *Store) Written() wal.Ticket { return wal.Ticket(s.written.Load()) }

// Stored returns the last entry that Raft has appended through this store. A later call of Written covers it.
func (s *Store) Stored() uint64 { return s.stored.Load() }

// Sync waits until the writes up to the ticket are on disk.
func (s *Store) Sync(ticket wal.Ticket) error {
	if s.Volatile {
		return nil
	}
	return s.Log.Wait(ticket)
}

func (s *Store) wrote(ticket wal.Ticket, err error) error {
	if err == nil {
		s.written.Store(uint64(ticket))
	}
	return err
}

// FirstIndex claims that the log is empty, or each leader would read its oldest entry every 10 s.
func (s *Store) FirstIndex() (uint64, error) { return 0, nil }

// LastIndex counts the snapshot as an entry.
func (s *Store) LastIndex() (uint64, error) {
	index, _ := s.Group.Last()
	return index, nil
}

// GetLog also answers for the snapshot's own index, which Raft asks about when it compares logs.
func (s *Store) GetLog(index uint64, log *raft.Log) error {
	term, kind, _, ok := s.Group.Describe(index)
	if !ok {
		snapshotIndex, snapshotTerm, _ := s.Group.SnapshotInfo()
		if index == 0 || index != snapshotIndex {
			return raft.ErrLogNotFound
		}
		term, kind = snapshotTerm, uint8(raft.LogNoop)
	}
	*log = raft.Log{Index: index, Term: term, Type: raft.LogType(kind)}
	if log.Type != raft.LogConfiguration {
		return nil
	}
	entry, err := s.Group.ReadEntry(index)
	if errors.Is(err, wal.ErrNotFound) {
		return raft.ErrLogNotFound
	}
	log.Data = entry.Data
	return err
}

// StoreLog implements raft.LogStore.
func (s *Store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// StoreLogs implements raft.LogStore.
func (s *Store) StoreLogs(logs []*raft.Log) error {
	entries := make([]wal.Entry, len(logs))
	mustWait := s.Alone()
	for i, log := range logs {
		entries[i] = wal.Entry{Index: log.Index, Term: log.Term, Kind: uint8(log.Type), Data: log.Data}
		// A new configuration may leave this replica alone, with all that it wrote before.
		mustWait = mustWait || log.Type == raft.LogConfiguration
	}
	if err := s.wrote(s.Group.AppendUnless(s.Stopped, entries)); err != nil {
		return err
	}
	s.stored.Store(logs[len(logs)-1].Index)
	s.Appended()
	if mustWait {
		return s.Sync(s.Written())
	}
	return nil
}

// DeleteRange is only ever asked to cut off a conflicting suffix.
func (s *Store) DeleteRange(first, _ uint64) error { return s.wrote(s.Group.TruncateFrom(first)) }

// GetUint64 implements raft.StableStore.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		if s.Resumes {
			return s.Group.Vote().Term - 1, nil
		}
		return s.Group.Vote().Term, nil
	case keyVotedTerm:
		return s.Group.Vote().VotedTerm, nil
	}
	return 0, unknownKey(key)
}

// SetUint64 implements raft.StableStore.
func (s *Store) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyTerm:
		if vote := s.Group.Vote(); vote.Term < value {
			vote.Term = value
			// Raft would panic on an error. A failed log stops the node, and takes no vote or entry.
			_ = s.wrote(s.Group.SetVote(vote))
		}
		return nil
	case keyVotedTerm:
		s.votedTerm = value
		return nil
	}
	return unknownKey(key)
}

// Get implements raft.StableStore.
func (s *Store) Get(key []byte) ([]byte, error) {
	if string(key) != keyVotedFor {
		return nil, unknownKey(key)
	}
	if name := s.Group.Vote().VotedFor; name != "" {
		return []byte(name), nil
	}
	return nil, nil
}

// Set records a vote and waits for the disk, since a candidate counts its own vote at once.
func (s *Store) Set(key, value []byte) error {
	if string(key) != keyVotedFor {
		return unknownKey(key)
	}
	vote := s.Group.Vote()
	if vote.VotedTerm != s.votedTerm || vote.VotedFor != string(value) {
		vote.VotedTerm, vote.VotedFor = s.votedTerm, string(value)
		if err := s.wrote(s.Group.SetVote(vote)); err != nil {
			return err
		}
	}
	return s.Sync(s.Written())
}

func unknownKey(key []byte) error { return fmt.Errorf("raft asked for the unknown key %q", key) }

// Create implements raft.SnapshotStore.
func (s *Store) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errors.New("a queue takes and installs its own snapshots")
}

// List implements raft.SnapshotStore.
func (s *Store) List() ([]*raft.SnapshotMeta, error) {
	if meta := s.Snapshot(); meta != nil {
		return []*raft.SnapshotMeta{meta}, nil
	}
	return nil, nil
}

// Open returns no state, because the transport reads it when the follower is there to take it.
func (s *Store) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return s.Snapshot(), io.NopCloser(strings.NewReader("")), nil
}
