package raftq

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// refoundTerms is how far a refounded group's term jumps, to pass any that the lost voters reached.
const refoundTerms = 1 << 16

var errOvertaken = errors.New("the group has moved on")

// refound starts the group again with this replica as its only member, from all that its log holds.
// It is the last resort, when a majority of the voters is gone for good. It returns the new term.
func (r *replica) refound(seen uint64) (term uint64, err error) {
	r.life.Lock()
	defer r.life.Unlock()
	r.stop(false)
	log := r.log()
	if r.ctx.Err() != nil || log.Vote().Term > seen {
		return 0, errOvertaken
	}
	m := salvage(log)
	last, _ := log.Last()
	index, term := max(last, foundingIndex)+1, seen+refoundTerms
	note := r.noteOf(m, raft.Configuration{Servers: []raft.Server{voter(r.self())}}, index)

	r.mu.Lock()
	defer r.mu.Unlock()
	state := m.Snapshot()
	if _, err := log.SetVote(wal.Vote{Term: term}); err != nil {
		return 0, err
	}
	r.written, err = log.SaveSnapshot(wal.Snapshot{
		Index: index, Term: term, Note: marshal(note), State: state, Live: liveSpans(m), KeepFrom: index + 1, DiscardEntries: true,
	})
	if err != nil {
		return 0, err
	}
	r.adopt(m, index, term, note)
	r.snapshotBytes = len(state)
	r.note.Store(note)
	r.refounded.Store(true)
	counts := m.Counts()
	r.host.logger.Error("a queue has lost a majority of its copies, and goes on from the best that is left: "+
		"messages published after that copy's end are lost, and acknowledged ones may come again",
		r.host.describe(r.id), "messages_kept", counts.Ready+counts.Unacknowledged+counts.DeadLetters, "published_in_copy", counts.Published)
	return term, nil
}

// salvage applies whatever can be read. Entries that were never committed count too, since nobody
// is left to say which those are.
func salvage(log *wal.Group) *machine.Machine {
	state, err := log.SnapshotState()
	if err != nil {
		return machine.New()
	}
	m, err := restore(state)
	if err != nil {
		return machine.New()
	}
	snapshot, _, _ := log.SnapshotInfo()
	last, _ := log.Last()
	for index := snapshot + 1; index <= last; index++ {
		entry, err := log.ReadEntry(index)
		if err != nil {
			break // Damaged bytes might read as other commands.
		}
		if raft.LogType(entry.Kind) == raft.LogCommand {
			_ = m.Apply(index, entry.Data) // A refused entry changes nothing, as on every replica.
		}
	}
	return m
}
