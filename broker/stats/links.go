package stats

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Links is the node's share of the shovels and federation links.
type Links interface {
	Planned() []link.Status
	Running() []link.Status
	Restart(ids.Link)
}

// LocalLinks describes those that this node runs, and asks no other.
func (c *Collector) LocalLinks() []link.Status { return c.config.Links.Running() }

// gatherLinks lists what the table asks for, by vhost and name, with what the holder of each says of it.
func (c *Collector) gatherLinks() []link.Status {
	all := c.config.Links.Planned()
	if len(all) == 0 {
		return nil
	}
	type place struct {
		link ids.Link
		node ids.Node
	}
	running := map[place]link.Status{}
	for node, statuses := range askAll[[]link.Status](c, question{Subject: aboutLinks}) {
		for _, status := range statuses {
			running[place{status.ID, node}] = status
		}
	}
	for i, planned := range all {
		if status, ok := running[place{planned.ID, planned.Node}]; ok {
			all[i] = status
		}
	}
	slices.SortFunc(all, func(a, b link.Status) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.ID, b.ID))
	})
	return all
}

// RestartLink has a link connect afresh. One that no node runs is about to.
func (c *Collector) RestartLink(id ids.Link) error {
	node := c.config.Table.Holder(id).Node
	if node == 0 {
		return nil
	}
	if _, err := ask[bool](c, node, question{Subject: restartLink, Link: id}); err != nil {
		member, _ := c.config.Table.Member(node)
		return fmt.Errorf("node %s, which runs the link, did not answer: %w", member.Name, err)
	}
	return nil
}

// Hungry reports whether a queue is empty and has a consumer with room. It asks other nodes only if this one has no copy.
func (c *Collector) Hungry(q *topology.Queue) bool {
	if report, ok := c.config.Replicas.Report(q.ID); ok && report.Filled && !report.Learner {
		return report.Hungry
	}
	return c.gatherQueues(q.ID).Of(q).Hungry
}
