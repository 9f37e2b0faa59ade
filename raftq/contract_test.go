package raftq

import (
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

// We drive hashicorp/raft against its grain. Each test here pins one thing that we assume of it, with
// nothing of ours in between, so that an update of the library fails here and says what has changed.

// bare is one Raft server, "a", of three. The test plays the others.
type bare struct {
	*raft.Raft
	*raft.InmemStore
	t        *testing.T
	rpcs     chan raft.RPC
	sent     chan exchange
	stopped  chan struct{}
	snapshot *raft.SnapshotMeta

	reads, deletes, restores atomic.Int32
	applied                  chan *raft.Log
	states                   chan raft.RaftState
}

// exchange is a request of the server's, which waits for done.
type exchange struct {
	to       raft.ServerID
	request  raft.WithRPCHeader
	response raft.WithRPCHeader
	done     chan error
}

func servers(names ...raft.ServerID) (c raft.Configuration) {
	for _, name := range names {
		c.Servers = append(c.Servers, raft.Server{ID: name, Address: raft.ServerAddress(name)})
	}
	return c
}

// withRaft starts the server as a group is started: from a snapshot that nobody restores, and an empty log.
func withRaft(t *testing.T, test func(*bare)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bare{
			t: t, InmemStore: raft.NewInmemStore(), rpcs: make(chan raft.RPC), sent: make(chan exchange), stopped: make(chan struct{}),
			applied: make(chan *raft.Log, 100), states: make(chan raft.RaftState, 100),
			snapshot: &raft.SnapshotMeta{
				Version: raft.SnapshotVersionMax, Index: foundingIndex, Term: foundingTerm,
				Configuration: servers("a", "b", "c"), ConfigurationIndex: foundingIndex,
			},
		}
		var err error
		if b.Raft, err = raft.NewRaft(raftConfig("a"), bareMachine{b}, bareLog{b.InmemStore, b}, b.InmemStore, bareSnapshots{b}, bareTransport{b: b}); err != nil {
			t.Fatal(err)
		}
		b.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
			if state, ok := o.Data.(raft.RaftState); ok {
				b.states <- state
			}
			return false
		}))
		defer func() {
			close(b.stopped)
			_ = b.Shutdown().Error()
		}()
		test(b)
	})
}

func (b *bare) assume(holds bool, assumption string) {
	b.t.Helper()
	if !holds {
		b.t.Fatal("it is no longer true that", assumption)
	}
}

func ask[Response any](b *bare, request raft.WithRPCHeader) *Response {
	answered := make(chan raft.RPCResponse, 1)
	b.rpcs <- raft.RPC{Command: request, RespChan: answered}
	answer := <-answered
	synctest.Wait()
	b.assume(answer.Error == nil, "a request needs no id in its header")
	return answer.Response.(*Response)
}

var anonymous = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

func from(name string) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, Addr: []byte(name)}
}

func (b *bare) showTerm(term uint64) *raft.AppendEntriesResponse {
	return ask[raft.AppendEntriesResponse](b, &raft.AppendEntriesRequest{RPCHeader: anonymous, Term: term})
}

func (b *bare) campaign() {
	ask[raft.TimeoutNowResponse](b, &raft.TimeoutNowRequest{RPCHeader: anonymous})
}

// pending takes the requests that the server has made.
func (b *bare) pending() (all []exchange) {
	for {
		synctest.Wait()
		select {
		case e := <-b.sent:
			all = append(all, e)
		default:
			slices.SortFunc(all, func(x, y exchange) int { return int(x.to[0]) - int(y.to[0]) })
			return all
		}
	}
}

// establish has b take the leader's first entry. The append to c stays unanswered.
func (b *bare) establish() {
	for next := b.lead(); len(next) > 0; next = b.pending() {
		b.answer(next[0], raft.AppendEntriesResponse{Success: true})
	}
}

// lead wins an election, and returns the first appends.
func (b *bare) lead() []exchange {
	b.showTerm(foundingTerm)
	b.campaign()
	for _, e := range b.pending() {
		*e.response.(*raft.RequestVoteResponse) = raft.RequestVoteResponse{Term: b.CurrentTerm(), Granted: true}
		e.done <- nil
	}
	return b.pending()
}

func (b *bare) answer(e exchange, response raft.AppendEntriesResponse) {
	response.Term = b.CurrentTerm()
	*e.response.(*raft.AppendEntriesResponse) = response
	e.done <- nil
	synctest.Wait()
}

func (b *bare) take(entries ...*raft.Log) *raft.AppendEntriesResponse {
	return ask[raft.AppendEntriesResponse](b, &raft.AppendEntriesRequest{
		RPCHeader: from("b"), Term: entries[0].Term, PrevLogEntry: foundingIndex, PrevLogTerm: foundingTerm, Entries: entries,
	})
}

func (b *bare) votes(candidate string, term, lastIndex, lastTerm uint64) bool {
	return ask[raft.RequestVoteResponse](b, &raft.RequestVoteRequest{
		RPCHeader: from(candidate), Term: term, LastLogIndex: lastIndex, LastLogTerm: lastTerm, LeadershipTransfer: true,
	}).Granted
}

