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
	// replaceAfter is how long a voter may be without an incarnation before a spare member takes its seat.
	replaceAfter = 5 * time.Second
)

// keepVoters works towards three voters, one step at a time.
func (r *Reign) keepVoters() {
	lastLive := map[ids.Node]time.Time{}
	for {
		changed := r.membersChanged.Next()
		pause := idleCheck
		if r.adjustSeats(r.absentVoter(lastLive)) {
			pause = busyCheck
		}
		if !wake.Sleep(r.ctx, pause, changed) {
			return
		}
	}
}

// absentVoter returns a voter that has been gone for long, or nil.
func (r *Reign) absentVoter(lastLive map[ids.Node]time.Time) (absent *catalog.Server) {
	for _, voter := range r.Catalog.Voters() {
		if member, _ := r.table.Member(voter.Node); member.Live || lastLive[voter.Node].IsZero() {
			lastLive[voter.Node] = time.Now()
		} else if time.Since(lastLive[voter.Node]) > replaceAfter && !r.Link.Reachable(voter.Node) {
			absent = &voter
		}
	}
	return absent
}

// adjustSeats takes the next step and says whether there was one. A step that fails is found again.
func (r *Reign) adjustSeats(absent *catalog.Server) bool {
	r.seating.Lock()
	defer r.seating.Unlock()
	seats := r.Catalog.Seats()
	for _, seat := range seats {
		if r.isDefunct(seat) {
			_ = r.Catalog.Unseat(seat.Server)
			return true
		}
	}
	for _, seat := range seats {
		if !seat.Voter {
			r.promote(seat.Server, absent)
			return true
		}
	}
	vacancy := len(seats) < catalog.MaxVoters || absent != nil
	for _, member := range r.members() {
		generation, known := r.ledger.Generation(member.ID)
		seated := slices.ContainsFunc(seats, func(seat catalog.Seat) bool { return seat.Node == member.ID })
		if vacancy && known && member.Up && !member.Leaving && !seated {
			_ = r.Catalog.AddLearner(catalog.Server{Node: member.ID, Generation: generation})
			return true
		}
	}
	if self, known := r.table.Member(r.Link.Self()); known && !r.shouldLead(self) {
		r.handOver(false)
	}
	return false
}

// isDefunct finds servers that will never vote again, and learners that have gone away.
func (r *Reign) isDefunct(seat catalog.Seat) bool {
	member, isMember := r.table.Member(seat.Node)
	generation, known := r.ledger.Generation(seat.Node)
	return !isMember || known && generation != seat.Generation || !seat.Voter && !member.Live
}

// promote gives a learner its vote once it has caught up, so that commits never wait for its copy.
// An absent voter goes first: four voters with one gone would bear the loss of no other.
func (r *Reign) promote(learner catalog.Server, absent *catalog.Server) {
	full := len(r.Catalog.Voters()) >= catalog.MaxVoters
	if full && absent == nil {
		_ = r.Catalog.Unseat(learner) // The voter that it was to replace is back.
		return
	}
	_, last := r.Catalog.Last()
	view := r.Link.Probe(r.ctx, learner.Node)
	if view.GetLastTerm() != r.term || view.GetLastIndex()+caughtUpEntries < last {
		return
	}
	if full && r.Catalog.Unseat(*absent) != nil {
		return
	}
	if r.Catalog.Promote(learner) == nil {
		member, _ := r.table.Member(learner.Node)
		r.Logger.Info("a node has become a voter of the catalog", "peer", member.Name)
	}
}

// HandOver passes leadership to another voter that is running, if there is one.
func (r *Reign) HandOver() { r.handOver(true) }

// handOver prefers a member that may lead, and takes another only if it must.
func (r *Reign) handOver(must bool) {
	var successor catalog.Server
	for _, voter := range r.Catalog.Voters() {
		if voter.Node == r.Link.Self() || !r.isWorking(voter) {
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

func (r *Reign) shouldLead(member topology.Member) bool {
	return !member.Draining && !member.Leaving && !r.Link.Disk(member.ID).Yields
}

func (r *Reign) isWorking(voter catalog.Server) bool {
	return r.Link.Reachable(voter.Node) && !r.isDefunct(catalog.Seat{Server: voter, Voter: true})
}

// remove runs a job that removes a member, once the member holds neither a lease nor a vote.
func (r *Reign) remove(ctx context.Context, node ids.Node, j *job) (*clusterpb.Reply, error) {
	if err := r.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	if node == r.Link.Self() {
		r.handOver(true)
		return later(), nil
	}
	expires, restore := r.ledger.Revoke(node)
	defer restore()
	if !wake.Sleep(ctx, time.Until(expires), nil) {
		return nil, ctx.Err()
	}
	r.seating.Lock()
	defer r.seating.Unlock()
	if err := r.checkRemoval(node); err != nil {
		return refuse(err), nil
	}
	for _, seat := range r.Catalog.Seats() {
		if seat.Node == node {
			if err := r.Catalog.Unseat(seat.Server); err != nil {
				return nil, err
			}
		}
	}
	return r.run(r.ctx, j) // The caller may leave, but the node gets no lease until this is done.
}

// checkRemoval refuses to leave the catalog without a running majority.
func (r *Reign) checkRemoval(node ids.Node) error {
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
