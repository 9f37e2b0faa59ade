package raftq

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
)

// campaignTimeout ends a campaign whose voters neither answer nor lose their peerings.
const campaignTimeout = 2 * time.Second

var (
	errLeaving       = errors.New("this node is stopping")
	errForceNewGroup = errors.New("only a person may let a queue go on without confirmed messages")
)

// nobody heads the requests that a replica makes of its own Raft.
var nobody = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// ballot counts the votes that a campaign did not get. Raft counts only the others.
type ballot struct {
	term     uint64
	refusals atomic.Int32
}

func (g *group) refused(term uint64) {
	if b := g.ballot.Load(); b != nil && b.term == term {
		b.refusals.Add(1)
		g.changed.Fire()
	}
}

// serveProbe describes the replica without waking it.
func (r *replica) serveProbe() (*queuepb.Reply, error) {
	if !r.electing.Take(r.ctx) {
		return nil, errNoReplica
	}
	defer r.electing.Release()
	h := r.host
	s := &queuepb.ProbeReply{Filled: r.filled(), Reach: h.reach()}
	s.LastIndex, s.LastTerm = r.last()
	s.Term = max(r.log().Vote().Term, s.LastTerm)
	var configuration raft.Configuration
	if g := r.awake.Load(); g != nil {
		configuration = g.latest()
		s.Leading = g.leads() != nil
		if leader := g.following(); h.mesh.Reachable(leader) {
			s.Follows = uint64(leader)
		}
	} else if s.Filled {
		var err error
		if configuration, err = r.storedConfiguration(); err != nil {
			r.failedToRead(err)
			return nil, err
		}
	} else if _, err := r.log().SnapshotState(); err != nil {
		s.LastIndex, s.LastTerm = 0, 0 // Stale data does not count in an election.
	}
	for _, v := range votersOf(configuration) {
		s.Voters = append(s.Voters, &queuepb.Replica{Node: uint64(v.Node), Epoch: uint64(v.Epoch)})
	}
	return &queuepb.Reply{ProbeReply: s}, nil
}

// reach is how well placed this node is to lead.
func (e *env) reach() uint32 {
	if e.leaving.Load() {
		return 0
	}
	return uint32(len(e.mesh.Peers()))
}

// leads returns the leader, if there is one that reaches a majority.
func (g *group) leads() *leader {
	if r := g.leader.Load(); r != nil && r.ctx.Err() == nil && majority(votersOf(g.latest()), g.canAnswer) {
		return r
	}
	return nil
}

// following returns the leader of the current term, or zero if it has heard from none.
func (g *group) following() ids.Node {
	if g.followed.Load() != g.raft.CurrentTerm() {
		return 0
	}
	return ids.Node(g.leaderID.Load())
}

// serveCampaign is ok if the replica leads afterwards.
func (r *replica) serveCampaign(c *queuepb.Campaign) (*queuepb.Reply, error) {
	if !r.electing.Take(r.ctx) {
		return nil, errNoReplica
	}
	defer r.electing.Release()
	if r.host.leaving.Load() {
		return nil, errLeaving
	}
	if c.ForceNewGroup {
		return nil, errForceNewGroup
	}
	term := c.Term
	if r.dormancy.term.Load() == term {
		r.resume(func() {})
	}
	return r.whileAwake(func(g *group) (*queuepb.Reply, error) {
		if lead := g.leads(); lead != nil && lead.term >= term {
			return &queuepb.Reply{Ok: true}, nil
		}
		if g.raft.CurrentTerm() > term {
			return &queuepb.Reply{}, nil // The caller's view is out of date.
		}
		won, err := g.campaign(term)
		return &queuepb.Reply{Ok: won}, err
	})
}

// campaign holds an election in a term after the given one.
func (g *group) campaign(after uint64) (won bool, err error) {
	// Raft stands only as a follower. An empty append of a later term makes it one, in that term.
	if g.raft.State() != raft.Follower {
		after++
	}
	if g.raft.CurrentTerm() < after {
		if _, err := inject[raft.AppendEntriesResponse](g, &raft.AppendEntriesRequest{RPCHeader: nobody, Term: after}); err != nil {
			return false, err
		}
	}
	// Raft repeats a vote without comparing logs again, so no crash may shorten the log that won it.
	if err := g.store.Sync(g.store.Written()); err != nil {
		return false, err
	}
	b := &ballot{term: g.raft.CurrentTerm() + 1}
	g.ballot.Store(b)
	if _, err := inject[raft.TimeoutNowResponse](g, &raft.TimeoutNowRequest{RPCHeader: nobody}); err != nil {
		return false, err
	}
	voters := len(votersOf(g.latest()))
	g.changed.AwaitFor(g.ctx, campaignTimeout, func() bool {
		return g.leader.Load() != nil || g.raft.State() == raft.Follower || g.followed.Load() >= b.term || 2*int(b.refusals.Load()) >= voters
	})
	return g.leader.Load() != nil, nil
}
