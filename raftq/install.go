package raftq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

var errLeaderGone = errors.New("the leader did not supply the snapshot's bodies")

// offerSnapshot brings a follower up to the latest snapshot. The leader takes no other meanwhile,
// so that the bodies stay where the follower will ask for them.
func (l *leader) offerSnapshot(to topology.Replica) (*queuepb.Reply, error) {
	g := l.group
	if g.snapshotIsStale() {
		g.takeSnapshot()
		return nil, errStaleSnapshot // The next attempt finds the new one, unless another transfer still holds this.
	}
	ctx, cancel := g.untilStale(l.ctx)
	defer cancel()
	g.holdSnapshot(1)
	release := sync.OnceFunc(func() { g.holdSnapshot(-1) })
	defer release()

	index, term, _ := g.log().SnapshotInfo()
	meta := g.meta.Load()
	state, err := g.log().SnapshotState()
	if err != nil {
		g.failedToRead(err)
		return nil, err
	}
	if g.stream != nil {
		release() // Its chunks are not in the log, which must not grow for as long as a terabyte takes.
	}
	reply, _, err := l.host.peers.requestBulk(ctx, g.id, to, &queuepb.Envelope{Body: &queuepb.Envelope_Install{Install: &queuepb.Install{
		Term: l.term, LeaderEpoch: uint64(g.epoch), LastIndex: index, LastTerm: term,
		Configuration: meta.Configuration, ConfigurationIndex: meta.ConfigurationIndex,
	}}}, state)
	return reply, err
}

// serveInstall replaces the replica's copy. Raft is stopped for that and later starts from the result.
func (r *replica) serveInstall(ctx context.Context, from ids.Node, offer *queuepb.Install, blobs [][]byte) (*queuepb.Reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	if !r.lifecycle.Take(ctx) {
		return nil, ctx.Err()
	}
	defer r.lifecycle.Release()
	if r.ctx.Err() != nil {
		return nil, errNoReplica
	}
	r.stop(false)
	r.woke.Store(true)
	if !r.filled() {
		if err := r.dropStaleData(); err != nil {
			return nil, err
		}
	}
	vote := r.log().Vote()
	if vote.Term > offer.Term {
		return &queuepb.Reply{Term: vote.Term}, nil
	}
	if !r.has(offer.LastIndex, offer.LastTerm) {
		leader := topology.Replica{Node: from, Epoch: ids.Version(offer.LeaderEpoch)}
		if err := r.install(ctx, leader, offer, slices.Concat(blobs...)); err != nil {
			return nil, errors.Join(err, r.log().ForgetSpans())
		}
	}
	vote.Term = offer.Term
	ticket, err := r.log().SetVote(vote)
	if err != nil {
		return nil, err
	}
	r.leaderID.Store(uint64(from))
	return &queuepb.Reply{Ok: true, Term: offer.Term}, r.host.log.Wait(ticket)
}

// has reports whether the log leads up to an entry already.
func (r *replica) has(index, term uint64) bool {
	snapshot, _, _ := r.log().SnapshotInfo()
	held, _, _, ok := r.log().Describe(index)
	return snapshot >= index || ok && held == term
}

// dropStaleData frees what an earlier replica left, now that the group has shown a leader without it.
func (r *replica) dropStaleData() error {
	if _, err := r.log().Drop(); err != nil {
		return err
	}
	r.stored.Store(r.host.log.Group(r.id))
	return r.clearStaleChunks()
}

// install is called with the lifecycle turn and the group stopped.
func (r *replica) install(ctx context.Context, leader topology.Replica, offer *queuepb.Install, state []byte) error {
	m, err := restore(state)
	if err != nil {
		r.halt(err)
		return fmt.Errorf("reading the offered snapshot: %w", err)
	}
	if err := r.log().ForgetSpans(); err != nil { // Those of a transfer that a crash cut short.
		return err
	}
	live := liveSpans(m)
	// What is live now and older than our own snapshot was live then too, so we hold it.
	own, _, _ := r.log().SnapshotInfo()
	first := sort.Search(len(live), func(i int) bool { return live[i].Index > own })
	for spans := range portions(live[first:]) {
		copies, heard := r.host.peers.fetch(ctx, r.id, offer.LastTerm, spans, leader)
		if !slices.Contains(heard, leader) {
			return errLeaderGone
		}
		if _, err := r.log().PutSpansUnless(ctx.Done(), spans, copies); err != nil {
			return err
		}
	}
	if r.stream != nil {
		if err := r.fill(ctx, m, mending{leader: leader}); err != nil {
			return err
		}
	}
	meta := r.metaOf(m, raft.DecodeConfiguration(offer.Configuration), offer.ConfigurationIndex)
	if err := r.replaceCopy(m, state, live, offer.LastIndex, offer.LastTerm, meta); err != nil {
		return err
	}
	r.host.totals.snapshotsInstalled.Add(1)
	return nil
}

// replaceCopy makes a snapshot all that the replica has. The caller has the lifecycle turn, and the group is stopped.
func (r *replica) replaceCopy(m *machine.Machine, state []byte, live []wal.Span, index, term uint64, meta *queuepb.SnapshotMeta) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	written, err := r.log().SaveSnapshot(wal.Snapshot{
		Index: index, Term: term, Meta: marshal(meta), State: state, Live: live, KeepFrom: index + 1, DiscardEntries: true,
	})
	if err != nil {
		return err
	}
	r.written.Store(uint64(written))
	r.adopt(m, index, term, meta)
	r.snapshotBytes = len(state)
	r.meta.Store(meta)
	r.progress.Fire()
	return nil
}
