package cluster

import (
	"context"
	"fmt"
	"regexp"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// zoneName takes what Kubernetes takes as the value of a label.
var zoneName = regexp.MustCompile(`^[\w.-]{0,63}$`)

func checkZone(zone string) error {
	if !zoneName.MatchString(zone) {
		return fmt.Errorf("--zone is %q: use at most 63 letters, digits, dots, dashes and underscores", zone)
	}
	return nil
}

// recordZone tells the cluster where this node runs, as soon as the format level has room for that.
func (c *Cluster) recordZone(ctx context.Context) {
	for c.AwaitLease(ctx) == nil && ctx.Err() == nil {
		advanced := c.feed.Advanced()
		switch {
		case c.config.Table.Format() < format.Second:
			wake.On(ctx, advanced)
		case !c.zoneIsPending():
			return
		default:
			if _, err := c.Submit(ctx, topology.SetZone{Node: c.dir.Node(), Zone: c.config.Zone}); err != nil {
				wake.Sleep(ctx, patience, nil)
			}
		}
	}
}

func (c *Cluster) zoneIsPending() bool {
	self, known := c.config.Table.Member(c.dir.Node())
	return known && self.Zone != c.config.Zone && c.config.Table.Format() >= format.Second
}
