package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Commit is what one entry did.
type Commit struct {
	Term uint64
	// Outcomes has one element for each proposal: nil if its process no longer waits for it.
	Outcomes []*clusterpb.Outcome
	// Changes are those that altered the table. The first made version First.
	First   ids.Version
	Changes [][]byte
}

// state is the state machine: a table, and what it takes to apply each proposal once.
type state struct {
	table     *routing.Table
	onCommit  func(first ids.Version, changes [][]byte)
	onFailure func(error)

	mu        sync.Mutex
	processes map[uint64]*clusterpb.Process
	removed   []uint64
	err       error // once an entry could not be read, nothing more is applied or saved
}

func newState(table *routing.Table, onCommit func(ids.Version, [][]byte), onFailure func(error)) *state {
	return &state{
		table: table, onCommit: onCommit, onFailure: onFailure,
		processes: map[uint64]*clusterpb.Process{},
	}
}

// Apply returns a *Commit or an error.
func (s *state) Apply(log *raft.Log) any {
	commit, err := s.applyEntry(log)
	if err != nil {
		s.onFailure(err)
		return err
	}
	if len(commit.Changes) > 0 {
		s.onCommit(commit.First, commit.Changes)
	}
	return commit
}

func (s *state) applyEntry(log *raft.Log) (*Commit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	entry, changes, err := decodeEntry(log.Data)
	if err != nil {
		s.err = fmt.Errorf("cannot read entry %d of the catalog: %w: run the same release as the other nodes", log.Index, err)
		return nil, s.err
	}
	commit := &Commit{Term: log.Term, First: s.table.Version() + 1}
	for i, proposal := range entry.Proposals {
		before := s.table.Version()
		commit.Outcomes = append(commit.Outcomes, s.applyOnce(proposal, changes[i]))
		if s.table.Version() > before {
			commit.Changes = append(commit.Changes, proposal.Change)
		}
	}
	return commit, nil
}

func decodeEntry(data []byte) (*clusterpb.Entry, []topology.Change, error) {
	entry := new(clusterpb.Entry)
	if err := proto.Unmarshal(data, entry); err != nil {
		return nil, nil, err
	}
	if format.Level(entry.Format) > format.Highest {
		return nil, nil, datadir.ErrNewer
	}
	changes := make([]topology.Change, len(entry.Proposals))
	for i, proposal := range entry.Proposals {
		var err error
		if changes[i], err = topology.UnmarshalChange(proposal.Change); err != nil {
			return nil, nil, err
		}
	}
	return entry, changes, nil
}

// applyOnce gives a repeated proposal its first answer.
func (s *state) applyOnce(proposal *clusterpb.Proposal, change topology.Change) *clusterpb.Outcome {
	if proposal.Node == 0 {
		return s.applyChange(change)
	}
	process := s.process(proposal)
	if process == nil {
		return nil
	}
	if outcome, ok := process.Outcomes[proposal.Sequence]; ok {
		return outcome
	}
	outcome := s.applyChange(change)
	process.Outcomes[proposal.Sequence] = outcome
	if proposal.BeginsWithFormat != 0 && outcome.Changed {
		process.BegunBy = proposal.Boot
	}
	return outcome
}

// process brings the proposer's record up to date. It returns nil for a proposal that was given up.
func (s *state) process(proposal *clusterpb.Proposal) *clusterpb.Process {
	if slices.Contains(s.removed, proposal.Node) {
		return nil
	}
	process := s.processes[proposal.Node]
	if proposal.Boot > process.GetBoot() || process == nil {
		process = &clusterpb.Process{Boot: proposal.Boot, BegunBy: process.GetBegunBy()}
		s.processes[proposal.Node] = process
	}
	if proposal.Boot < process.Boot || proposal.Sequence < process.Floor {
		return nil
	}
	if process.Outcomes == nil {
		process.Outcomes = map[uint64]*clusterpb.Outcome{}
	}
	if proposal.Floor > process.Floor {
		process.Floor = proposal.Floor
		maps.DeleteFunc(process.Outcomes, func(sequence uint64, _ *clusterpb.Outcome) bool { return sequence < process.Floor })
	}
	return process
}

func (s *state) applyChange(change topology.Change) *clusterpb.Outcome {
	result, err := s.table.Apply(change)
	if err != nil {
		return Refusal(err)
	}
	if removal, ok := change.(topology.RemoveMember); ok && result.Changed {
		s.removed = append(s.removed, uint64(removal.Node))
		delete(s.processes, uint64(removal.Node))
	}
	return &clusterpb.Outcome{Version: uint64(result.Version), Changed: result.Changed, Queue: uint64(result.Queue)}
}

// Refusal turns an error into an outcome.
func Refusal(err error) *clusterpb.Outcome {
	refusal := &errs.Error{Kind: errs.Failed, Text: err.Error()}
	errors.As(err, &refusal)
	return &clusterpb.Outcome{Code: uint32(refusal.Kind), Text: []byte(refusal.Text)}
}

// Snapshot encodes the state at once, since the table offers no frozen view.
func (s *state) Snapshot() (raft.FSMSnapshot, error) { return s.encode() }

func (s *state) encode() (encodedState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	var table bytes.Buffer
	if _, err := s.table.Export(&table); err != nil {
		return nil, err
	}
	return datadir.Seal(&clusterpb.CatalogState{
		Format: uint32(s.table.Format()), Table: table.Bytes(), Processes: s.processes, Removed: s.removed,
	})
}

// Restore replaces the state with a snapshot.
func (s *state) Restore(source io.ReadCloser) error {
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	saved := new(clusterpb.CatalogState)
	if err := datadir.Unseal(data, saved); err != nil {
		return fmt.Errorf("the catalog's snapshot is %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.table.Import(bytes.NewReader(saved.Table)); err != nil {
		return err
	}
	s.removed = saved.Removed
	clear(s.processes)
	maps.Copy(s.processes, saved.Processes)
	return nil
}

type encodedState []byte

func (e encodedState) Persist(sink raft.SnapshotSink) error {
	if _, err := sink.Write(e); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (encodedState) Release() {}

func (s *state) begunBy(node ids.Node) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processes[uint64(node)].GetBegunBy()
}

func (s *state) isRemoved(node ids.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.removed, uint64(node))
}
