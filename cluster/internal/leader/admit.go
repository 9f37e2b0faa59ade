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
func (r *Leader) admit(
	ctx context.Context, origin *clusterpb.Origin, begin topology.BeginIncarnation, proposal *clusterpb.Proposal,
) (*clusterpb.Reply, error) {
	j := &job{admits: origin, committed: func(outcome *clusterpb.Outcome) *clusterpb.Reply {
		r.grants.Reprieve(begin.Node, time.Now().Add(lease.Duration+lease.Grace))
		r.membersChanged.Fire()
		return answer(outcome)
	}}
	// The leader goes first, so that whether this is a cold start is decided once.
	if begin.Node != r.Network.Self() {
		if err := r.awaitOwnIncarnation(ctx); err != nil {
			return nil, err
		}
	} else if cold, known := r.isColdStart(ctx); !known {
		return later(), nil
	} else if cold {
		r.Logger.Info("cold start: deleting what is not durable")
		j.proposals = append(j.proposals, catalog.Propose(topology.ColdStart{}))
	}
	j.proposals = append(j.proposals, proposal)

	if _, known := r.table.Member(begin.Node); known {
		return r.run(ctx, j)
	}
	return r.admitNewcomer(ctx, begin, j)
}

func (r *Leader) awaitOwnIncarnation(ctx context.Context) error {
	for {
		changed := r.membersChanged.Next()
		if r.Catalog.BegunBy(r.Network.Self()) == r.Network.Origin.Boot {
			return nil
		}
		if !wake.On(ctx, changed) {
			return ctx.Err()
		}
	}
}

// isColdStart says whether every member in reach, voter or not, has restarted since it last had an
// incarnation. That is not known while one with a live incarnation may yet answer.
func (r *Leader) isColdStart(ctx context.Context) (cold, known bool) {
	members, everRan := r.table.Members(), false
	var nodes []ids.Node
	for _, member := range members {
		nodes, everRan = append(nodes, member.ID), everRan || r.Catalog.BegunBy(member.ID) != 0
	}
	if !everRan {
		return false, true
	}
	views := r.Network.ProbeAll(ctx, nodes)
	mayBeRunning := false
	for _, member := range members {
		view, boot := views[member.ID], r.Catalog.BegunBy(member.ID)
		// A member whose peering to us is down may still renew its lease through another.
		if view != nil && view.GetOrigin().GetBoot() == boot || r.grants.HeardFrom(member.ID, boot) {
			return false, true
		}
		mayBeRunning = mayBeRunning || view == nil && member.Live
	}
	voters, answered := r.Catalog.Voters(), 0
	for _, voter := range voters {
		if views[voter.Node] != nil {
			answered++
		}
	}
	return true, answered > len(voters)/2 && (!mayBeRunning || time.Since(r.began) > coldStartWait)
}

// admitNewcomer lets a new node take the place of a stopped member of the same name: that is the
// same node, returning with an empty directory.
func (r *Leader) admitNewcomer(ctx context.Context, begin topology.BeginIncarnation, j *job) (*clusterpb.Reply, error) {
	if !r.reconfiguring.Take(ctx) { // Two newcomers must not both find a name free.
		return nil, ctx.Err()
	}
	defer r.reconfiguring.Release()
	for _, former := range r.table.Members() {
		if former.Name != begin.Name || former.ID == begin.Node {
			continue
		}
		if r.Network.Probe(ctx, former.ID) != nil {
			return expel(fmt.Sprintf("a running node is already named %q: give this node another name with --name and "+
				"an empty data directory, or stop the other node if this one is to replace it", begin.Name)), nil
		}
		if former.Live {
			return later(), nil // If it is gone, its incarnation is about to end.
		}
		// Its name is taken over only if it cannot begin another incarnation and get a lease meanwhile.
		expires, restore := r.grants.Revoke(former.ID)
		defer restore()
		if time.Now().Before(expires) {
			return later(), nil
		}
		r.Logger.Warn("a node has returned with an empty data directory: it replaces its former self", "peer", begin.Name)
		j.proposals = append([]*clusterpb.Proposal{catalog.Propose(topology.RemoveMember{Node: former.ID})}, j.proposals...)
	}
	return r.run(r.ctx, j)
}
