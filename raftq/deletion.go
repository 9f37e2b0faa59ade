package raftq

import (
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// maxDeleted bounds the tombstones that one change to the table clears.
const maxDeleted = 4096

// dropMoved frees the copies of queues that have moved to other nodes. The table drops a replica
// only after the queue's group has.
func (s *supervisor) dropMoved() {
	for _, id := range append(s.log.Groups(), s.streams.Streams()...) {
		version, q := s.table.Version(), s.table.QueueByID(id)
		if _, placed := s.placed(q); q == nil || placed {
			continue
		}
		s.replicas.dropUnused(id, version)
	}
}

// deleteData frees the copies of deleted queues, and tells the catalog once that is on disk.
func (s *supervisor) deleteData() {
	s.tombstones = false
	var queues []ids.Queue
	for tombstone := range s.table.Tombstones() {
		if slices.Contains(tombstone.Nodes, s.self) {
			s.tombstones = true // until the catalog has heard
			if s.replicas.existing(tombstone.Queue) == nil && len(queues) < maxDeleted {
				queues = append(queues, tombstone.Queue)
			}
		}
	}
	if len(queues) == 0 {
		return
	}
	s.tasks.GoOnce(&s.deleting, func() {
		var last wal.Ticket
		var err error
		for _, id := range queues {
			if last, err = s.log.Group(id).Drop(); err != nil || !s.dropChunks(id) {
				return
			}
		}
		if s.log.Wait(last) == nil {
			s.submit(s.ctx, topology.ClearTombstones{Node: s.self, Queues: queues})
		}
	})
}

// countLostWithRestart tells the last counts of the queues that went with this node's restart.
func (s *supervisor) countLostWithRestart() {
	for tombstone := range s.table.Tombstones() {
		if tell := s.deletions.Load(); tell != nil && tombstone.Counter == s.self {
			(*tell)(&topology.Queue{ID: tombstone.Queue, VHost: tombstone.VHost, Name: tombstone.Name, Behaviour: new(topology.Behaviour)}, salvage(s.log.Group(tombstone.Queue)).machine.Counts())
		}
	}
}

// reportUnknownGroups names data that no queue and no tombstone accounts for. It is kept, since the table may be the one at fault.
func (s *supervisor) reportUnknownGroups() {
	for _, id := range s.log.Groups() {
		if _, deleted := s.table.Tombstone(id); id < historyGroup && !deleted && s.table.QueueByID(id) == nil {
			s.logger.Warn("the log holds a queue that the routing table does not mention; keeping it", s.describe(id))
		}
	}
}

// dropChunks removes the files of a stream that has no replica here, and stops the node if it cannot.
func (e *env) dropChunks(id ids.Queue) bool {
	err := e.streams.Drop(id)
	if err != nil {
		e.fail(fmt.Errorf("removing a stream: %w", err))
	}
	return err == nil
}
