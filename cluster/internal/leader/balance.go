package leader

import (
	"cmp"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/placement"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// balanceEvery is the pace of rebalancing rounds.
	balanceEvery = 500 * time.Millisecond
	// absentAfter is how long a member may be down, for a restart say, and keep the queues that it leads.
	absentAfter = 30 * time.Second
)

// keepBalance repairs and spreads the queues, and removes members that have finished leaving.
func (l *Leader) keepBalance() {
	lastUp := map[ids.Node]time.Time{}
	var quietVersion ids.Version
	var quietMembers []placement.Member
	for wake.Sleep(l.ctx, wake.UntilTick(balanceEvery), nil) {
		version, members := l.current(), l.members()
		var states []placement.Member
		for _, member := range members {
			if member.Up || lastUp[member.ID].IsZero() {
				lastUp[member.ID] = time.Now()
			}
			member.Absent = time.Since(lastUp[member.ID]) > absentAfter
			states = append(states, *member)
		}
		if version == quietVersion && slices.Equal(states, quietMembers) {
			continue // An idle cluster does not read its queues.
		}
		if !l.rebalance(members) {
			quietVersion, quietMembers = version, states
		}
	}
}

// rebalance carries out one round and says whether there was anything to do.
func (l *Leader) rebalance(members []*placement.Member) bool {
	queues := slices.SortedFunc(l.table.Queues(), func(a, b *topology.Queue) int { return cmp.Compare(a.ID, b.ID) })
	plan := placement.Rebalance(members, queues)
	var steps []topology.Change
	for _, step := range plan.Steps {
		steps = append(steps, step)
	}
	if len(steps) > 0 {
		_, _ = l.decide(l.ctx, steps...) // The next round sees what came of them.
	}
	for _, node := range plan.Vacated {
		member, _ := l.table.Member(node)
		removal := &job{proposals: []*clusterpb.Proposal{catalog.Propose(topology.RemoveMember{Node: node})}, committed: answer}
		if reply, _ := l.remove(l.ctx, node, removal); reply.GetOutcome().GetChanged() {
			l.Logger.Info("a node has handed over its replicas and is removed", "peer", member.Name)
		}
	}
	return len(steps)+len(plan.Vacated) > 0
}
