package raftq

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var (
	errStopped         = errors.New("the group has stopped")
	errMalformedAppend = errors.New("an append's terms, kinds and entries differ in number")
)

// Nobody waits for a follower to apply, except the readers of a stream. So in a busy queue it is told of commits only every so many entries.
const (
	applyEvery  = 8
	applyWithin = 50 * time.Millisecond
)

// header is what Raft expects at the head of a request from this replica. It leaves out the id, so
// that Raft grants votes by the logs alone, even when its own configuration is behind.
func header(from topology.Replica) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, Addr: []byte(serverID(from))}
}

// inject hands Raft a request and returns its response once all that it wrote is on disk.
func inject[Response any](g *group, request raft.WithRPCHeader) (*Response, error) {
	answered := make(chan raft.RPCResponse, 1)
	select {
	case g.rpcs <- raft.RPC{Command: request, RespChan: answered}:
	case <-g.ctx.Done():
		return nil, errStopped
	}
	answer := <-answered // Raft answers whatever it takes, even while it shuts down.
	if answer.Error != nil {
		return nil, answer.Error
	}
	return answer.Response.(*Response), g.store.Sync(g.store.Written())
}

// whileAwake runs a request on the group, again if that went to sleep at the same moment.
func (r *replica) whileAwake(run func(*group) (*queuepb.Reply, error)) (*queuepb.Reply, error) {
	for {
		g, err := r.wake()
		if err != nil {
			return nil, err
		}
		g.heard.mark()
		if reply, err := run(g); !errors.Is(err, errStopped) {
			return reply, err
		}
	}
}

func (r *replica) serveAppend(from ids.Node, a *queuepb.Append, blobs [][]byte) (*queuepb.Reply, error) {
	if len(a.EntryTerms) != len(blobs) || len(a.EntryKinds) != len(blobs) {
		return nil, errMalformedAppend
	}
	if !r.filled() {
		return &queuepb.Reply{}, nil // An empty log makes the leader offer a snapshot.
	}
	return r.whileAwake(func(g *group) (*queuepb.Reply, error) { return g.append(from, a, blobs) })
}

func (g *group) append(from ids.Node, a *queuepb.Append, blobs [][]byte) (*queuepb.Reply, error) {
	request := &raft.AppendEntriesRequest{
		RPCHeader: header(topology.Replica{Node: from, Epoch: ids.Version(a.LeaderEpoch)}),
		Term:      a.Term, PrevLogEntry: a.PreviousIndex, PrevLogTerm: a.PreviousTerm,
		// Beyond this append, our log may hold entries of another history.
		LeaderCommitIndex: min(a.CommitIndex, a.PreviousIndex+uint64(len(blobs))),
	}
	if len(blobs) > 0 && g.stream == nil && request.LeaderCommitIndex < g.applied.Load()+applyEvery && g.appliedAt.age() < applyWithin {
		request.LeaderCommitIndex = 0
	} else {
		g.appliedAt.mark()
	}
	// What the snapshot covers is committed, and so the same as the leader's.
	snapshot, snapshotTerm, _ := g.log().SnapshotInfo()
	if a.PreviousIndex < snapshot {
		request.PrevLogEntry, request.PrevLogTerm = snapshot, snapshotTerm
	}
	for i, data := range blobs {
		if index := a.PreviousIndex + 1 + uint64(i); index > snapshot {
			request.Entries = append(request.Entries, &raft.Log{Index: index, Term: a.EntryTerms[i], Type: raft.LogType(a.EntryKinds[i]), Data: data})
		}
	}
	response, err := inject[raft.AppendEntriesResponse](g, request)
	if err != nil {
		return nil, err
	}
	if response.Term <= a.Term {
		g.leaderID.Store(uint64(from))
		g.followed.Store(a.Term)
		g.lacks.Store(a.CommitIndex - min(a.CommitIndex, response.LastLog+uint64(len(blobs))))
		// A log that ends in the leader's term, and has what that knows for committed, lacks nothing confirmed.
		if last, term := g.last(); response.Success && term == a.Term && last >= a.CommitIndex {
			g.catchUpTo.Store(0)
		}
		g.changed.Fire()
	}
	return &queuepb.Reply{Ok: response.Success, Term: response.Term, LastIndex: response.LastLog}, nil
}

func (r *replica) serveVote(from ids.Node, v *queuepb.Vote) (*queuepb.Reply, error) {
	return r.whileAwake(func(g *group) (*queuepb.Reply, error) {
		response, err := inject[raft.RequestVoteResponse](g, &raft.RequestVoteRequest{
			RPCHeader: header(topology.Replica{Node: from, Epoch: ids.Version(v.CandidateEpoch)}),
			Term:      v.Term, LastLogIndex: v.LastIndex, LastLogTerm: v.LastTerm,
			LeadershipTransfer: true, // Whoever called the election has found the old leader wanting.
		})
		if err != nil {
			return nil, err
		}
		return &queuepb.Reply{Ok: response.Granted, Term: response.Term}, nil
	})
}
