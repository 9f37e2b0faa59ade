package raftq

import (
	"context"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// A snapshot is due after this many bytes or entries. For a long queue it waits until the entries
	// outweigh the state by snapshotGrowth, which keeps its cost in proportion to the traffic.
	snapshotAfterBytes   = 16 << 20
	snapshotAfterEntries = 8192
	snapshotGrowth       = 16
	// bytesPerEntry is what an entry weighs beyond its data, to bring the two bounds to one.
	bytesPerEntry = snapshotAfterBytes / snapshotAfterEntries
	// maxTrailingBytes bounds the entries that a leader keeps for a slow follower, which beyond
	// that is sent a snapshot.
	maxTrailingBytes = 64 << 20
)

// snapshotDue is called with mu held.
func (r *replica) snapshotDue() bool {
	index, _, _ := r.log().SnapshotInfo()
	weight := r.unsnapshotted + int(r.applied.Load()-index)*bytesPerEntry
	return weight >= max(r.host.snapshotAfter, snapshotGrowth*r.snapshotBytes)
}

// takeSnapshot lets the log forget what the running group has applied.
func (g *group) takeSnapshot() {
	keepFrom := ^uint64(0)
	if lead := g.leader.Load(); lead != nil {
		keepFrom = lead.slowest()
	}
	if g.stream != nil {
		g.snapshotStream(g.ctx, keepFrom)
	} else {
		g.snapshotKeeping(g.ctx, keepFrom)
	}
}

// holdSnapshot keeps the latest snapshot in place from a step of 1 until one of -1.
func (r *replica) holdSnapshot(step int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.snapshotHolds += step
}

func (r *replica) snapshotKeeping(running context.Context, keepFrom uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.snapshotHolds == 0 && running.Err() == nil {
		r.snapshot(r.trailing(r.applied.Load(), keepFrom), false)
	}
}

// trailing returns the first entry to keep beside a snapshot: keepFrom, as far as maxTrailingBytes allows.
func (r *replica) trailing(snapshot, keepFrom uint64) uint64 {
	first, size := snapshot+1, 0
	for first > keepFrom && size < maxTrailingBytes {
		_, _, length, ok := r.log().Describe(first - 1)
		if !ok {
			break
		}
		first, size = first-1, size+int(length)+bytesPerEntry
	}
	return first
}

// snapshot stores the applied state. The caller holds mu. A failure is the log's, which stops the node.
func (r *replica) snapshot(keepFrom uint64, asleep bool) {
	meta := r.metaOf(r.machine, r.configuration, r.configurationIndex)
	meta.Asleep = asleep
	s := wal.Snapshot{Index: r.applied.Load(), Term: r.appliedTerm, Meta: marshal(meta), KeepFrom: keepFrom}
	if index, _, _ := r.log().SnapshotInfo(); s.Index > index {
		s.State, s.Live = r.machine.Snapshot(), r.withPinned(liveSpans(r.machine))
		r.snapshotBytes, r.unsnapshotted = len(s.State), 0
		r.host.totals.snapshotsTaken.Add(1)
	} else if first := r.log().First(); proto.Equal(meta, r.meta.Load()) && (first == 0 || first >= keepFrom) {
		return
	}
	if _, err := r.log().SaveSnapshot(s); err == nil {
		r.meta.Store(meta)
	}
}

func (r *replica) metaOf(m *machine.Machine, configuration raft.Configuration, configurationIndex uint64) *queuepb.SnapshotMeta {
	meta := &queuepb.SnapshotMeta{
		ReplicaEpoch: uint64(r.epoch), QueueEpoch: uint64(r.declared.Epoch), Configured: uint64(m.Configured()),
		Configuration: raft.EncodeConfiguration(configuration), ConfigurationIndex: configurationIndex,
	}
	if deadline, ok := m.Deadline(); ok {
		meta.DeadlineUnixMs = &deadline
	}
	if counts := m.Counts(); counts.Persistent < counts.Ready+counts.Delayed+counts.Unacknowledged {
		meta.TransientSince = proto.Uint64(uint64(m.ColdStart()))
	}
	for _, sender := range m.Engaged() {
		meta.Engaged = append(meta.Engaged, &queuepb.Sender{Node: uint64(sender.Node), Incarnation: uint64(sender.Incarnation)})
	}
	return meta
}

func liveSpans(m *machine.Machine) []wal.Span {
	var spans []wal.Span
	for start, length := range m.Live() {
		spans = append(spans, wal.Span{Index: start.Index(), Offset: start.Offset(), Length: length})
	}
	return spans
}

// raftSnapshotMeta describes the latest snapshot to Raft.
func (r *replica) raftSnapshotMeta() *raft.SnapshotMeta {
	index, term, _ := r.log().SnapshotInfo()
	meta := r.meta.Load() // Raft reads the configuration only when it starts, and nothing changes then.
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, Index: index, Term: term,
		Configuration: r.configurationIn(meta), ConfigurationIndex: meta.ConfigurationIndex,
	}
}
