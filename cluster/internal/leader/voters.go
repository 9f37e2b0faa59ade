package leader

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// The configuration is looked at every idleCheck, and every busyCheck while it is changing.
	idleCheck = 500 * time.Millisecond
	busyCheck = 20 * time.Millisecond
	// caughtUpEntries is how far a learner may trail a busy log and still be promoted.
	caughtUpEntries = 16
	// replaceAfter is how long a voter may be without an incarnation before a spare member takes its place.
	replaceAfter = 5 * time.Second
)

// keepVoters works towards three voters, one step at a time.
func (r *Leader) keepVoters() {
	lastLive := map[ids.Node]time.Time{}
	for {
		changed := r.membersChanged.Next()
		pause := idleCheck
		if r.adjustServers(r.absentVoter(lastLive)) {
			pause = busyCheck
		}
		if !wake.Sleep(r.ctx, pause, changed) {
			return
		}
	}
}

// absentVoter returns a voter that has been gone for long, or nil.
func (r *Leader) absentVoter(lastLive map[ids.Node]time.Time) (absent *catalog.Server) {
	for _, voter := range r.Catalog.Voters() {
		if member, _ := r.table.Member(voter.Node); member.Live || lastLive[voter.Node].IsZero() {
			lastLive[voter.Node] = time.Now()
		} else if time.Since(lastLive[voter.Node]) > replaceAfter && !r.Network.Reachable(voter.Node) {
			absent = &voter
		}
	}
	return absent
}

// adjustServers takes the next step and says whether there was one. A step that fails is found again.
func (r *Leader) adjustServers(absent *catalog.Server) bool {
	if !r.reconfiguring.Take(r.ctx) {
		return false
	}
	defer r.reconfiguring.Release()
	servers := r.Catalog.Members()
	for _, server := range servers {
		if r.isDefunct(server) {
			_ = r.Catalog.RemoveServer(server.Server)
			return true
		}
	}
	for _, server := range servers {
		if !server.Voter {
			r.promote(server.Server, absent)
			return true
		}
	}
	vacancy := len(servers) < catalog.MaxVoters || absent != nil
	for _, member := range r.members() {
		generation, known := r.grants.Generation(member.ID)
		configured := slices.ContainsFunc(servers, func(server catalog.RaftMember) bool { return server.Node == member.ID })
		if vacancy && known && member.Up && !member.Leaving && !configured {
			_ = r.Catalog.AddLearner(catalog.Server{Node: member.ID, Generation: generation})
			return true
		}
	}
	if self, known := r.table.Member(r.Network.Self()); known && !r.shouldLead(self) {
		r.handOver(false)
	}
	return false
}

// isDefunct finds servers that will never vote again, and learners that have gone away.
func (r *Leader) isDefunct(server catalog.RaftMember) bool {
	member, isMember := r.table.Member(server.Node)
	generation, known := r.grants.Generation(server.Node)
	return !isMember || known && generation != server.Generation || !server.Voter && !member.Live
}

// promote gives a learner its vote once it has caught up, so that commits never wait for its copy.
// An absent voter goes first: four voters with one gone would bear the loss of no other.
func (r *Leader) promote(learner catalog.Server, absent *catalog.Server) {
	full := len(r.Catalog.Voters()) >= catalog.MaxVoters
	if full && absent == nil {
		_ = r.Catalog.RemoveServer(learner) // The voter that it was to replace is back.
		return
	}
	_, last := r.Catalog.Last()
	view := r.Network.Probe(r.ctx, learner.Node)
	if view.GetLastTerm() != r.term || view.GetLastIndex()+caughtUpEntries < last {
		return
	}
	if full && r.Catalog.RemoveServer(*absent) != nil {
		return
	}
	if r.Catalog.Promote(learner) == nil {
		member, _ := r.table.Member(learner.Node)
		r.Logger.Info("a node has become a voter of the catalog", "peer", member.Name)
	}
}

// HandOver passes leadership to another voter that is running, if there is one.
func (r *Leader) HandOver() { r.handOver(true) }

// handOver prefers a member that may lead, and takes another only if it must.
func (r *Leader) handOver(must bool) {
	var successor catalog.Server
	for _, voter := range r.Catalog.Voters() {
		if voter.Node == r.Network.Self() || !r.isWorking(voter) {
			continue
		}
		member, _ := r.table.Member(voter.Node)
		if member.Live && (r.shouldLead(member) || must && successor.Node == 0) {
			successor = voter
		}
	}
	if successor.Node != 0 {
		_ = r.Catalog.HandOver(successor) // If it fails we go on leading.
	}
}

func (r *Leader) shouldLead(member topology.Member) bool {
	return !member.Draining && !member.Leaving && !r.Network.Disk(member.ID).Yields
}

func (r *Leader) isWorking(voter catalog.Server) bool {
	return r.Network.Reachable(voter.Node) && !r.isDefunct(catalog.RaftMember{Server: voter, Voter: true})
}

// remove runs a job that removes a member, once the member holds neither a lease nor a vote.
func (r *Leader) remove(ctx context.Context, node ids.Node, j *job) (*clusterpb.Reply, error) {
	if err := r.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	if node == r.Network.Self() {
		r.handOver(true)
		return later(), nil
	}
	expires, restore := r.grants.Revoke(node)
	defer restore()
	if !wake.Sleep(ctx, time.Until(expires), nil) {
		return nil, ctx.Err()
	}
	if !r.reconfiguring.Take(ctx) {
		return nil, ctx.Err()
	}
	defer r.reconfiguring.Release()
	if err := r.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	for _, server := range r.Catalog.Members() {
		if server.Node == node {
			if err := r.Catalog.RemoveServer(server.Server); err != nil {
				return nil, err
			}
		}
	}
	return r.run(r.ctx, j) // The caller may leave, but the node gets no lease until this is done.
}

// checkRemoval refuses to leave the catalog without a running majority.
func (r *Leader) checkRemoval(node ids.Node) error {
	remaining, working := 0, 0
	for _, voter := range r.Catalog.Voters() {
		if voter.Node != node {
			remaining++
			if r.isWorking(voter) {
				working++
			}
		}
	}
	if working > remaining/2 {
		return nil
	}
	member, _ := r.table.Member(node)
	return errs.New(errs.Invalid, "without node '%s' the catalog would have no running majority: "+
		"first add a node, or start or remove the one that is down", member.Name)
}
