package raftq

import (
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// maxAppendBytes is where an append is cut short, so that a follower catching up shares its peering.
	maxAppendBytes = 4 << 20
	// firstEntryWait bounds the wait for a new leader's first entry, which a full disk may hold up.
	firstEntryWait = 5 * time.Millisecond
)

var errNotReplicating = errors.New("this replica no longer replicates to that one")

// transport carries a group's requests to its peers.
//
// Raft retries a failed request only when it has something new, and ever more slowly. So a request
// here never fails while it is still wanted: it waits for the peer and tries again.
type transport struct{ *group }

func (t transport) Consumer() <-chan raft.RPC { return t.rpcs }

func (t transport) LocalAddr() raft.ServerAddress { return voter(t.self()).Address }

func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline is refused because Raft's pipeline relies on its commit timer.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// TimeoutNow belongs to Raft's own transfer of leadership, which handover.go replaces.
func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// persist repeats an attempt while the peer is reachable, until it succeeds or is no longer wanted.
func (t transport) persist(term uint64, id raft.ServerID, attempt func(*leader, topology.Replica) error) error {
	lead, to := t.leader.Load(), replicaOf(id)
	if lead == nil || lead.term != term {
		return errNotReplicating
	}
	var pause backoff
	for {
		if t.host.reaches(to) {
			if attempt(lead, to) == nil {
				return nil
			}
			pause.wait(lead.ctx, nil)
		} else {
			t.host.changed.AwaitFor(lead.ctx, longestBackoff, func() bool { return t.host.reaches(to) })
		}
		if lead.ctx.Err() != nil || !includes(t.latest(), id) {
			return errNotReplicating
		}
	}
}

func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	return t.persist(req.Term, id, func(lead *leader, to topology.Replica) error {
		if t.extend(lead, req); len(req.Entries) == 0 && req.PrevLogEntry <= lead.match(to) {
			*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true} // An earlier append was extended.
			return nil
		}
		written := t.store.Written()
		request, blobs, err := t.encodeAppend(req)
		if errors.Is(err, wal.ErrNotFound) {
			// A snapshot has replaced the entries since Raft chose them. A refusal makes it choose again.
			*resp = raft.AppendEntriesResponse{Term: req.Term, LastLog: req.PrevLogEntry, NoRetryBackoff: true}
			return nil
		} else if err != nil {
			t.failedToRead(err)
			return err
		}
		reply, err := t.host.peers.request(lead.ctx, t.id, to, &queuepb.Envelope{Body: &queuepb.Envelope_Append{Append: request}}, blobs...)
		if err != nil {
			return err
		}
		// Raft has counted this replica's own copy already, so the answer must not count before that is true.
		if err := t.store.Sync(written); err != nil {
			lead.end() // The log has failed for good, and Raft would notice only at its next write.
			return err
		}
		*resp = raft.AppendEntriesResponse{Term: reply.Term, LastLog: reply.LastIndex, Success: reply.Ok, NoRetryBackoff: true}
		if reply.Ok && len(req.Entries) > 0 {
			lead.matched(to, req.PrevLogEntry+uint64(len(req.Entries)))
		}
		return nil
	})
}

// extend adds the entries that were stored since Raft made the request, which spares them a round trip.
// A term begins with an empty entry of Raft's, and the leader's own first one follows at once, so it waits for that.
func (t transport) extend(lead *leader, req *raft.AppendEntriesRequest) {
	next := req.PrevLogEntry + uint64(len(req.Entries)) + 1
	if n := len(req.Entries); n > 0 && req.Entries[n-1].Type == raft.LogNoop && req.Entries[n-1].Term == req.Term {
		t.progress.AwaitFor(lead.ctx, firstEntryWait, func() bool { return t.store.Stored() >= next })
	}
	for ; next <= t.store.Stored() && len(req.Entries) < maxAppendEntries; next++ {
		term, kind, _, ok := t.log().Describe(next)
		if !ok || term != req.Term {
			return
		}
		req.Entries = append(req.Entries, &raft.Log{Index: next, Term: term, Type: raft.LogType(kind)})
	}
}

// encodeAppend reads the entries' data. It may shorten the request, and Raft sends the rest next.
func (t transport) encodeAppend(req *raft.AppendEntriesRequest) (*queuepb.Append, [][]byte, error) {
	request := &queuepb.Append{
		Term: req.Term, LeaderEpoch: uint64(t.epoch), CommitIndex: req.LeaderCommitIndex,
		PreviousIndex: req.PrevLogEntry, PreviousTerm: req.PrevLogTerm,
	}
	blobs := make([][]byte, 0, len(req.Entries))
	size := 0
	for i, described := range req.Entries {
		if size >= maxAppendBytes {
			req.Entries = req.Entries[:i]
			break
		}
		entry, err := t.log().ReadEntry(described.Index)
		if err != nil {
			return nil, nil, err
		}
		if entry.Term != described.Term { // A new leader has overwritten it.
			return nil, nil, wal.ErrNotFound
		}
		request.EntryTerms = append(request.EntryTerms, entry.Term)
		request.EntryKinds = append(request.EntryKinds, entry.Kind)
		blobs = append(blobs, entry.Data)
		size += len(entry.Data)
	}
	return request, blobs, nil
}

// InstallSnapshot sends the latest snapshot. If that is later than the one Raft named, the appends
// that follow are refused and it is offered again, which then costs nothing.
func (t transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, _ io.Reader) error {
	return t.persist(req.Term, id, func(lead *leader, to topology.Replica) error {
		written := t.store.Written()
		reply, err := lead.offerSnapshot(to)
		if err != nil {
			return err
		}
		*resp = raft.InstallSnapshotResponse{Term: reply.Term, Success: reply.Ok}
		if reply.Ok {
			lead.matched(to, req.LastLogIndex)
		}
		return t.store.Sync(written)
	})
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	if req.Term == t.resumed { // That election was won before the group slept.
		*resp = raft.RequestVoteResponse{Term: req.Term, Granted: true}
		return nil
	}
	reply, err := t.host.peers.request(t.ctx, t.id, replicaOf(id), &queuepb.Envelope{Body: &queuepb.Envelope_Vote{Vote: &queuepb.Vote{
		Term: req.Term, CandidateEpoch: uint64(t.epoch), LastIndex: req.LastLogIndex, LastTerm: req.LastLogTerm,
	}}})
	if !reply.GetOk() {
		t.refused(req.Term)
	}
	if err != nil {
		return err
	}
	*resp = raft.RequestVoteResponse{Term: reply.Term, Granted: reply.Ok}
	return nil
}
