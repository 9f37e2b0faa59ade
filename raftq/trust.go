package raftq

import (
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// trustGroup holds the trust record in the log, as the note of a snapshot. No queue has this id.
const trustGroup ids.Queue = math.MaxUint64

// trust knows which of the node's replicas may have forgotten a vote or an entry. Raft is only safe
// if those never speak again, so each is replaced by a new replica on the same node.
type trust struct {
	writing sync.Mutex
	record  atomic.Pointer[queuepb.Trust]
}

func (t *trust) suspects(q ids.Queue, since ids.Version) bool {
	record := t.record.Load()
	return uint64(since) < record.TrustedFrom || uint64(since) <= record.Damaged[uint64(q)]
}

// loadTrust turns the log's damage into suspicion. Now is a version later than any that an earlier
// process of this node has seen.
func (h *Host) loadTrust(now ids.Version) error {
	record := new(queuepb.Trust)
	index, _, stored := h.log.Group(trustGroup).SnapshotInfo()
	damage := h.log.Damage()
	if index > 0 && proto.Unmarshal(stored, record) == nil && len(damage) == 0 {
		h.trust.record.Store(record)
		return nil
	}
	// With no record, this is a new node or one whose log has been emptied. The two look alike.
	if record.TrustedFrom == 0 {
		record.TrustedFrom = uint64(now)
	}
	if record.Damaged == nil {
		record.Damaged = map[uint64]uint64{}
	}
	for _, d := range damage {
		if d.Group == 0 || d.Group == trustGroup {
			record.TrustedFrom = uint64(now)
		} else {
			record.Damaged[uint64(d.Group)] = uint64(now)
		}
	}
	if err := h.storeTrust(record); err != nil {
		return err
	}
	return h.log.ClearDamage()
}

func (h *Host) storeTrust(record *queuepb.Trust) error {
	maps.DeleteFunc(record.Damaged, func(q, _ uint64) bool { return h.deleted(ids.Queue(q)) })
	ticket, err := h.log.Group(trustGroup).SaveSnapshot(wal.Snapshot{Index: 1, Term: 1, KeepFrom: 2, Note: marshal(record)})
	if err != nil {
		return err
	}
	h.trust.record.Store(record)
	return h.log.Wait(ticket)
}

// failedToRead gives the replica up, if the error is damage to its data.
func (r *replica) failedToRead(err error) {
	h := r.host
	if !errors.Is(err, wal.ErrDamaged) && !errors.Is(err, machine.ErrMalformed) || r.ctx.Err() != nil || r.condemned.Swap(true) {
		return
	}
	h.logger.Error("a queue's copy on this node is damaged", h.describe(r.id), "error", err)
	h.tasks.start(func() {
		h.trust.writing.Lock()
		defer h.trust.writing.Unlock()
		old := h.trust.record.Load()
		record := &queuepb.Trust{TrustedFrom: old.TrustedFrom, Damaged: map[uint64]uint64{}}
		maps.Copy(record.Damaged, old.Damaged)
		record.Damaged[uint64(r.id)] = uint64(r.since)
		if h.storeTrust(record) == nil {
			h.agenda.add([]ids.Queue{r.id}, false)
		}
	})
}

// reissue asks the catalog for a new replica in place of this node's suspect one.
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
	replicas := slices.Clone(q.Replicas)
	for i := range replicas {
		if replicas[i].Node == s.self {
			replicas[i].Since = 0
		}
	}
	s.tasks.start(func() {
		s.submit(s.ctx, topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: replicas})
		// Another change to the same queue may have come first.
		time.AfterFunc(reviewEvery, func() { s.agenda.add([]ids.Queue{q.ID}, false) })
	})
}
