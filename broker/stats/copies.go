package stats

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Copies is what each node that answered says it holds. Unlike Queues, it gives no node the benefit of the doubt.
type Copies map[ids.Node]map[ids.Queue]queue.Report

// Copies asks every node in reach, now.
func (c *Collector) Copies() Copies {
	copies := Copies{}
	for node, reports := range askAll[[]queue.Report](c, question{Subject: aboutQueues}) {
		copies[node] = make(map[ids.Queue]queue.Report, len(reports))
		for _, report := range reports {
			copies[node][report.Queue] = report
		}
	}
	return copies
}

// Needs reports whether a queue has a replica on the node, and no majority of voting copies elsewhere.
// Such a majority holds every confirmed message, and can elect a leader.
func (c Copies) Needs(q *topology.Queue, node ids.Node) bool {
	if q.Exclusive() || !slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return r.Node == node }) {
		return false
	}
	others := 0
	for _, replica := range q.Replicas {
		if report := c[replica.Node][q.ID]; replica.Node != node && report.Filled && !report.Learner && report.Halted == "" {
			others++
		}
	}
	return others <= len(q.Replicas)/2
}
