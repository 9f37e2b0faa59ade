package leader

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/placement"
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

// keepVoters works towards the right number of voters, spread over the zones, one step at a time.
func (l *Leader) keepVoters() {
	lastLive := map[ids.Node]time.Time{}
	for {
		changed := l.membersChanged.Next()
		pause := idleCheck
		if l.adjustServers(l.absentVoter(lastLive)) {
			pause = busyCheck
		}
		if !wake.Sleep(l.ctx, wake.UntilTick(pause), changed) {
			return
		}
	}
}

// absentVoter returns a voter that has been gone for long, or nil.
func (l *Leader) absentVoter(lastLive map[ids.Node]time.Time) (absent *catalog.Server) {
	for _, voter := range l.Catalog.Voters() {
		if member, _ := l.table.Member(voter.Node); member.Live || lastLive[voter.Node].IsZero() {
			lastLive[voter.Node] = time.Now()
		} else if time.Since(lastLive[voter.Node]) > replaceAfter && !l.Network.Reachable(voter.Node) {
			absent = &voter
		}
	}
	return absent
}

// adjustServers takes the next step and says whether there was one. A step that fails is found again.
func (l *Leader) adjustServers(absent *catalog.Server) bool {
	if !l.reconfiguring.Take(l.ctx) {
		return false
	}
	defer l.reconfiguring.Release()
	servers := l.Catalog.Members()
	for _, server := range servers {
		if l.isDefunct(server) {
			_ = l.Catalog.RemoveServer(server.Server)
			return true
		}
	}
	for _, server := range servers {
		if !server.Voter {
			l.promote(server.Server, absent)
			return true
		}
	}
	members := l.members()
	if voters := votersAmong(members, servers); len(voters) > l.catalogSize() {
		return l.dismiss(placement.SurplusVoter(voters).ID)
	}
	if next := l.nextVoter(members, servers, absent); next != nil {
		_ = l.Catalog.AddLearner(*next)
		return true
	}
	if self, known := l.table.Member(l.Network.Self()); known && !l.shouldLead(self) {
		l.handOver(false)
	}
	return false
}

func (l *Leader) catalogSize() int { return topology.CatalogSize(l.table.Members(), l.table.Format()) }

func votersAmong(members []*placement.Member, servers []catalog.RaftMember) []*placement.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m *placement.Member) bool {
		return !slices.ContainsFunc(servers, func(server catalog.RaftMember) bool { return server.Node == m.ID && server.Voter })
	})
}

// nextVoter returns who should fill a vacancy, or take a seat in a crowded zone, or nil.
func (l *Leader) nextVoter(members []*placement.Member, servers []catalog.RaftMember, absent *catalog.Server) *catalog.Server {
	voters := votersAmong(members, servers)
	staying := slices.DeleteFunc(slices.Clone(voters), func(m *placement.Member) bool { return absent != nil && m.ID == absent.Node })
	candidates := slices.DeleteFunc(slices.Clone(members), func(m *placement.Member) bool {
		_, known := l.grants.Generation(m.ID)
		return !known || slices.Contains(voters, m)
	})
	next := placement.NextVoter(candidates, staying)
	if next == nil || len(staying) >= l.catalogSize() && !placement.Spreads(voters, next) {
		return nil
	}
	generation, _ := l.grants.Generation(next.ID)
	return &catalog.Server{Node: next.ID, Generation: generation}
}

// dismiss takes the vote of one voter too many, and says whether it could.
func (l *Leader) dismiss(node ids.Node) bool {
	if l.checkRemoval(node) != nil {
		return false
	}
	if node == l.Network.Self() {
		l.handOver(true)
		return false
	}
	voters := l.Catalog.Voters()
	i := slices.IndexFunc(voters, func(voter catalog.Server) bool { return voter.Node == node })
	return i >= 0 && l.Catalog.RemoveServer(voters[i]) == nil
}

