package catalog

import (
	"github.com/hashicorp/raft"
)

// Leading says whether Raft takes this node for the leader. Only a commit proves it.
func (c *Catalog) Leading() bool { return c.raft.State() == raft.Leader }

// LeadershipChanges receives whenever this node gains or loses leadership. It has one reader.
func (c *Catalog) LeadershipChanges() <-chan bool { return c.raft.LeaderCh() }

// Term is Raft's current term.
func (c *Catalog) Term() uint64 { return c.raft.CurrentTerm() }

// Last returns the term and index of the last entry, by which Raft compares candidates.
func (c *Catalog) Last() (term, index uint64) {
	if list, _ := c.files.List(); len(list) > 0 {
		term, index = list[0].Term, list[0].Index
	}
	var log raft.Log
	if _, last := c.files.store.bounds(); last > index && c.files.store.GetLog(last, &log) == nil {
		return log.Term, log.Index
	}
	return term, index
}

// Members is the latest configuration that this node knows.
func (c *Catalog) Members() []RaftMember {
	servers := c.raft.GetConfiguration().Configuration().Servers
	members := make([]RaftMember, len(servers))
	for i, server := range servers {
		members[i] = RaftMember{Server: parseServer(server.Address), Voter: server.Suffrage == raft.Voter}
	}
	return members
}

// Voters lists the members that vote.
func (c *Catalog) Voters() (voters []Server) {
	for _, member := range c.Members() {
		if member.Voter {
			voters = append(voters, member.Server)
		}
	}
	return voters
}

// Campaign starts an election now. It skips the pre-vote and so would depose a healthy leader:
// call it only when a majority has said that it has none.
func (c *Catalog) Campaign() error {
	if c.raft.State() == raft.Candidate { // A candidate ignores TimeoutNow.
		if err := c.stepDown(); err != nil {
			return err
		}
	}
	if c.Leading() {
		return nil
	}
	request := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	return c.transport.TimeoutNow(c.self.id(), c.self.address(), request, &raft.TimeoutNowResponse{})
}

// stepDown makes Raft a follower by showing it a later term, for which it has no call.
func (c *Catalog) stepDown() error {
	request := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: c.Term() + 1}
	return c.transport.NetworkTransport.AppendEntries(c.self.id(), c.self.address(), request, &raft.AppendEntriesResponse{})
}

// HandOver passes leadership to another voter.
func (c *Catalog) HandOver(to Server) error {
	return c.await(func() raft.Future { return c.raft.LeadershipTransferToServer(to.id(), to.address()) })
}

// AddLearner starts replicating to a server that does not vote yet.
func (c *Catalog) AddLearner(server Server) error {
	return c.await(func() raft.Future { return c.raft.AddNonvoter(server.id(), server.address(), 0, raftTimeout) })
}

// Promote gives a learner its vote.
func (c *Catalog) Promote(server Server) error {
	return c.await(func() raft.Future { return c.raft.AddVoter(server.id(), server.address(), 0, raftTimeout) })
}

// RemoveServer takes a server out of the configuration.
func (c *Catalog) RemoveServer(server Server) error {
	return c.await(func() raft.Future { return c.raft.RemoveServer(server.id(), 0, raftTimeout) })
}
