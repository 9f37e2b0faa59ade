package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/gossip"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Clusters never merge, but two kinds of foreign node are related to it: a cluster that was recovered from this one,
// and a member that came back empty and founded its own. A cluster with a majority gives way to neither.

const (
	// meetingTime is how long a meeting counts. Nodes that miss each other call several times a second.
	meetingTime = 2 * time.Second
	// abandonedAfter is how long a node must be without a majority, while a recovered cluster calls,
	// before it believes that its own is gone.
	abandonedAfter = 5 * time.Second
	// probation is how long after its start a lone recovered node still gives way to the original cluster.
	probation = 30 * time.Second
	// maxClaims keeps a node's description within memberlist's 512 bytes.
	maxClaims = 2
)

// ErrChangesCluster is the failure of a node whose directory now belongs to another cluster id.
// It needs only to be started again.
var ErrChangesCluster = errors.New("this node is changing to the cluster in which it belongs")

// Claim is the word of another cluster that this node is one of its members, and founded a cluster by mistake.
type Claim struct{ by *clusterpb.NodeMeta }

// Claimant names the node that said so.
func (c *Claim) Claimant() string { return c.by.Name }

// Claim returns nil unless another cluster has claimed this node, which is the only member of its own.
func (c *Cluster) Claim() *Claim { return c.claimant.Load() }

// watchForeignNodes runs until ctx ends.
func (c *Cluster) watchForeignNodes(ctx context.Context) {
	started := time.Now()
	for wellAt := started; ; {
		changed, pause := c.gossip.Changed(), time.Hour
		present := slices.DeleteFunc(c.gossip.ForeignNodes(), func(s gossip.ForeignNode) bool { return time.Since(s.Met) > meetingTime })
		if len(c.gossip.ForeignNodes()) > 0 {
			pause = meetingTime / 8
		}
		id, alone := c.dir.Identity().Cluster, len(c.config.Table.Members()) == 1
		heir := slices.IndexFunc(present, func(s gossip.ForeignNode) bool { return slices.Contains(s.RecoveredFrom, id) })
		switch {
		case heir < 0:
			wellAt = time.Time{}
		case c.Leased():
			wellAt = time.Now()
			c.refuse(present[heir].NodeMeta)
		case wellAt.IsZero():
			wellAt = time.Now()
		case time.Since(wellAt) > abandonedAfter:
			c.fail(c.follow(present[heir].NodeMeta))
			return
		}
		for _, s := range present {
			if s.Refuses == id && time.Since(started) < probation && len(c.catalog.Voters()) == 1 {
				c.fail(fmt.Errorf("this data directory was recovered from a cluster that is running with a majority, on node %q and others: "+
					"keep a copy for a drill away from it, with another secret and without --join", s.Name))
			}
			if alone && slices.Contains(s.Claims, c.network.Origin.Node) {
				c.claimant.CompareAndSwap(nil, &Claim{s.NodeMeta})
			}
		}
		c.claim(present)
		if !wake.Sleep(ctx, pause, changed) {
			return
		}
	}
}

func (c *Cluster) refuse(heir *clusterpb.NodeMeta) {
	if c.gossip.Self().Refuses != heir.Cluster {
		c.config.Logger.Warn("refusing a node that was recovered from a copy of this cluster, which still has its majority",
			"peer", heir.Name, "address", heir.GossipAddress)
		c.gossip.Publish(func(self *clusterpb.NodeMeta) { self.Refuses = heir.Cluster })
	}
}

// follow takes a node into the cluster that was recovered from its own, with its queues. A voter gives up
// its catalog by that, which a drill must never bring about, so it needs a person's word.
func (c *Cluster) follow(heir *clusterpb.NodeMeta) error {
	if identity := c.dir.Identity(); !identity.NonVoter && !identity.Follows {
		remedy := "empty this node's data directory and start it with --join " + heir.GossipAddress
		if votersMaySurvive(len(c.catalog.Voters())) {
			remedy = "run `trefoil recover --follow` on this node's data directory, and start it again"
		}
		return fmt.Errorf("the cluster was recovered on node %q without this node, and has no majority here: unless that is a drill, %s", heir.Name, remedy)
	}
	c.config.Logger.Warn("the cluster was recovered on another node: joining it with this node's queues", "peer", heir.Name)
	if err := c.dir.ChangeCluster(heir); err != nil {
		return err
	}
	return ErrChangesCluster
}

// claim tells the foreign nodes that founded a cluster alone, under the name of a member that is missing.
func (c *Cluster) claim(present []gossip.ForeignNode) {
	var claims []uint64
	for _, s := range present {
		standsIn := func(member gossip.Peer) bool {
			return member.Name == s.Name && member.Node != s.Node && !c.config.Mesh.Reachable(member.ID())
		}
		if s.Expect == 1 && len(s.RecoveredFrom) == 0 && slices.ContainsFunc(c.gossip.Peers(), standsIn) {
			claims = append(claims, s.Node)
		}
	}
	slices.Sort(claims)
	if claims = claims[:min(len(claims), maxClaims)]; !slices.Equal(claims, c.gossip.Self().Claims) {
		c.gossip.Publish(func(self *clusterpb.NodeMeta) { self.Claims = claims })
	}
}
