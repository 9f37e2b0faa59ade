package route

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/rpc"
)

// probeTimeout bounds the wait for a peer that has frozen but is not yet known to be down.
const probeTimeout = 500 * time.Millisecond

// Network sends the cluster's messages over the mesh.
type Network struct {
	*rpc.Mesh
	Origin *clusterpb.Origin
	// Local and LocalNotify take what this node sends to itself.
	Local       func(ctx context.Context, from ids.Node, request *clusterpb.Request) *clusterpb.Reply
	LocalNotify func(from ids.Node, note *clusterpb.Notification)
}

// Self is this node.
func (n *Network) Self() ids.Node { return ids.Node(n.Origin.Node) }

// Ask makes one call.
func (n *Network) Ask(ctx context.Context, to ids.Node, request *clusterpb.Request) (*clusterpb.Reply, error) {
	if to == n.Self() {
		return n.Local(ctx, to, request), nil
	}
	head, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	answer, err := n.Call(ctx, to, peer.Cluster, peer.Message{Head: head})
	if err != nil {
		return nil, err
	}
	reply := new(clusterpb.Reply)
	return reply, proto.Unmarshal(answer.Head, reply)
}

// Tell sends a notification, which may be lost.
func (n *Network) Tell(to ids.Node, note *clusterpb.Notification) {
	if to == n.Self() {
		n.LocalNotify(to, note)
	} else if head, err := proto.Marshal(note); err == nil {
		n.Send(to, peer.Cluster, peer.Message{Head: head})
	}
}

// Probe returns a node's view, or nil if it does not answer.
func (n *Network) Probe(ctx context.Context, node ids.Node) *clusterpb.View {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, _ := n.Ask(ctx, node, &clusterpb.Request{Origin: n.Origin, Kind: &clusterpb.Request_Probe{Probe: &clusterpb.Probe{}}})
	return reply.GetView()
}

// ProbeAll returns the views of those nodes that answer.
func (n *Network) ProbeAll(ctx context.Context, nodes []ids.Node) map[ids.Node]*clusterpb.View {
	answers := make([]*clusterpb.View, len(nodes))
	var probes sync.WaitGroup
	for i, node := range nodes {
		probes.Go(func() { answers[i] = n.Probe(ctx, node) })
	}
	probes.Wait()
	views := map[ids.Node]*clusterpb.View{}
	for i, view := range answers {
		if view != nil {
			views[nodes[i]] = view
		}
	}
	return views
}
