package cluster

import "github.com/trefoil-mq/trefoil/internal/ids"

// Resign ends an incarnation of this process at once, if it is live. That closes the node's clients,
// and the node then begins another.
func (c *Cluster) Resign(incarnation ids.Incarnation) { c.holder.End(incarnation) }
