package raftq

import (
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"
)

// applier feeds committed entries to the queue's state machine, on Raft's goroutine for that.
type applier struct{ *group }

var errOwnSnapshots = errors.New("a queue takes and installs its own snapshots")

func (applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errOwnSnapshots }

func (applier) Restore(io.ReadCloser) error { return errOwnSnapshots }

func (a applier) Apply(log *raft.Log) any { return a.ApplyBatch([]*raft.Log{log})[0] }

func (a applier) ApplyBatch(logs []*raft.Log) []any {
	reign := a.leader.Load()
	own := 0
	a.mu.Lock()
	for _, log := range logs {
		if !a.apply(log) {
			break
		}
		if reign != nil && log.Term == reign.term && log.Type == raft.LogCommand {
			own++
		}
	}
	var reports []report
	if own > 0 {
		reports = reign.applied()
	}
	due := a.snapshotDue()
	a.mu.Unlock()

	if own > 0 {
		// Answers first: those of local clients lead to commands that can then share the next entry.
		reign.send(reports)
		reign.committed(own)
	}
	a.progress.Fire()
	if due {
		a.takeSnapshot()
	}
	return make([]any, len(logs))
}

// apply reports false if the group applies no more. One whose entry cannot be read is given up.
func (a applier) apply(log *raft.Log) bool {
	// A Raft that is shutting down may drop one batch and deliver the next, and our state outlives it.
	if a.damaged.Load() || a.ctx.Err() != nil {
		return false
	}
	data := log.Data // Only a leader's own proposals come with theirs.
	if data == nil {
		entry, err := a.log().ReadEntry(log.Index)
		if err != nil {
			a.failedToRead(err)
			a.damaged.Store(true)
			return false
		}
		data = entry.Data
	}
	if err := a.applyEntry(log.Index, log.Term, log.Type, data); err != nil {
		a.halt(fmt.Errorf("entry %d: %w", log.Index, err))
		return false
	}
	return true
}

// applyEntry is called with mu held.
func (r *replica) applyEntry(index, term uint64, kind raft.LogType, data []byte) error {
	if kind == raft.LogConfiguration {
		r.configuration, r.configurationIndex = raft.DecodeConfiguration(data), index
	} else if err := r.machine.Apply(index, data); err != nil {
		return err
	}
	r.appliedTerm = term
	r.unsnapshotted += len(data)
	r.applied.Store(index)
	return nil
}
