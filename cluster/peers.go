package cluster

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// forgetEvery is how often peers are compared with the members, to forget the removed ones.
const forgetEvery = 2 * time.Second

// trackPeers gives the mesh the addresses that gossip finds, and stores them for the next start.
func (c *Cluster) trackPeers(ctx context.Context) {
	connected, warned := map[ids.Node]string{}, false
	for {
		changed := c.gossip.Changed()
		c.dir.KeepReserve()
		// A full disk must not stop the node for this: the next round tries again.
		err := c.remember(c.connectPeers(connected))
		if err != nil && !warned {
			c.config.Logger.Warn("cannot store the addresses of the other nodes", "error", err)
		}
		warned = err != nil
		select {
		case <-changed:
		case <-c.votersChanged:
		case <-time.After(wake.UntilTick(forgetEvery)):
		case <-ctx.Done():
			return
		}
	}
}

// connectPeers brings the mesh up to date and returns the peers of this cluster.
func (c *Cluster) connectPeers(connected map[ids.Node]string) (peers []*clusterpb.NodeMeta) {
	cluster := c.dir.Identity().Cluster
	for _, peer := range c.gossip.Peers() {
		// A removed node keeps its peering while it runs, so that it can be told.
		if _, member := c.config.Table.Member(peer.ID()); !member && !peer.Alive && c.Leased() {
			c.gossip.Forget(peer.ID())
			c.config.Mesh.RemovePeer(peer.ID())
			delete(connected, peer.ID())
			continue
		}
		if peer.Cluster != cluster {
			continue
		}
		if connected[peer.ID()] != peer.RpcAddress {
			connected[peer.ID()] = peer.RpcAddress
			if c.config.OnPeer != nil {
				c.config.OnPeer(peer.ID(), peer.Name)
			}
			c.config.Mesh.SetPeer(peer.ID(), peer.RpcAddress)
		}
		peers = append(peers, peer.NodeMeta)
	}
	return peers
}

// remember stores the peers, for the next start, and whether this node votes, for Recover.
func (c *Cluster) remember(peers []*clusterpb.NodeMeta) error {
	stored := c.dir.Identity()
	nonVoter, follows := stored.NonVoter, stored.Follows
	if grant := c.lastGrant.Load(); grant != nil {
		nonVoter, follows = !slices.Contains(grant.Voters, stored.Node), false
	}
	samePeer := func(a, b *clusterpb.NodeMeta) bool { return proto.Equal(a, b) }
	if nonVoter == stored.NonVoter && follows == stored.Follows && slices.EqualFunc(peers, stored.Peers, samePeer) {
		return nil
	}
	return c.dir.Update(func(identity *clusterpb.Identity) {
		identity.Peers, identity.NonVoter, identity.Follows = peers, nonVoter, follows
	})
}
