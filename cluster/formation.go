package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/gossip"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// clusterIDBytes makes a clash between two clusters' ids unthinkable.
	clusterIDBytes = 12
	// patience is how long a node waits in silence before it says what for.
	patience = 3 * time.Second
	// listenSteps divides the listening time, so that a stall of this process uses up only one step.
	listenSteps = 24
)

// formation is what a node without a cluster should do next.
type formation struct {
	proposal string // the cluster that it is ready to found, if any
	cluster  string // the cluster to enter now, if any
	founders []*clusterpb.Founder
	level    format.Level // at which the founders begin
	obstacle string       // what it is waiting for
}

// form waits until the node can found or join a cluster, and enters it.
func (c *Cluster) form() {
	started, explained := time.Now(), ""
	c.listenForMembers()
	var proposed formation
	for c.living.Err() == nil {
		changed := c.gossip.Changed()
		unanswered := c.gossip.Unanswered() // First, so that the peers include all that have answered.
		next := decideFormation(c.gossip.Self(), c.gossip.Peers(), unanswered)
		if next.cluster != "" {
			if next.cluster == proposed.proposal {
				next.founders, next.level = proposed.founders, proposed.level // Another founder was quicker.
			}
			if err := c.settleIn(next); err != nil {
				c.fail(err)
			}
			return
		}
		if next.proposal != proposed.proposal {
			proposed = next
			c.gossip.Publish(func(self *clusterpb.NodeMeta) { self.Proposal = next.proposal })
		}
		if time.Since(started) >= patience && next.obstacle != explained {
			explained = next.obstacle
			c.config.Logger.Warn("waiting to form or join a cluster: " + next.obstacle)
		}
		wake.Sleep(c.living, patience, changed)
	}
}

// listenForMembers gives a running cluster time to call. If this is a member that was emptied, its flags
// may allow it to found a blank cluster: the first node of a cluster that grew has no --join at all.
func (c *Cluster) listenForMembers() {
	if strings.HasSuffix(c.config.GossipAddress, ":0") {
		return // Nobody can remember a port that the system has just chosen.
	}
	listenTime := gossip.ListenTime
	if c.gossip.Self().Expect == 1 && !secret.IsLoopback(c.config.GossipAddress) {
		listenTime = gossip.RemoteListenTime
	}
	for range listenSteps {
		called := slices.ContainsFunc(c.gossip.Peers(), func(peer gossip.Peer) bool { return peer.Cluster != "" })
		if called || !wake.Sleep(c.living, listenTime/listenSteps, nil) {
			return
		}
	}
}

func (c *Cluster) settleIn(f formation) error {
	err := c.dir.Update(func(identity *clusterpb.Identity) {
		identity.Cluster, identity.Founders, identity.Format = f.cluster, f.founders, uint32(f.level)
		place := slices.IndexFunc(f.founders, func(founder *clusterpb.Founder) bool { return founder.Node == identity.Node })
		identity.NonVoter = place >= catalog.FoundingVoters
	})
	if err != nil {
		return err
	}
	if err := c.enter(); err != nil {
		return err
	}
	c.gossip.Publish(func(self *clusterpb.NodeMeta) { self.Cluster, self.Proposal = f.cluster, "" })
	c.config.Logger.Info("entered a cluster", "cluster", f.cluster, "founder", f.founders != nil)
	return nil
}

// decideFormation applies the rule of --expect. A cluster's id is a hash of its founders and level, so
// nodes that propose the same id agree on both.
func decideFormation(self *clusterpb.NodeMeta, peers []gossip.Peer, unanswered []string) formation {
	nodes := []*clusterpb.NodeMeta{self}
	for _, peer := range peers {
		if peer.Cluster != "" {
			return formation{cluster: peer.Cluster}
		}
		if peer.Alive {
			nodes = append(nodes, peer.NodeMeta)
		}
	}
	if obstacle := findObstacle(nodes, unanswered); obstacle != "" {
		return formation{obstacle: obstacle}
	}
	slices.SortFunc(nodes, func(a, b *clusterpb.NodeMeta) int { return cmp.Compare(a.Node, b.Node) })
	f := formation{level: foundingLevel(nodes)}
	var list []byte
	for _, node := range nodes {
		f.founders = append(f.founders, &clusterpb.Founder{Node: node.Node, Name: node.Name})
		list = binary.BigEndian.AppendUint64(list, node.Node)
	}
	if f.level > format.First {
		list = append(list, byte(f.level))
	}
	sum := sha256.Sum256(list)
	f.proposal = hex.EncodeToString(sum[:clusterIDBytes])
	for _, node := range nodes {
		if node != self && node.Proposal != f.proposal {
			f.obstacle = fmt.Sprintf("node %q does not see the same nodes yet: its log says why", node.Name)
			return f
		}
	}
	f.cluster = f.proposal
	return f
}

// findObstacle says why the nodes, of which the first is this one, cannot found a cluster.
func findObstacle(nodes []*clusterpb.NodeMeta, unanswered []string) string {
	expect := int(nodes[0].Expect)
	switch {
	case len(unanswered) > 0:
		return fmt.Sprintf("no answer from %v: start those nodes or correct --join", unanswered)
	case expect == 0:
		return "no node at the --join addresses belongs to a cluster: to found one, start them all with --expect"
	case len(nodes) != expect:
		return fmt.Sprintf("--expect is %d and the number of nodes is %d: start exactly that many", expect, len(nodes))
	}
	names := map[string]bool{}
	for _, node := range nodes {
		if int(node.Expect) != expect {
			return fmt.Sprintf("node %q has --expect %d and this one %d: give all the same", node.Name, node.Expect, expect)
		}
		if names[node.Name] {
			return fmt.Sprintf("two nodes are named %q: give one another --name and an empty data directory", node.Name)
		}
		names[node.Name] = true
	}
	return ""
}
