package leader

import (
	"context"
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// coldStartWait is how long a restarted majority looks for a member that may have run all along.
// Its peerings come back well within that. If they do not, its lease has run out, so its incarnation may end.
const coldStartWait = lease.Duration

// admit begins a node's incarnation. The node is told at once: what the others need to know about it,
// they learn from its commands.
func (l *Leader) admit(
	ctx context.Context, origin *clusterpb.Origin, begin topology.BeginIncarnation, proposal *clusterpb.Proposal,
) (*clusterpb.Reply, error) {
	j := &job{admits: origin, committed: func(outcome *clusterpb.Outcome) *clusterpb.Reply {
		l.grants.Reprieve(begin.Node, time.Now().Add(lease.Duration+lease.Grace))
		l.membersChanged.Fire()
		return answer(outcome)
	}}
	// The leader goes first, so that whether this is a cold start is decided once.
	if begin.Node != l.Network.Self() {
		if err := l.awaitOwnIncarnation(ctx); err != nil {
			return nil, err
		}
	} else if cold, known := l.isColdStart(ctx); !known {
		return later(), nil
	} else if cold {
		l.Logger.Info("cold start: deleting what is not durable")
		j.proposals = append(j.proposals, catalog.Propose(topology.ColdStart{}))
	}
	j.proposals = append(j.proposals, proposal)

	if _, known := l.table.Member(begin.Node); known {
		return l.run(ctx, j)
	}
	return l.admitNewcomer(ctx, begin, j)
}

func (l *Leader) awaitOwnIncarnation(ctx context.Context) error {
	for {
		changed := l.membersChanged.Next()
		if l.Catalog.BegunBy(l.Network.Self()) == l.Network.Origin.Boot {
			return nil
		}
		if !wake.On(ctx, changed) {
			return ctx.Err()
		}
	}
}

// isColdStart says whether every member in reach, voter or not, has restarted since it last had an
// incarnation. That is not known while one with a live incarnation may yet answer.
func (l *Leader) isColdStart(ctx context.Context) (cold, known bool) {
	members, everRan := l.table.Members(), false
	var nodes []ids.Node
	for _, member := range members {
		nodes, everRan = append(nodes, member.ID), everRan || l.Catalog.BegunBy(member.ID) != 0
	}
	if !everRan {
		return false, true
	}
	views := l.Network.ProbeAll(ctx, nodes)
	mayBeRunning := false
	for _, member := range members {
		view, boot := views[member.ID], l.Catalog.BegunBy(member.ID)
		// A member whose peering to us is down may still renew its lease through another.
		if view != nil && view.GetOrigin().GetBoot() == boot || l.grants.HeardFrom(member.ID, boot) {
			return false, true
		}
		mayBeRunning = mayBeRunning || view == nil && member.Live
	}
	voters, answered := l.Catalog.Voters(), 0
	for _, voter := range voters {
		if views[voter.Node] != nil {
			answered++
		}
	}
	return true, answered > len(voters)/2 && (!mayBeRunning || time.Since(l.began) > coldStartWait)
}

// admitNewcomer lets a new node take the place of a stopped member of the same name: that is the
// same node, returning with an empty directory.
func (l *Leader) admitNewcomer(ctx context.Context, begin topology.BeginIncarnation, j *job) (*clusterpb.Reply, error) {
	if !l.reconfiguring.Take(ctx) { // Two newcomers must not both find a name free.
		return nil, ctx.Err()
	}
	defer l.reconfiguring.Release()
	for _, former := range l.table.Members() {
		if former.Name != begin.Name || former.ID == begin.Node {
			continue
		}
		if l.Network.Probe(ctx, former.ID) != nil {
			return expel(fmt.Sprintf("a running node is already named %q: give this node another name with --name and "+
				"an empty data directory, or stop the other node if this one is to replace it", begin.Name)), nil
		}
		if former.Live {
			return later(), nil // If it is gone, its incarnation is about to end.
		}
		// Its name is taken over only if it cannot begin another incarnation and get a lease meanwhile.
		expires, restore := l.grants.Revoke(former.ID)
		defer restore()
		if time.Now().Before(expires) {
			return later(), nil
		}
		l.Logger.Warn("a node has returned with an empty data directory: it replaces its former self", "peer", begin.Name)
		j.proposals = append([]*clusterpb.Proposal{catalog.Propose(topology.RemoveMember{Node: former.ID})}, j.proposals...)
	}
	return l.run(l.ctx, j)
}
