package raftq

import (
	"errors"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/latch"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// damageGroup holds the damage record in the log, as a snapshot's metadata. No queue has this id.
const damageGroup ids.Queue = math.MaxUint64

// damage knows which of the node's replicas may have forgotten a vote or an entry. Raft is only safe
// if those never take part again, so each is replaced by a new replica on the same node.
type damage struct {
	*env
	peers    *peers
	replicas *replicas
	opened   time.Time

	// first is the process's first incarnation, which is later than any version that an earlier one saw.
	first             ids.Version
	checking, writing latch.Latch
	record            atomic.Pointer[queuepb.DamageRecord]
}

func (d *damage) suspects(q ids.Queue, epoch ids.Version) bool {
	record := d.record.Load()
	return uint64(epoch) < record.IntactFrom || uint64(epoch) <= record.Damaged[uint64(q)]
}

// beginIntact records that a new node has forgotten nothing. Its peers may place replicas on it before
// its first incarnation, and those would otherwise look like the replicas of an emptied log.
func (d *damage) beginIntact() error {
	d.record.Store(&queuepb.DamageRecord{IntactFrom: 1})
	return d.change(func(*queuepb.DamageRecord) {})
}

// load marks as suspect the replicas that the log's damage, or what peers have seen of the log, puts in doubt.
func (d *damage) load(first ids.Version) error {
	d.first = first
	record := new(queuepb.DamageRecord)
	if _, _, stored := d.log.Group(damageGroup).SnapshotInfo(); proto.Unmarshal(stored, record) != nil || record.IntactFrom == 0 {
		// The log has been emptied.
		record = &queuepb.DamageRecord{IntactFrom: uint64(first)}
	}
	d.record.Store(record)
	d.changed.AwaitFor(d.ctx, historyWait-time.Since(d.opened), func() bool {
		return !slices.ContainsFunc(d.table.Members(), func(m topology.Member) bool { return m.ID != d.self && !d.history.hasHeard(m.ID) })
	})
	if err := d.ctx.Err(); err != nil {
		return err
	}
	if err := d.checkRuns(); err != nil {
		return err
	}
	if damage := d.log.Damage(); len(damage) > 0 || !d.log.Exists(damageGroup) {
		if err := errors.Join(d.change(func(next *queuepb.DamageRecord) { d.recordLog(next, damage) }), d.log.ClearDamage()); err != nil {
			return err
		}
	}
	return d.history.activate(first, d.isMember)
}

func (d *damage) recordLog(next *queuepb.DamageRecord, all []wal.Damage) {
	for _, found := range all {
		switch found.Group {
		case historyGroup: // Without its runs, the log already counts as outdated.
		case 0, damageGroup:
			d.suspectAll(next)
		default:
			next.Damaged[uint64(found.Group)] = uint64(d.first)
			d.recordEnd(next, d.table.QueueByID(found.Group))
		}
	}
}

// suspectAll gives up every replica of an earlier process.
func (d *damage) suspectAll(next *queuepb.DamageRecord) {
	if next.IntactFrom == uint64(d.first) {
		return
	}
	next.IntactFrom = uint64(d.first)
	for q := range d.table.Queues() {
		d.recordEnd(next, q)
	}
}

// recordEnd records how far a copy reached, at the moment at which it becomes suspect.
func (d *damage) recordEnd(next *queuepb.DamageRecord, q *topology.Queue) {
	if end := d.intactEnd(q); end != nil {
		next.Ends[uint64(q.ID)] = end
	}
}

// intactEnd returns nil unless the log has an intact copy of the queue, and knows where that ended.
func (d *damage) intactEnd(q *topology.Queue) *queuepb.End {
	epoch, placed := d.placed(q)
	if !placed {
		return nil
	}
	log := d.log.Group(q.ID)
	index, term, known := log.Extent()
	end := &queuepb.End{ReplicaEpoch: uint64(epoch), QueueEpoch: uint64(q.Epoch), Index: index, Term: term}
	if meta := storedMeta(log); meta != nil {
		end.ReplicaEpoch, end.QueueEpoch = meta.ReplicaEpoch, meta.QueueEpoch
	} else if index == 0 { // Only a founder can have a copy and yet have written nothing.
		end = &queuepb.End{ReplicaEpoch: uint64(q.ID), Index: foundingIndex, Term: foundingTerm}
		known = known && slices.Contains(q.Founders, d.self)
	}
	if !known || d.suspects(q.ID, ids.Version(end.ReplicaEpoch)) {
		return nil
	}
	return end
}

// endOf returns how far this node's last copy of a queue reached, or nil if that cannot be known.
func (d *damage) endOf(q *topology.Queue) *queuepb.End {
	recorded := d.record.Load().Ends[uint64(q.ID)]
	if end := d.intactEnd(q); end != nil && (!recorded.GetDiverged() || recorded.ReplicaEpoch < end.ReplicaEpoch) {
		return end
	}
	return recorded
}

// checkRuns marks every replica as suspect if peers have seen a later state of this log, or another log.
func (d *damage) checkRuns() error {
	v, displacedAt := d.history.logState(ids.Version(d.record.Load().IntactFrom))
	switch active := d.active.Load(); {
	case v == current:
		return nil
	case v == displaced && !active:
		d.logger.Warn("this node has run on another queue log since it last ran on this one: its copies will be renewed")
		return d.change(func(next *queuepb.DamageRecord) {
			d.suspectAll(next)
			maps.DeleteFunc(next.Ends, func(q uint64, _ *queuepb.End) bool { return ids.Version(q) > displacedAt })
		})
	}
	d.logger.Error("this node's queue log is an older copy, since its peers have seen a later one: its copies will be renewed")
	err := d.change(func(next *queuepb.DamageRecord) {
		next.IntactFrom = uint64(d.first)
		clear(next.Ends)
		for q := range d.table.Queues() {
			epoch, placed := d.placed(q)
			if r := d.replicas.existing(q.ID); placed && epoch < d.first && (v == outdatedAndUsed || r != nil && r.woke.Load()) {
				next.Ends[uint64(q.ID)] = &queuepb.End{ReplicaEpoch: uint64(epoch), QueueEpoch: uint64(q.Epoch), Diverged: true}
			}
		}
	})
	if err == nil {
		d.history.beginLineage()
	}
	return err
}

// change stores an altered copy of the record. Until then, alter still sees the old one in force.
func (d *damage) change(alter func(next *queuepb.DamageRecord)) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	old := d.record.Load()
	next := &queuepb.DamageRecord{IntactFrom: old.IntactFrom, Damaged: map[uint64]uint64{}, Ends: map[uint64]*queuepb.End{}}
	maps.Copy(next.Damaged, old.Damaged)
	maps.Copy(next.Ends, old.Ends)
	maps.DeleteFunc(next.Damaged, func(q, _ uint64) bool { return d.deleted(ids.Queue(q)) })
	maps.DeleteFunc(next.Ends, func(q uint64, end *queuepb.End) bool {
		return d.deleted(ids.Queue(q)) || storedMeta(d.log.Group(ids.Queue(q))).GetReplicaEpoch() > end.ReplicaEpoch
	})
	alter(next)
	ticket, err := d.log.Group(damageGroup).SaveSnapshot(wal.Snapshot{Index: 1, Term: 1, KeepFrom: 2, Meta: marshal(next)})
	if err != nil {
		return err
	}
	d.record.Store(next)
	d.work.add(nil, true)
	return d.log.Wait(ticket)
}

