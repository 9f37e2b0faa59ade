package raftq

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// maxBuried bounds the tombstones that one change to the table clears.
const maxBuried = 4096

// dropMoved frees the copies of queues that have moved to other nodes. The table drops a replica
// only after the queue's group has.
func (s *supervisor) dropMoved() {
	for _, id := range s.log.Groups() {
		version, q := s.table.Version(), s.table.QueueByID(id)
		if _, placed := s.placed(q); q == nil || placed {
			continue
		}
		s.placing.Lock()
		if log := s.log.Group(id); s.existing(id) == nil && ids.Version(storedNote(log).GetSince()) <= version {
			_, _ = log.Drop() // A failure is the log's, which stops the node.
		}
		s.placing.Unlock()
	}
}

// bury frees the copies of deleted queues, and tells the catalog once that is on disk.
func (s *supervisor) bury() {
	s.graves = false
	var queues []ids.Queue
	for stone := range s.table.Tombstones() {
		if slices.Contains(stone.Nodes, s.self) {
			s.graves = true // until the catalog has heard
			if s.existing(stone.Queue) == nil && len(queues) < maxBuried {
				queues = append(queues, stone.Queue)
			}
		}
	}
	if len(queues) == 0 {
		return
	}
	s.tasks.startOnce(&s.burying, func() {
		var last wal.Ticket
		var err error
		for _, id := range queues {
			if last, err = s.log.Group(id).Drop(); err != nil {
				return
			}
		}
		if s.log.Wait(last) == nil {
			s.submit(s.ctx, topology.ClearTombstones{Node: s.self, Queues: queues})
		}
	})
}

// countVanished tells the last counts of the queues that went with this node's restart.
func (h *Host) countVanished() {
	for stone := range h.table.Tombstones() {
		if tell := h.deletions.Load(); tell != nil && stone.Counter == h.self {
			(*tell)(&topology.Queue{ID: stone.Queue, VHost: stone.VHost, Name: stone.Name}, salvage(h.log.Group(stone.Queue)).machine.Counts())
		}
	}
}

// reportStrays names data that no queue and no tombstone accounts for. Silence is no reason to delete it.
func (h *Host) reportStrays() {
	for _, id := range h.log.Groups() {
		if _, buried := h.table.Tombstone(id); id < witnessGroup && !buried && h.table.QueueByID(id) == nil {
			h.logger.Warn("the log holds a queue that the routing table does not mention; keeping it", h.describe(id))
		}
	}
}
