package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/wake"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

// forgetEvery is how often peers are compared with the members, to forget the removed ones.
const forgetEvery = 2 * time.Second

// trackPeers gives the mesh the addresses that gossip finds, and stores them for the next start.
func (c *Cluster) trackPeers(ctx context.Context) {
	linked := map[ids.Node]string{}
	for {
		changed := c.gossip.Changed()
		if by := c.gossip.Superseded(); by != nil {
			c.fail(fmt.Errorf("the cluster was recovered on node %q without this node: "+
				"empty this node's data directory and start it with --join %s", by.Name, by.GossipAddress))
		}
		if err := c.remember(c.linkPeers(linked)); err != nil {
			c.fail(err)
		}
		if !wake.Sleep(ctx, forgetEvery, changed) {
			return
		}
	}
}

// linkPeers brings the mesh up to date and returns the peers of this cluster.
func (c *Cluster) linkPeers(linked map[ids.Node]string) (peers []*clusterpb.NodeMeta) {
	cluster := c.dir.Identity().Cluster
	for _, peer := range c.gossip.Peers() {
		// A removed node keeps its link while it runs, so that it can be told.
		if _, member := c.config.Table.Member(peer.ID()); !member && !peer.Alive && c.Leased() {
			c.gossip.Forget(peer.ID())
			c.config.Mesh.RemovePeer(peer.ID())
			delete(linked, peer.ID())
			continue
		}
		if peer.Cluster != cluster {
			continue
		}
		if linked[peer.ID()] != peer.RpcAddress {
			linked[peer.ID()] = peer.RpcAddress
			c.config.Mesh.SetPeer(peer.ID(), peer.RpcAddress)
		}
		peers = append(peers, peer.NodeMeta)
	}
	return peers
}

func (c *Cluster) remember(peers []*clusterpb.NodeMeta) error {
	if slices.EqualFunc(peers, c.dir.Identity().Peers, func(a, b *clusterpb.NodeMeta) bool { return proto.Equal(a, b) }) {
		return nil
	}
	return c.dir.Update(func(identity *clusterpb.Identity) { identity.Peers = peers })
}