func TestRaftDoesNothingByItself(t *testing.T) {
	withRaft(t, func(b *bare) {
		time.Sleep(30 * 24 * time.Hour)
		b.assume(b.State() == raft.Follower && b.pending() == nil, "a follower never stands by itself")
		b.assume(b.restores.Load() == 0 && b.AppliedIndex() == foundingIndex, "a start takes the snapshot's index without restoring it")

		b.establish()
		reads := b.reads.Load()
		time.Sleep(24 * time.Hour)
		b.assume(b.State() == raft.Leader && b.pending() == nil, "an idle leader sends nothing, and needs no answers to stay")
		b.assume(b.reads.Load() == reads, "a log whose first index is 0 is not read for metrics")
	})
}

func TestRaftStandsAndStepsDownWhenTold(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.showTerm(7)
		leader, _ := b.LeaderWithID()
		b.assume(b.CurrentTerm() == 7 && leader == "", "an empty append from nobody sets the term")
		b.campaign()
		first := b.pending()
		b.assume(len(first) == 2 && first[0].request.(*raft.RequestVoteRequest).Term == 8, "TimeoutNow begins an election in the next term, with no pre-vote")
		voted, _ := b.GetUint64([]byte("LastVoteTerm"))
		name, _ := b.Get([]byte("LastVoteCand"))
		term, _ := b.GetUint64([]byte("CurrentTerm"))
		b.assume(term == 8 && voted == 8 && string(name) == "a", "term and vote are stored under the keys that raftstore knows")

		b.showTerm(9)
		b.assume(b.State() == raft.Follower, "a later term makes a candidate a follower")
		b.campaign()
		b.assume(len(b.pending()) == 2 && b.CurrentTerm() == 10, "it can then stand again")
	})
}

func TestRaftTellsOfALeadershipBeforeItActsOnIt(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.lead()
		var last raft.RaftState
		for len(b.states) > 0 {
			last = <-b.states
		}
		b.assume(last == raft.Leader, "an observer's filter sees the state before the first append leaves")
		proposed := b.ApplyLog(raft.Log{Data: []byte("x")}, 0)
		synctest.Wait()
		b.showTerm(b.CurrentTerm() + 1)
		b.assume(<-b.states == raft.Follower && errors.Is(proposed.Error(), raft.ErrLeadershipLost), "a later term deposes a leader")
	})
}

// That is what lets a store return before it has synced: the transport holds the answers instead.
func TestRaftCommitsOnlyOnAnAnswer(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.establish()
		for range maxEntriesInFlight {
			b.ApplyLog(raft.Log{Data: []byte("proposed")}, 0) // It must not block.
		}
		time.Sleep(time.Hour)
		b.assume(len(b.applied) == 0, "the leader's own copy commits nothing")

		next := b.pending()
		b.assume(len(next) == 1, "a follower has one append under way at a time")
		request := next[0].request.(*raft.AppendEntriesRequest)
		b.assume(request.Entries[0].Data == nil, "entries for a follower come from the store, whatever it leaves out")
		sent := request.Entries[0].Index
		request.Entries = request.Entries[:1]
		b.answer(next[0], raft.AppendEntriesResponse{Success: true})
		b.assume(len(b.applied) == 1, "only the entries that the transport left in the request count as stored")
		b.assume(string((<-b.applied).Data) == "proposed", "a leader applies its own proposals with their data")
		b.assume(b.pending()[0].request.(*raft.AppendEntriesRequest).PrevLogEntry == sent, "the rest is sent next, with no timer")
	})
}

func TestRaftCountsEntriesThatTheTransportAdds(t *testing.T) {
	withRaft(t, func(b *bare) {
		first := b.lead()[0]
		proposed := b.ApplyLog(raft.Log{Data: []byte("proposed")}, 0)
		synctest.Wait()
		request := first.request.(*raft.AppendEntriesRequest)
		b.assume(len(request.Entries) == 1 && request.Entries[0].Type == raft.LogNoop, "a term begins with an empty entry")
		request.Entries = append(request.Entries, &raft.Log{Index: b.Raft.LastIndex(), Term: request.Term})
		b.answer(first, raft.AppendEntriesResponse{Success: true})
		b.assume(len(b.applied) == 1 && proposed.Error() == nil, "an entry that the transport added to the request counts as stored")
	})
}

// A leader that resumes is started one term early, and must not answer anyone in that term.
func TestRaftTakesNoRequestBetweenTimeoutNowAndItsNextTerm(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.showTerm(4)
		b.rpcs <- raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: anonymous}, RespChan: make(chan raft.RPCResponse, 1)}
		answer := b.showTerm(4)
		b.assume(!answer.Success && answer.Term == 5, "a candidate raises its term before it takes the next request")
	})
}

