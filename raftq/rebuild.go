package raftq

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// restartTerms is how far the term jumps at a new epoch, to pass any that the lost voters reached.
const restartTerms = 1 << 16

var errShortOfOrigin = errors.New("the copy from which the queue was to be rebuilt no longer reaches as far as it did")

// salvaged is all that can be read of a log, without a gap. Entries that were never committed count
// too, since nobody is left to say which those are.
type salvaged struct {
	machine       *machine.Machine
	sound         *queuepb.End // nil if not even the snapshot can be read
	configuration []byte
	committed     bool // the configuration is that of the snapshot
}

func salvage(log *wal.Group) salvaged {
	meta := storedMeta(log)
	state, err := log.SnapshotState()
	var m *machine.Machine
	if err == nil {
		m, err = restore(state)
	}
	if err != nil || meta == nil {
		return salvaged{machine: machine.New()}
	}
	s := salvaged{machine: m, sound: &queuepb.End{ReplicaEpoch: meta.ReplicaEpoch, QueueEpoch: meta.QueueEpoch}, configuration: meta.Configuration, committed: true}
	s.sound.Index, s.sound.Term, _ = log.SnapshotInfo()
	for {
		entry, err := log.ReadEntry(s.sound.Index + 1)
		if err != nil || raft.LogType(entry.Kind) == raft.LogCommand && m.Apply(entry.Index, entry.Data) != nil {
			return s
		}
		if raft.LogType(entry.Kind) == raft.LogConfiguration {
			s.configuration, s.committed = entry.Data, false
		}
		s.sound.Index, s.sound.Term = entry.Index, entry.Term
	}
}

// serveExamine says what this node has left of a queue whose group is gone, once it has repaired what it can.
func (r *replica) serveExamine(ctx context.Context) (*queuepb.Reply, error) {
	if !r.lifecycle.Take(ctx) {
		return nil, ctx.Err()
	}
	defer r.lifecycle.Release()
	q := r.host.table.QueueByID(r.id)
	if q == nil || r.ctx.Err() != nil {
		return nil, errNoReplica
	}
	r.stop(false)
	if err := r.repairEntries(ctx, q); err != nil {
		return nil, err
	}
	s := salvage(r.log())
	left := &queuepb.Survivor{Sound: s.sound, End: r.host.damage.endOf(q), Configuration: s.configuration, Committed: s.committed}
	if slices.Contains(r.host.kept(q), r.self()) {
		left.Stays = uint64(r.epoch)
	}
	if left.Sound == nil && left.End.GetIndex() == foundingIndex { // A founder that never woke has written nothing.
		left.Sound, left.Configuration, left.Committed = left.End, foundingMeta(q).Configuration, true
	}
	return &queuepb.Reply{Survivor: left}, nil
}

// repairEntries replaces damaged entries with other nodes' copies that have the right checksum.
func (r *replica) repairEntries(ctx context.Context, q *topology.Queue) error {
	log := r.log()
	snapshot, _, _ := log.SnapshotInfo()
	last, _ := log.Last()
	var damaged []wal.Span
	for index := snapshot + 1; index <= last; index++ {
		if _, err := log.ReadEntry(index); errors.Is(err, wal.ErrDamaged) {
			_, _, size, _ := log.Describe(index)
			damaged = append(damaged, wal.Span{Index: index, Length: size})
		}
	}
	return r.repairSpans(ctx, q, 0, damaged, func(span wal.Span, data []byte) bool { return log.Matches(span.Index, data) })
}

// repairSpans stores the first good copy of each span that another node has left. It fails if a node that
// might have one does not answer.
func (r *replica) repairSpans(ctx context.Context, q *topology.Queue, term uint64, damaged []wal.Span, good func(wal.Span, []byte) bool) error {
	var silence error
	for _, source := range q.Replicas {
		if source.Node == r.host.self || !r.host.isMember(source.Node) {
			continue
		}
		var still []wal.Span
		for spans := range portions(damaged) {
			copies, err := r.host.peers.fetchFrom(ctx, r.id, source, &queuepb.Fetch{Term: term, Stale: true}, spans)
			if err != nil {
				silence, copies = err, make([][]byte, len(spans))
			}
			for i, span := range spans {
				if !good(span, copies[i]) {
					still, copies[i] = append(still, span), nil
				}
			}
			if _, _, err := r.keep(spans, copies); err != nil {
				return err
			}
		}
		damaged = still
	}
	if len(damaged) == 0 {
		return nil
	}
	return silence
}

// mustRebuild reports whether the queue's new epoch waits for this replica to begin it.
func (r *replica) mustRebuild() bool {
	return r.epoch == r.declared.Epoch && r.declared.Origin.Node == r.host.self && !r.filled()
}

// rebuild makes this replica the only member of a new group, with all that its log holds. The other
// replicas then join as they would any group. After a failure the next search tries again.
func (r *replica) rebuild() {
	if !r.lifecycle.Take(r.ctx) {
		return
	}
	defer r.lifecycle.Release()
	if r.ctx.Err() != nil || r.filled() {
		return
	}
	log, h, q := r.log(), r.host, r.declared
	s := salvage(log)
	if q.Origin.Index > foundingIndex && (s.sound.GetIndex() != q.Origin.Index || s.sound.GetTerm() != q.Origin.Term) {
		r.markDamaged(errShortOfOrigin)
		return
	}
	last, lastTerm := log.Last()
	index, term := max(last, foundingIndex)+1, max(log.Vote().Term, lastTerm)+restartTerms
	s.machine.Restart(index, machine.Header{Format: h.table.Format(), Now: h.now()}, !q.Origin.Whole)
	live := liveSpans(s.machine)
	if r.repairBodies(cmp.Or(h.table.QueueByID(r.id), q), live) != nil || r.stream != nil && r.fill(r.ctx, s.machine, mending{stale: true}) != nil {
		return
	}
	meta := r.metaOf(s.machine, raft.Configuration{Servers: []raft.Server{voter(r.self())}}, index)
	if r.replaceCopy(s.machine, s.machine.Snapshot(), live, index, term, meta) != nil {
		return
	}
	counts := s.machine.Counts()
	h.logger.Warn("a queue that had lost a majority of its copies goes on from this node's", h.describe(r.id),
		"complete", q.Origin.Whole, "messages", counts.Ready+counts.Delayed+counts.DeadLetters)
}

// repairBodies is the last chance for the other nodes' copies, which are dropped once the queue goes on.
func (r *replica) repairBodies(q *topology.Queue, live []wal.Span) error {
	var damaged []wal.Span
	for spans := range portions(live) {
		found, _ := r.damagedAmong(spans)
		damaged = append(damaged, found...)
	}
	_, term, _ := r.log().SnapshotInfo()
	return r.repairSpans(r.ctx, q, term, damaged, func(_ wal.Span, data []byte) bool { return intact(data) })
}
