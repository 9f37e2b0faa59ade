package raftq

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// applier feeds committed entries to the queue's state machine, on Raft's goroutine for that.
type applier struct{ group *group }

var errOwnSnapshots = errors.New("a queue takes and installs its own snapshots")

func (applier) Snapshot() (raft.FSMSnapshot, error) { return nil, errOwnSnapshots }

func (applier) Restore(io.ReadCloser) error { return errOwnSnapshots }

func (a applier) Apply(log *raft.Log) any { return a.ApplyBatch([]*raft.Log{log})[0] }

func (a applier) ApplyBatch(logs []*raft.Log) []any {
	g, leader := a.group, a.group.leader.Load()
	own, reports, snapshotDue := g.applyAll(g.ctx, logs, leader)
	if own > 0 {
		// Answers first: those of local clients lead to commands that can then share the next entry.
		leader.send(reports)
		leader.committed(own)
	}
	if g.progress.Fire(); g.stream != nil {
		if g.writeChunks(g.ctx, maxUnwrittenBytes, nil) && snapshotDue {
			g.host.tasks.GoOnce(&g.stream.snapshotting, g.takeSnapshot)
		}
	} else if snapshotDue {
		g.takeSnapshot()
	}
	return make([]any, len(logs))
}

// applyAll also returns how many of the entries are the leader's own, and what they give it to report. The leader may be nil.
func (r *replica) applyAll(running context.Context, logs []*raft.Log, leader *leader) (own int, reports []report, snapshotDue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, log := range logs {
		if !r.apply(running, log) {
			break
		}
		if leader != nil && log.Term == leader.term && log.Type == raft.LogCommand {
			own++
		}
	}
	if own > 0 {
		reports = leader.reporter.applied(r.machine)
	}
	return own, reports, r.snapshotDue()
}

// read shows the machine of a replica that has one, while nothing is applied.
func (r *replica) read(look func(*machine.Machine)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	look(r.machine)
}

// apply reports false if the group applies no more. One whose entry cannot be read is given up.
func (r *replica) apply(running context.Context, log *raft.Log) bool {
	// A Raft that is shutting down may drop one batch and deliver the next, and our state outlives it.
	if r.damaged.Load() || running.Err() != nil {
		return false
	}
	data := log.Data // Only a leader's own proposals come with theirs.
	if data == nil {
		entry, err := r.log().ReadEntry(log.Index)
		if err != nil {
			r.failedToRead(err)
			r.damaged.Store(true)
			return false
		}
		data = entry.Data
	}
	if err := r.applyEntry(log.Index, log.Term, log.Type, data); err != nil {
		r.halt(fmt.Errorf("entry %d: %w", log.Index, err))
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
