package raftq

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// comparisons knows the peers whose logs this node has compared with its own since their peerings came up.
type comparisons struct {
	*env
	peers     *peers
	replicas  *replicas
	elections *elections

	byNode sync.Map // ids.Node to *atomic.Bool, which is set when the comparison is done
}

func (c *comparisons) done(node ids.Node) bool {
	done, ok := c.byNode.Load(node)
	return ok && done.(*atomic.Bool).Load()
}

// sendPositions tells a peer where the logs that we share with it end, since either may have missed
// entries while they were apart.
func (c *comparisons) sendPositions(node ids.Node) {
	positions := new(queuepb.Positions)
	for r := range c.replicas.all() {
		q := c.table.QueueByID(r.id)
		if q != nil && slices.ContainsFunc(q.Replicas, func(p topology.Replica) bool { return p.Node == node }) {
			last, _ := r.last()
			positions.Queues, positions.LastIndexes = append(positions.Queues, uint64(r.id)), append(positions.LastIndexes, last)
		}
	}
	c.peers.send(node, &queuepb.Envelope{Body: &queuepb.Envelope_Positions{Positions: positions}})
}

func (c *comparisons) takePositions(from ids.Node, p *queuepb.Positions) {
	done := new(atomic.Bool)
	c.byNode.Store(from, done)
	c.tasks.Go(func() {
		if c.changed.Await(c.ctx, c.active.Load) {
			c.comparePositions(p)
			done.Store(true)
		}
	})
}

// comparePositions notes what this node lacks, and wakes the sleeping groups in which the two differ.
func (c *comparisons) comparePositions(p *queuepb.Positions) {
	for i := range min(len(p.Queues), len(p.LastIndexes)) {
		r := c.replicas.place(ids.Queue(p.Queues[i]))
		if r == nil {
			continue
		}
		last, _ := r.last()
		if theirs := p.LastIndexes[i]; theirs > max(last, r.catchUpTo.Load()) {
			r.catchUpTo.Store(theirs)
		}
		if last != p.LastIndexes[i] && r.awake.Load() == nil {
			c.elections.search(r.id, inBackground)
		}
	}
}
