package gossip

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

var errForeign = errors.New("the node belongs to another cluster")

// Peer is the latest known process of another node. Its description must not be changed.
type Peer struct {
	*clusterpb.NodeMeta
	// Alive is memberlist's opinion, which is some seconds old.
	Alive bool
}

// ID is the peer's node id.
func (p Peer) ID() ids.Node { return ids.Node(p.Node) }

// Peers lists the known nodes by id, running or not.
func (g *Gossip) Peers() []Peer {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.SortedFunc(maps.Values(g.peers), func(a, b Peer) int { return cmp.Compare(a.Node, b.Node) })
}

// Changed returns a channel that is closed when Peers, Unanswered or ForeignNodes next change.
func (g *Gossip) Changed() <-chan struct{} { return g.changed.Next() }

// Forget stops looking for a node. It is known again if it turns up.
func (g *Gossip) Forget(node ids.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.peers, node)
}

// ForeignNode is a node of another cluster.
type ForeignNode struct {
	*clusterpb.NodeMeta
	Met time.Time // last
}

// ForeignNodes lists the nodes of other clusters that were met, in no order.
func (g *Gossip) ForeignNodes() []ForeignNode {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.foreign))
}

func (g *Gossip) observe(node *memberlist.Node, alive bool) {
	meta := new(clusterpb.NodeMeta)
	if proto.Unmarshal(node.Meta, meta) != nil || meta.Node == g.Self().Node {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	known, ok := g.peers[ids.Node(meta.Node)]
	if ok && known.Boot > meta.Boot || !ok && !alive {
		return
	}
	g.peers[ids.Node(meta.Node)] = Peer{NodeMeta: meta, Alive: alive}
	g.changed.Fire()
}

// admit keeps the nodes of other clusters out of the member list.
func (g *Gossip) admit(node *memberlist.Node) error {
	meta, self := new(clusterpb.NodeMeta), g.Self()
	if err := proto.Unmarshal(node.Meta, meta); err != nil {
		return err
	}
	if meta.Cluster == "" || self.Cluster == "" || meta.Cluster == self.Cluster {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	known, met := g.foreign[ids.Node(meta.Node)]
	g.foreign[ids.Node(meta.Node)] = ForeignNode{meta, time.Now()}
	if !proto.Equal(known.NodeMeta, meta) {
		g.changed.Fire()
	}
	if !met {
		g.logger.Error("ignoring a node that belongs to another cluster: correct --join, "+
			"or empty the data directory of the node that should change clusters and start it with --join",
			"peer", meta.Name, "address", meta.GossipAddress, "its_cluster", meta.Cluster, "our_cluster", self.Cluster)
	}
	return errForeign
}

// delegate takes memberlist's callbacks. Some run under its node lock, so none calls back into it.
type delegate struct{ g *Gossip }

func (d delegate) NotifyJoin(node *memberlist.Node)        { d.g.observe(node, true) }
func (d delegate) NotifyUpdate(node *memberlist.Node)      { d.g.observe(node, true) }
func (d delegate) NotifyLeave(node *memberlist.Node)       { d.g.observe(node, false) }
func (d delegate) NotifyAlive(node *memberlist.Node) error { return d.g.admit(node) }
func (d delegate) MergeRemoteState(packet []byte, _ bool)  { d.NotifyMsg(packet) }

func (d delegate) NodeMeta(int) []byte {
	meta, _ := proto.Marshal(d.g.Self()) // Its strings were checked when the node started.
	return meta
}

func (d delegate) NotifyMsg(packet []byte) {
	if receiver := d.g.receiver.Load(); receiver != nil {
		(*receiver).Receive(packet)
	}
}

func (d delegate) LocalState(bool) []byte {
	if receiver := d.g.receiver.Load(); receiver != nil {
		return (*receiver).Summary()
	}
	return nil
}

func (d delegate) GetBroadcasts(overhead, limit int) [][]byte { return d.g.broadcasts(overhead, limit) }

func (g *Gossip) broadcasts(overhead, limit int) [][]byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.spreadsLeft == 0 || overhead+len(g.latest) > limit {
		return nil
	}
	g.spreadsLeft--
	return [][]byte{g.latest}
}