func TestRaftOffersASnapshotToAnEmptyFollowerAtOnce(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.answer(b.lead()[0], raft.AppendEntriesResponse{NoRetryBackoff: true})
		next := b.pending()
		b.assume(len(next) == 1, "a refusal with NoRetryBackoff is acted on without a pause")
		offer, ok := next[0].request.(*raft.InstallSnapshotRequest)
		b.assume(ok && offer.LastLogIndex == foundingIndex, "a follower whose log ends before the first entry is offered the snapshot")
	})
}

func TestRaftVotesByTheLogsAlone(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.take(&raft.Log{Index: 3, Term: 2})
		b.assume(!b.votes("c", 3, foundingIndex, foundingTerm), "a shorter log gets no vote")
		b.assume(b.votes("stranger", 4, 3, 2), "a candidate without an id gets a vote despite a leader, and though it is not in the configuration")
		b.assume(!b.votes("c", 4, 9, 3), "a term has one vote")
		b.assume(b.votes("stranger", 4, foundingIndex, foundingTerm), "a vote is repeated without comparing logs, which stand guards against")
	})
}

func TestRaftDeletesOnlyAConflictingSuffix(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.assume(b.take(&raft.Log{Index: 3, Term: 2}, &raft.Log{Index: 4, Term: 2}).Success, "an append may follow the snapshot itself")
		b.assume(b.take(&raft.Log{Index: 3, Term: 2}).Success && b.deletes.Load() == 0, "a repeat cuts nothing, if the store answers for the snapshot's index")
		b.assume(b.take(&raft.Log{Index: 3, Term: 3}).Success && b.deletes.Load() == 1, "a conflict is cut with one DeleteRange")
		refusal := b.showTerm(0)
		b.assume(!refusal.Success && refusal.LastLog == 3 && b.CurrentTerm() == 3, "an append of term 0 tells where the log ends, and changes nothing")
	})
}

func TestRaftHandsConfigurationsToTheMachineAndUsesThemAtOnce(t *testing.T) {
	withRaft(t, func(b *bare) {
		b.establish()
		b.RemoveServer("c", 0, time.Second)
		next := b.pending()
		b.assume(len(b.GetConfiguration().Configuration().Servers) == 2, "GetConfiguration gives the latest, committed or not")
		b.answer(next[0], raft.AppendEntriesResponse{Success: true})
		b.assume(len(b.applied) == 1 && (<-b.applied).Type == raft.LogConfiguration, "ApplyBatch gets configurations, and no no-ops")
	})
}

// bareLog bends a store as raftstore does.
type bareLog struct {
	raft.LogStore
	b *bare
}

func (bareLog) FirstIndex() (uint64, error) { return 0, nil }

func (l bareLog) LastIndex() (uint64, error) {
	last, err := l.LogStore.LastIndex()
	return max(last, foundingIndex), err
}

func (l bareLog) GetLog(index uint64, log *raft.Log) error {
	l.b.reads.Add(1)
	if index == foundingIndex {
		*log = raft.Log{Index: index, Term: foundingTerm, Type: raft.LogNoop}
		return nil
	}
	err := l.LogStore.GetLog(index, log)
	if log.Type == raft.LogCommand {
		log.Data = nil
	}
	return err
}

func (l bareLog) DeleteRange(first, last uint64) error {
	l.b.deletes.Add(1)
	return l.LogStore.DeleteRange(first, last)
}

type bareSnapshots struct{ b *bare }

func (bareSnapshots) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errOwnSnapshots
}

func (s bareSnapshots) List() ([]*raft.SnapshotMeta, error) {
	return []*raft.SnapshotMeta{s.b.snapshot}, nil
}

func (s bareSnapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return s.b.snapshot, io.NopCloser(nil), nil
}

type bareMachine struct{ b *bare }

func (m bareMachine) Apply(log *raft.Log) any { return m.ApplyBatch([]*raft.Log{log})[0] }

func (m bareMachine) ApplyBatch(logs []*raft.Log) []any {
	for _, log := range logs {
		m.b.applied <- log
	}
	return make([]any, len(logs))
}

func (bareMachine) Snapshot() (raft.FSMSnapshot, error) { return nil, errOwnSnapshots }

func (m bareMachine) Restore(io.ReadCloser) error {
	m.b.restores.Add(1)
	return nil
}

// bareTransport takes from the real one only what it declines.
type bareTransport struct {
	transport
	b *bare
}

func (t bareTransport) Consumer() <-chan raft.RPC   { return t.b.rpcs }
func (bareTransport) LocalAddr() raft.ServerAddress { return "a" }

func (t bareTransport) send(to raft.ServerID, request, response raft.WithRPCHeader) error {
	e := exchange{to, request, response, make(chan error)}
	for sent := t.b.sent; ; sent = nil {
		select {
		case sent <- e:
		case err := <-e.done:
			return err
		case <-t.b.stopped:
			return errStopped
		}
	}
}

func (t bareTransport) AppendEntries(to raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	return t.send(to, req, resp)
}

func (t bareTransport) RequestVote(to raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return t.send(to, req, resp)
}

func (t bareTransport) InstallSnapshot(to raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, _ io.Reader) error {
	return t.send(to, req, resp)
}