// failedToRead gives the replica up if its data is damaged, and halts it if a later release wrote that.
func (r *replica) failedToRead(err error) {
	switch {
	case errors.Is(err, machine.ErrUnknownFormat):
		r.halt(err)
	case errors.Is(err, wal.ErrDamaged), errors.Is(err, machine.ErrMalformed):
		r.markDamaged(err)
	}
}

// markDamaged has the replica replaced by a new one on this node.
func (r *replica) markDamaged(cause error) {
	h := r.host
	if r.ctx.Err() != nil || r.damaged.Swap(true) {
		return
	}
	h.logger.Error("a queue's copy on this node is damaged", h.describe(r.id), "error", cause)
	h.tasks.Go(func() {
		r.close() // First, so that its log has its final length.
		// A failure is the log's, which stops the node.
		_ = h.damage.change(func(next *queuepb.DamageRecord) {
			h.damage.recordEnd(next, h.table.QueueByID(r.id))
			next.Damaged[uint64(r.id)] = max(next.Damaged[uint64(r.id)], uint64(r.epoch))
		})
	})
}

// replace asks the catalog for a new replica in place of this node's suspect one. If that one has
// voted from an older copy, the other replicas may have lost entries through that vote, so all are given up.
func (s *supervisor) replace(q *topology.Queue) {
	asked, again := s.replacing[q.ID]
	if again && time.Since(asked) < reviewEvery {
		return
	}
	s.replacing[q.ID] = time.Now()
	if !again {
		s.totals.replicasReplaced.Add(1)
		s.logger.Warn("this node's copy of a queue is damaged or missing, and will be repaired from the others", s.describe(q.ID))
	}
	epoch, _ := s.placed(q)
	end := s.damage.endOf(q)
	replicas := slices.Clone(q.Replicas)
	for i := range replicas {
		if replicas[i].Node == s.self || end.GetDiverged() && end.ReplicaEpoch == uint64(epoch) {
			replicas[i].Epoch = 0
		}
	}
	s.tasks.Go(func() {
		s.submit(s.ctx, topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: replicas})
		// Another change to the same queue may have come first.
		time.AfterFunc(reviewEvery, func() { s.work.add([]ids.Queue{q.ID}, false) })
	})
}

// checkLateRuns is for a peer that was away when this node started.
func (d *damage) checkLateRuns() {
	d.checking.Lock()
	defer d.checking.Unlock()
	if v, _ := d.history.logState(ids.Version(d.record.Load().IntactFrom)); v != current && d.checkRuns() == nil &&
		d.history.activate(d.first, d.isMember) == nil {
		d.peers.sendRunsToAll()
	}
}
