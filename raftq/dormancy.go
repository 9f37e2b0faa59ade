package raftq

import (
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// dormancy lets a leader that went to sleep go on in the same term, so that waking costs no election.
//
// To the other replicas that is a leader which paused. It is safe because this process still has all that
// it ever appended. If they have elected another meanwhile, they refuse its first append, which deposes it.
type dormancy struct {
	term     atomic.Uint64 // in which the replica led until it slept; 0 once it has woken
	resuming atomic.Bool   // commands are being held

	mu   sync.Mutex
	held []func()
}

// hold keeps the taking of commands in order until a dormant leader is back. It reports false if there is none.
func (r *replica) hold(take func()) bool {
	d := &r.dormancy
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.dormant() {
		return false
	}
	if d.held = append(d.held, take); !d.resuming.Swap(true) {
		r.host.tasks.GoOften(func() {
			r.host.elections.searches.inTurn(r.ctx, newSearch(forClient), func() { r.resume(d.release) })
		})
	}
	return true
}

func (d *dormancy) dormant() bool { return d.term.Load() != 0 || d.resuming.Load() }

func (d *dormancy) release() {
	for held := d.next(); len(held) > 0; held = d.next() {
		for _, take := range held {
			take()
		}
	}
}

func (d *dormancy) next() (held []func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	held, d.held = d.held, nil
	d.resuming.Store(len(held) > 0)
	return held
}

// resume wakes a dormant leader if it can still lead. first runs in any case, and what it proposes is the first entry.
// It waits for that entry's commit, so that the caller's turn covers the work of the followers too.
func (r *replica) resume(first func()) {
	lead := r.restartAsLeader()
	if first(); lead != nil {
		lead.begin()
		r.progress.AwaitFor(lead.ctx, campaignTimeout, lead.reporter.established.Load)
	}
}

func (r *replica) restartAsLeader() *leader {
	if !r.lifecycle.Take(r.ctx) {
		return nil
	}
	defer r.lifecycle.Release()
	term := r.dormancy.term.Swap(0)
	last, lastTerm := r.last()
	voters := votersOf(r.configurationIn(r.meta.Load()))
	if term == 0 || lastTerm != term || r.log().Vote().Term != term || r.ctx.Err() != nil ||
		r.host.leaving.Load() || !r.host.shouldLead(r.host.self) || !majority(voters, r.canAnswer) {
		return nil
	}
	// An empty append has the followers start while this replica does.
	r.tellFollowers(voters, &queuepb.Envelope{Body: &queuepb.Envelope_Append{Append: &queuepb.Append{
		Term: term, LeaderEpoch: uint64(r.epoch), PreviousIndex: last, PreviousTerm: term, CommitIndex: last,
	}}})
	g, err := startGroup(r, term)
	if err != nil {
		return nil
	}
	return g.leader.Load()
}

// replayElection brings Raft, which was started one term early, back to the lead of g.resumed. The store
// has that vote already and the transport grants the others, so it takes neither disk nor network.
// No peer's request may reach Raft before this, since it would be judged by the earlier term.
func (g *group) replayElection() {
	if _, err := inject[raft.TimeoutNowResponse](g, &raft.TimeoutNowRequest{RPCHeader: nobody}); err == nil {
		g.changed.AwaitFor(g.ctx, campaignTimeout, func() bool { return g.leader.Load() != nil })
	}
}

func (r *replica) tellFollowers(all []topology.Replica, e *queuepb.Envelope) {
	for _, follower := range all {
		if follower != r.self() {
			r.tellFollower(follower, e)
		}
	}
}

func (r *replica) tellFollower(follower topology.Replica, e *queuepb.Envelope) {
	e.Queue, e.ReplicaEpoch = uint64(r.id), uint64(follower.Epoch)
	r.host.peers.send(follower.Node, e)
}