// isDefunct finds servers that will never vote again, and learners that have gone away.
func (l *Leader) isDefunct(server catalog.RaftMember) bool {
	member, isMember := l.table.Member(server.Node)
	generation, known := l.grants.Generation(server.Node)
	return !isMember || known && generation != server.Generation || !server.Voter && !member.Live
}

// promote gives a learner its vote once it has caught up, so that commits never wait for its copy.
// An absent voter goes first: four voters with one gone would bear the loss of no other.
func (l *Leader) promote(learner catalog.Server, absent *catalog.Server) {
	full, members := len(l.Catalog.Voters()) >= l.catalogSize(), l.members()
	spreads := slices.ContainsFunc(members, func(m *placement.Member) bool {
		return m.ID == learner.Node && placement.Spreads(votersAmong(members, l.Catalog.Members()), m)
	})
	if full && absent == nil && !spreads {
		_ = l.Catalog.RemoveServer(learner) // The voter that it was to replace is back.
		return
	}
	_, last := l.Catalog.Last()
	view := l.Network.Probe(l.ctx, learner.Node)
	if view.GetLastTerm() != l.term || view.GetLastIndex()+caughtUpEntries < last {
		return
	}
	if full && absent != nil && l.Catalog.RemoveServer(*absent) != nil {
		return
	}
	if l.Catalog.Promote(learner) == nil {
		member, _ := l.table.Member(learner.Node)
		l.Logger.Info("a node has become a voter of the catalog", "peer", member.Name)
	}
}

// HandOver passes leadership to another voter that is running, if there is one.
func (l *Leader) HandOver() { l.handOver(true) }

// handOver prefers a member that may lead, and takes another only if it must.
func (l *Leader) handOver(must bool) {
	var successor catalog.Server
	for _, voter := range l.Catalog.Voters() {
		if voter.Node == l.Network.Self() || !l.isWorking(voter) {
			continue
		}
		member, _ := l.table.Member(voter.Node)
		if member.Live && (l.shouldLead(member) || must && successor.Node == 0) {
			successor = voter
		}
	}
	if successor.Node != 0 {
		_ = l.Catalog.HandOver(successor) // If it fails we go on leading.
	}
}

func (l *Leader) shouldLead(member topology.Member) bool {
	return !member.Draining && !member.Leaving && !l.Network.Disk(member.ID).Yields
}

func (l *Leader) isWorking(voter catalog.Server) bool {
	return l.Network.Reachable(voter.Node) && !l.isDefunct(catalog.RaftMember{Server: voter, Voter: true})
}

// remove runs a job that removes a member, once the member holds neither a lease nor a vote.
func (l *Leader) remove(ctx context.Context, node ids.Node, j *job) (*clusterpb.Reply, error) {
	if err := l.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	if node == l.Network.Self() {
		l.handOver(true)
		return later(), nil
	}
	expires, restore := l.grants.Revoke(node)
	defer restore()
	if !wake.Sleep(ctx, time.Until(expires), nil) {
		return nil, ctx.Err()
	}
	if !l.reconfiguring.Take(ctx) {
		return nil, ctx.Err()
	}
	defer l.reconfiguring.Release()
	if err := l.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	for _, server := range l.Catalog.Members() {
		if server.Node == node {
			if err := l.Catalog.RemoveServer(server.Server); err != nil {
				return nil, err
			}
		}
	}
	return l.run(l.ctx, j) // The caller may leave, but the node gets no lease until this is done.
}

// checkRemoval refuses to leave the catalog without a running majority.
func (l *Leader) checkRemoval(node ids.Node) error {
	remaining, working := 0, 0
	for _, voter := range l.Catalog.Voters() {
		if voter.Node != node {
			remaining++
			if l.isWorking(voter) {
				working++
			}
		}
	}
	if working > remaining/2 {
		return nil
	}
	member, _ := l.table.Member(node)
	return errs.New(errs.Invalid, "without node '%s' the catalog would have no running majority: "+
		"first add a node, or start or remove the one that is down", member.Name)
}
