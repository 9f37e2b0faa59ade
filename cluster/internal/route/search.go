package route

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// A search is repeated after firstSearchPause, then ever less often down to lastSearchPause.
	firstSearchPause = 2 * time.Millisecond
	lastSearchPause  = 100 * time.Millisecond
	// An election gets firstCampaignTime before the next is called, and each later one twice as long,
	// so that a slow disk still gets to finish one.
	firstCampaignTime = 200 * time.Millisecond
	lastCampaignTime  = 2 * time.Second
	// startGrace is how long a starting node waits for every voter before it campaigns. If two were
	// restored from older copies, only the third has the latest log.
	startGrace = time.Second
)

// View is this node's answer to a probe.
func (r *Router) View() *clusterpb.View {
	view := &clusterpb.View{Origin: r.network.Origin}
	view.LastTerm, view.LastIndex = r.catalog.Last()
	if term := r.catalog.Term(); r.catalog.Leading() {
		view.Leader, view.Term = r.network.Origin.Node, term
	} else if route := r.Direct(); route != nil {
		view.Leader, view.Term = uint64(route.Leader), route.Term
	}
	return view
}

// Run looks for a leader whenever there is no route, until ctx ends.
func (r *Router) Run(ctx context.Context) {
	for graceEnds := time.Now().Add(startGrace); ; graceEnds = time.Now() {
		changed := r.changed.Next()
		if r.Current() == nil {
			r.search(ctx, graceEnds)
		}
		if !wake.On(ctx, changed) {
			return
		}
	}
}

func (r *Router) search(ctx context.Context, graceEnds time.Time) {
	pause, campaignTime := firstSearchPause, firstCampaignTime
	var nextCampaign time.Time
	for r.Current() == nil {
		changed := r.changed.Next()
		views := r.network.ProbeAll(ctx, r.network.Peers())
		views[r.network.Self()] = r.View()
		forgetDeposed(views)
		leader, via, term := bestRoute(views)
		voters := r.catalog.Voters()
		candidate, vacant := bestCandidate(views, voters)
		absent := slices.ContainsFunc(voters, func(voter catalog.Server) bool { return views[voter.Node] == nil })
		switch {
		case r.Current() != nil:
		case leader != 0 && (leader == via || !vacant):
			r.Adopt(leader, via, term)
		case absent && time.Now().Before(graceEnds):
		case vacant && candidate == r.catalog.Self() && time.Now().After(nextCampaign):
			_ = r.catalog.Campaign() // Raft's own timer is the fallback.
			nextCampaign, campaignTime = time.Now().Add(campaignTime), min(2*campaignTime, lastCampaignTime)
		}
		if !wake.Sleep(ctx, pause, changed) {
			return
		}
		pause = min(pause*3/2, lastSearchPause)
	}
}

// forgetDeposed discards hearsay about a leader that has itself said that it does not lead.
func forgetDeposed(views map[ids.Node]*clusterpb.View) {
	for _, view := range views {
		if own := views[ids.Node(view.Leader)]; own != nil && own.Leader != view.Leader {
			view.Leader = 0
		}
	}
}

// bestRoute picks the leader of the latest term, directly if it answered.
func bestRoute(views map[ids.Node]*clusterpb.View) (leader, via ids.Node, term uint64) {
	for node, view := range views {
		if view.Leader != 0 && (view.Term > term || view.Term == term && ids.Node(view.Leader) == node) {
			leader, via, term = ids.Node(view.Leader), node, view.Term
		}
	}
	return leader, via, term
}

// bestCandidate says whether a majority of the voters has no leader, and which of them has the best log.
func bestCandidate(views map[ids.Node]*clusterpb.View, voters []catalog.Server) (best catalog.Server, vacant bool) {
	leaderless := slices.DeleteFunc(slices.Clone(voters), func(voter catalog.Server) bool {
		view := views[voter.Node]
		return view == nil || view.GetOrigin().GetGeneration() != voter.Generation || view.Leader != 0
	})
	if len(leaderless) <= len(voters)/2 {
		return catalog.Server{}, false
	}
	return slices.MaxFunc(leaderless, func(a, b catalog.Server) int {
		x, y := views[a.Node], views[b.Node]
		return cmp.Or(cmp.Compare(x.LastTerm, y.LastTerm), cmp.Compare(x.LastIndex, y.LastIndex), cmp.Compare(b.Node, a.Node))
	}), true
}
