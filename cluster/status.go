package cluster

import (
	"cmp"
	"errors"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Status is the cluster as one node sees it.
type Status struct {
	// Cluster is empty until the node has formed or joined one.
	Cluster string
	Self    ids.Node
	// Leader leads the catalog. It is 0 while this node knows of none.
	Leader  ids.Node
	Leased  bool
	Version ids.Version
	// Format is the cluster's level, as far as this node knows.
	Format format.Level
	// Members is sorted by name. Until the node has a table, it lists the nodes that it knows of.
	Members []MemberStatus
}

// MemberStatus is one member in a Status.
type MemberStatus struct {
	topology.Member
	GossipAddress, RPCAddress string
	Voter                     bool
	// Release is what its latest known process runs.
	Release Release
	// Reachable is whether this node has a peering to it.
	Reachable bool
	// Replicas and Leads count the queues placed on it, and those that it should lead.
	Replicas, Leads int
}

// ID is empty until the node has formed or joined a cluster.
func (c *Cluster) ID() string { return c.dir.Identity().Cluster }

// GossipAddress is the address that other nodes can give as --join.
func (c *Cluster) GossipAddress() string { return c.gossip.Self().GossipAddress }

// Status describes the cluster without asking any other node.
func (c *Cluster) Status() Status {
	table := c.config.Table
	status := Status{
		Cluster: c.ID(), Self: c.dir.Node(), Leased: c.Leased(),
		Version: table.Version(), Format: max(table.Format(), format.Of(c.dir.Identity().Format)),
	}
	var voters []ids.Node
	if c.hasJoined() {
		voters = c.voters()
		if route := c.router.Current(); route != nil {
			status.Leader = route.Leader
		}
	}
	known := map[ids.Node]*clusterpb.NodeMeta{status.Self: c.gossip.Self()}
	for _, peer := range c.gossip.Peers() {
		known[peer.ID()] = peer.NodeMeta
	}
	members := table.Members()
	if len(members) == 0 {
		for node, meta := range known {
			members = append(members, topology.Member{ID: node, Name: meta.Name})
		}
	}
	for _, member := range members {
		replicas, leads := table.Load(member.ID)
		status.Members = append(status.Members, MemberStatus{
			Member: member, GossipAddress: known[member.ID].GetGossipAddress(), RPCAddress: known[member.ID].GetRpcAddress(),
			Voter: slices.Contains(voters, member.ID), Reachable: c.config.Mesh.Reachable(member.ID), Replicas: replicas, Leads: leads,
			Release: releaseOf(known[member.ID]),
		})
	}
	slices.SortFunc(status.Members, func(a, b MemberStatus) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return status
}

// Replicated returns nil if the catalog has all its voters, and this node's copy knows whether it is one.
func (c *Cluster) Replicated() error {
	if !c.hasJoined() {
		return errors.New("the node has not joined its cluster yet")
	}
	voters, members := c.voters(), c.config.Table.Members()
	staying, seated := 0, 0
	for _, member := range members {
		if !member.Leaving {
			staying++
		}
		if slices.Contains(voters, member.ID) {
			seated++
		}
	}
	switch {
	case c.zoneIsPending():
		return errors.New("the cluster has yet to learn this node's zone")
	case seated < min(topology.CatalogSize(members, c.config.Table.Format()), staying):
		return errors.New("the catalog is short of voters")
	case slices.Contains(voters, c.dir.Node()) && (c.dir.Identity().NonVoter || !slices.Contains(c.catalog.Voters(), c.catalog.Self())):
		return errors.New("this node's copy of the catalog is catching up")
	}
	return nil
}

// voters is the leader's latest word, or before that our own catalog's.
func (c *Cluster) voters() (nodes []ids.Node) {
	for _, node := range c.lastGrant.Load().GetVoters() {
		nodes = append(nodes, ids.Node(node))
	}
	if nodes == nil {
		for _, voter := range c.catalog.Voters() {
			nodes = append(nodes, voter.Node)
		}
	}
	return nodes
}
