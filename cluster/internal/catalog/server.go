package catalog

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// FoundingVoters is how many of a cluster's founders vote from the start. The leader adds any others.
const FoundingVoters = 3

// Server is one copy of the catalog. A node that loses its copy makes another, of a new generation.
type Server struct {
	Node       ids.Node
	Generation uint64
}

// RaftMember is a server's place in the configuration.
type RaftMember struct {
	Server
	Voter bool
}

func (s Server) id() raft.ServerID { return raft.ServerID(fmt.Sprintf("%s/%x", s.Node, s.Generation)) }

// address is the id again: the mesh knows where a node is.
func (s Server) address() raft.ServerAddress { return raft.ServerAddress(s.id()) }

func (s Server) voter() raft.Server {
	return raft.Server{Suffrage: raft.Voter, ID: s.id(), Address: s.address()}
}

// parseServer returns the zero Server, which no node is, for an address that is not ours.
func parseServer(address raft.ServerAddress) Server {
	var node, generation uint64
	if _, err := fmt.Sscanf(string(address), "%x/%x", &node, &generation); err != nil {
		return Server{}
	}
	return Server{Node: ids.Node(node), Generation: generation}
}
