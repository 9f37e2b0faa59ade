package cluster

import (
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// checkRoom refuses what clients can add without end, once the catalog has spent its share of the
// reserve. The rest keeps the node running, so that its queues can be drained and deleted.
func (c *Cluster) checkRoom(change topology.Change) error {
	switch topology.Bare(change).(type) {
	case topology.DeclareQueue, topology.DeclareExchange, topology.Bind, topology.SetParameter, topology.ChangeSet:
		if c.dir.ShortOfRoom() {
			return errs.New(errs.Invalid,
				"the disk of node '%s' is full, so it adds no queues, exchanges or bindings: free some space", c.dir.Identity().Name)
		}
	}
	return nil
}
