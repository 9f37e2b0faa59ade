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

// trustGroup holds the trust record in the log, as the note of a snapshot. No queue has this id.
const trustGroup ids.Queue = math.MaxUint64

// trust knows which of the node's replicas may have forgotten a vote or an entry. Raft is only safe
// if those never speak again, so each is replaced by a new replica on the same node.
type trust struct {
	// first is the process's first incarnation, which is later than any version that an earlier one saw.
	first             ids.Version
	weighing, writing latch.Latch
	record            atomic.Pointer[queuepb.Trust]
}

func (t *trust) suspects(q ids.Queue, since ids.Version) bool {
	record := t.record.Load()
	return uint64(since) < record.TrustedFrom || uint64(since) <= record.Damaged[uint64(q)]
}

// loadTrust turns the log's damage, and what peers have seen of it, into suspicion.
func (h *Host) loadTrust(first ids.Version) error {
	h.trust.first = first
	record := new(queuepb.Trust)
	if _, _, stored := h.log.Group(trustGroup).SnapshotInfo(); proto.Unmarshal(stored, record) != nil || record.TrustedFrom == 0 {
		// This is a new node or one whose log has been emptied. The two look alike.
		record = &queuepb.Trust{TrustedFrom: uint64(first)}
	}
	h.trust.record.Store(record)
	h.news.await(h.ctx, witnessWait-h.opened.age(), func() bool {
		return !slices.ContainsFunc(h.table.Members(), func(m topology.Member) bool { return m.ID != h.self && !h.witness.hasHeard(m.ID) })
	})
	if err := h.ctx.Err(); err != nil {
		return err
	}
	if err := h.weighTestimony(); err != nil {
		return err
	}
	if damage := h.log.Damage(); len(damage) > 0 || !h.log.Exists(trustGroup) {
		if err := errors.Join(h.changeTrust(func(next *queuepb.Trust) { h.noteDamage(next, damage) }), h.log.ClearDamage()); err != nil {
			return err
		}
	}
	return h.witness.activate(first, h.isMember)
}

func (h *Host) noteDamage(next *queuepb.Trust, damage []wal.Damage) {
	for _, d := range damage {
		switch d.Group {
		case witnessGroup: // Without its runs, the log has been judged outdated already.
		case 0, trustGroup:
			h.distrustAll(next)
		default:
			next.Damaged[uint64(d.Group)] = uint64(h.trust.first)
			h.noteEnd(next, h.table.QueueByID(d.Group))
		}
	}
}

// distrustAll gives up every replica of an earlier process.
func (h *Host) distrustAll(next *queuepb.Trust) {
	if next.TrustedFrom == uint64(h.trust.first) {
		return
	}
	next.TrustedFrom = uint64(h.trust.first)
	for q := range h.table.Queues() {
		h.noteEnd(next, q)
	}
}

// noteEnd records how far a copy reached, at the moment at which it loses our trust.
func (h *Host) noteEnd(next *queuepb.Trust, q *topology.Queue) {
	if end := h.trustedEnd(q); end != nil {
		next.Ends[uint64(q.ID)] = end
	}
}

// trustedEnd returns nil unless the log has a trusted copy of the queue, and knows where that ended.
func (h *Host) trustedEnd(q *topology.Queue) *queuepb.End {
	since, placed := h.placed(q)
	if !placed {
		return nil
	}
	log := h.log.Group(q.ID)
	index, term, known := log.Extent()
	end := &queuepb.End{Since: uint64(since), Epoch: uint64(q.Epoch), Index: index, Term: term}
	if note := storedNote(log); note != nil {
		end.Since, end.Epoch = note.Since, note.Epoch
	} else if index == 0 { // Only a founder can have a copy and yet have written nothing.
		end = &queuepb.End{Since: uint64(q.ID), Index: foundingIndex, Term: foundingTerm}
		known = known && slices.Contains(q.Founders, h.self)
	}
	if !known || h.trust.suspects(q.ID, ids.Version(end.Since)) {
		return nil
	}
	return end
}

// endOf returns how far this node's last copy of a queue reached, or nil if that cannot be known.
func (h *Host) endOf(q *topology.Queue) *queuepb.End {
	recorded := h.trust.record.Load().Ends[uint64(q.ID)]
	if end := h.trustedEnd(q); end != nil && (!recorded.GetDiverged() || recorded.Since < end.Since) {
		return end
	}
	return recorded
}

