package leader

import (
	"context"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// renew grants a lease after a commit, which proves that nobody else led when the node asked.
func (l *Leader) renew(ctx context.Context, origin *clusterpb.Origin, request *clusterpb.Renew) (*clusterpb.Reply, error) {
	sender := ids.Sender{Node: ids.Node(origin.GetNode()), Incarnation: ids.Incarnation(request.GetIncarnation())}
	return l.run(ctx, &job{patient: !request.GetUrgent(), committed: func(*clusterpb.Outcome) *clusterpb.Reply {
		now := time.Now()
		if l.table.Ended(sender) {
			return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_ENDED}
		}
		if !l.grants.Grant(origin, l.current(), now) {
			return later()
		}
		reply := done(nil)
		reply.Version, reply.Settled = uint64(l.current()), uint64(l.grants.Settled(l.current(), now))
		// In step with the mesh's pings, so that idle nodes wake once for both.
		reply.RenewInMicros = uint64(now.Truncate(lease.RenewEvery).Add(lease.RenewEvery).Sub(now).Microseconds())
		reply.Format = uint32(l.table.Format())
		for _, voter := range l.Catalog.Voters() {
			reply.Voters = append(reply.Voters, uint64(voter.Node))
		}
		return reply
	}})
}

// resign ends the incarnation of a node that is stopping, so that nothing waits for its lease.
func (l *Leader) resign(ctx context.Context, origin *clusterpb.Origin, incarnation ids.Incarnation) (*clusterpb.Reply, error) {
	l.grants.Release(origin)
	return l.decide(ctx, topology.EndIncarnation{Sender: ids.Sender{Node: ids.Node(origin.GetNode()), Incarnation: incarnation}})
}

// endOverdue returns jobs that end the incarnations of nodes that have stopped renewing.
func (l *Leader) endOverdue(now time.Time) (jobs []*job) {
	for _, member := range l.table.Members() {
		if !member.Live || member.ID == l.Network.Self() || !l.grants.Overdue(member.ID, now) {
			continue
		}
		end := topology.EndIncarnation{Sender: ids.Sender{Node: member.ID, Incarnation: member.Incarnation}}
		jobs = append(jobs, &job{
			proposals: []*clusterpb.Proposal{catalog.Propose(end)},
			reply:     make(chan *clusterpb.Reply, 1),
			committed: func(outcome *clusterpb.Outcome) *clusterpb.Reply {
				if outcome.Changed {
					l.Logger.Warn("a node's lease ran out: its consumers are dropped and its deliveries requeued", "peer", member.Name)
				}
				return nil
			},
		})
	}
	return jobs
}
