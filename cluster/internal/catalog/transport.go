package catalog

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// pooledStreams is how many idle streams are kept to a peer: one for appends, one for heartbeats.
	pooledStreams = 2
	// streamTimeout bounds one request to a peer that is reachable and does not answer.
	streamTimeout = 10 * time.Second
	// parkedPause is how often a parked append looks again, unless a peering changes first.
	parkedPause = 100 * time.Millisecond
)

// transport adapts Raft's network transport to peers that come and go.
type transport struct {
	*raft.NetworkTransport
	streams      *streams
	peersChanged wake.Signal
	voterIndexes *voterIndexes
	// wanted says whether this node still leads in a term and still replicates to a server.
	wanted   func(term uint64, to raft.ServerID) bool
	appended sync.Map // raft.ServerID to the contact of its latest append
}

// SetHeartbeatHandler declines the fast path, which changes Raft's state beside its main loop.
func (t *transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines: with one entry in flight a pipeline gains nothing, and it cannot be parked.
func (t *transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries waits for a peer that is away. After failures Raft would back off for up to ten seconds,
// and so leave a returning voter useless just when the next one restarts.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress,
	request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	if isHeartbeat(request) && t.appendedLately(id, request.Term) {
		*response = raft.AppendEntriesResponse{Term: request.Term, Success: true}
		return nil
	}
	for {
		changed := t.peersChanged.Next()
		err := t.attempt(target, func() error { return t.NetworkTransport.AppendEntries(id, target, request, response) })
		if err == nil && response.Success && !isHeartbeat(request) {
			t.appended.Store(id, contact{request.Term, time.Now()})
			t.voterIndexes.note(id, min(request.LeaderCommitIndex, request.PrevLogEntry+uint64(len(request.Entries))))
		}
		if err == nil || !t.wanted(request.Term, id) || !wake.Sleep(t.streams.peers, parkedPause, changed) {
			return err
		}
	}
}

func isHeartbeat(r *raft.AppendEntriesRequest) bool {
	return r.PrevLogEntry == 0 && len(r.Entries) == 0
}

// appendedLately spares an idle cluster Raft's heartbeats, since the renewals of leases do their job.
// No lease rests on a heartbeat: each is granted after a commit.
func (t *transport) appendedLately(id raft.ServerID, term uint64) bool {
	last, _ := t.appended.Load(id)
	c, ok := last.(contact)
	return ok && c.term == term && time.Since(c.at) < raftTimeout/4
}

type contact struct {
	term uint64
	at   time.Time
}

// RequestVote leaves out the candidate's id, so that Raft grants votes by the logs alone. A voter that
// missed a promotion would otherwise refuse the only one who can win.
func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress,
	request *raft.RequestVoteRequest, response *raft.RequestVoteResponse,
) error {
	if err := t.voterIndexes.checkVoter(id, t.lastIndex); err != nil {
		return err
	}
	anonymous := *request
	anonymous.ID = nil
	return t.attempt(target, func() error { return t.NetworkTransport.RequestVote(id, target, &anonymous, response) })
}

func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress,
	request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse,
) error {
	return t.attempt(target, func() error { return t.NetworkTransport.RequestPreVote(id, target, request, response) })
}

// lastIndex asks where a server's log ends. Raft tells that in refusing an append of term 0.
func (t *transport) lastIndex(id raft.ServerID) (uint64, error) {
	request, target := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}, raft.ServerAddress(id)
	var response raft.AppendEntriesResponse
	err := t.attempt(target, func() error { return t.NetworkTransport.AppendEntries(id, target, request, &response) })
	return response.LastLog, err
}

// attempt gets past pooled streams that died with an earlier peering.
func (t *transport) attempt(target raft.ServerAddress, call func() error) error {
	node := parseServer(target).Node
	err := peer.ErrUnreachable
	for range pooledStreams + 1 {
		if !t.streams.network.Reachable(node) {
			break
		}
		if err = call(); err == nil {
			break
		}
	}
	return err
}