// weighTestimony gives up what the peers' sightings of this log contradict.
func (h *Host) weighTestimony() error {
	v, displacedAt := h.witness.verdict(ids.Version(h.trust.record.Load().TrustedFrom))
	switch active := h.active.Load(); {
	case v == current:
		return nil
	case v == displaced && !active:
		h.logger.Warn("this node has run on another queue log since it last ran on this one: its copies will be renewed")
		return h.changeTrust(func(next *queuepb.Trust) {
			h.distrustAll(next)
			maps.DeleteFunc(next.Ends, func(q uint64, _ *queuepb.End) bool { return ids.Version(q) > displacedAt })
		})
	}
	h.logger.Error("this node's queue log is an older copy, since its peers have seen a later one: its copies will be renewed")
	err := h.changeTrust(func(next *queuepb.Trust) {
		next.TrustedFrom = uint64(h.trust.first)
		clear(next.Ends)
		for q := range h.table.Queues() {
			since, placed := h.placed(q)
			if r := h.existing(q.ID); placed && since < h.trust.first && (v == outdatedAndUsed || r != nil && r.woke.Load()) {
				next.Ends[uint64(q.ID)] = &queuepb.End{Since: uint64(since), Epoch: uint64(q.Epoch), Diverged: true}
			}
		}
	})
	if err == nil {
		h.witness.beginLineage()
	}
	return err
}

// changeTrust stores an altered copy of the record. Until then, alter still sees the old one in force.
func (h *Host) changeTrust(alter func(next *queuepb.Trust)) error {
	h.trust.writing.Lock()
	defer h.trust.writing.Unlock()
	old := h.trust.record.Load()
	next := &queuepb.Trust{TrustedFrom: old.TrustedFrom, Damaged: map[uint64]uint64{}, Ends: map[uint64]*queuepb.End{}}
	maps.Copy(next.Damaged, old.Damaged)
	maps.Copy(next.Ends, old.Ends)
	maps.DeleteFunc(next.Damaged, func(q, _ uint64) bool { return h.deleted(ids.Queue(q)) })
	maps.DeleteFunc(next.Ends, func(q uint64, end *queuepb.End) bool {
		return h.deleted(ids.Queue(q)) || storedNote(h.log.Group(ids.Queue(q))).GetSince() > end.Since
	})
	alter(next)
	ticket, err := h.log.Group(trustGroup).SaveSnapshot(wal.Snapshot{Index: 1, Term: 1, KeepFrom: 2, Note: marshal(next)})
	if err != nil {
		return err
	}
	h.trust.record.Store(next)
	h.agenda.add(nil, true)
	return h.log.Wait(ticket)
}

// failedToRead gives the replica up if its data is damaged, and halts it if a later release wrote that.
func (r *replica) failedToRead(err error) {
	switch {
	case errors.Is(err, machine.ErrUnknownFormat):
		r.halt(err)
	case errors.Is(err, wal.ErrDamaged), errors.Is(err, machine.ErrMalformed):
		r.condemn(err)
	}
}

// condemn has the replica replaced by a new one on this node.
func (r *replica) condemn(cause error) {
	h := r.host
	if r.ctx.Err() != nil || r.condemned.Swap(true) {
		return
	}
	h.logger.Error("a queue's copy on this node is damaged", h.describe(r.id), "error", cause)
	h.tasks.start(func() {
		r.close() // First, so that its log has its final length.
		// A failure is the log's, which stops the node.
		_ = h.changeTrust(func(next *queuepb.Trust) {
			h.noteEnd(next, h.table.QueueByID(r.id))
			next.Damaged[uint64(r.id)] = max(next.Damaged[uint64(r.id)], uint64(r.since))
		})
	})
}

// reissue asks the catalog for a new replica in place of this node's suspect one. If that one has
// voted from an older copy, the other replicas may have followed it astray, so all are given up.
func (s *supervisor) reissue(q *topology.Queue) {
	asked, again := s.reissuing[q.ID]
	if again && time.Since(asked) < reviewEvery {
		return
	}
	s.reissuing[q.ID] = time.Now()
	if !again {
		s.totals.replicasReplaced.Add(1)
		s.logger.Warn("this node's copy of a queue is damaged or missing, and will be repaired from the others", s.describe(q.ID))
	}
	since, _ := s.placed(q)
	end := s.endOf(q)
	replicas := slices.Clone(q.Replicas)
	for i := range replicas {
		if replicas[i].Node == s.self || end.GetDiverged() && end.Since == uint64(since) {
			replicas[i].Since = 0
		}
	}
	s.tasks.start(func() {
		s.submit(s.ctx, topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: replicas})
		// Another change to the same queue may have come first.
		time.AfterFunc(reviewEvery, func() { s.agenda.add([]ids.Queue{q.ID}, false) })
	})
}

// weighLateTestimony is for a peer that was away when this node started.
func (h *Host) weighLateTestimony() {
	h.trust.weighing.Lock()
	defer h.trust.weighing.Unlock()
	if v, _ := h.witness.verdict(ids.Version(h.trust.record.Load().TrustedFrom)); v != current && h.weighTestimony() == nil &&
		h.witness.activate(h.trust.first, h.isMember) == nil {
		h.testifyToAll()
	}
}
