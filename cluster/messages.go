package cluster

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// respond takes calls from the mesh.
func (c *Cluster) respond(ctx context.Context, from ids.Node, message peer.Message) (peer.Message, error) {
	request := new(clusterpb.Request)
	if err := proto.Unmarshal(message.Head, request); err != nil {
		return peer.Message{}, err
	}
	if !c.hasJoined() || c.running.Err() != nil {
		return peer.Message{}, ErrClosed
	}
	head, err := proto.Marshal(c.answer(ctx, from, request))
	return peer.Message{Head: head}, err
}

// answer handles a request as the leader, or relays it for a peer that cannot reach the leader.
func (c *Cluster) answer(ctx context.Context, from ids.Node, request *clusterpb.Request) *clusterpb.Reply {
	if request.GetProbe() != nil {
		return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_DONE, View: c.router.View()}
	}
	if leader := c.leader.Load(); leader != nil {
		return leader.Handle(ctx, from, request)
	}
	if c.catalog.Leading() { // The leader is about to begin.
		return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_LATER}
	}
	if route := c.router.Direct(); route != nil && c.mayRelay(from, request.Origin) {
		if reply, err := c.router.Try(ctx, route, request); err == nil {
			return reply
		}
		if c.router.Direct() != nil {
			return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_LATER}
		}
	}
	return &clusterpb.Reply{Verdict: clusterpb.Verdict_VERDICT_NOT_LEADER}
}

// mayRelay allows one hop, so that nothing goes round in circles.
func (c *Cluster) mayRelay(from ids.Node, origin *clusterpb.Origin) bool {
	return from == ids.Node(origin.GetNode()) && from != c.network.Self()
}

// receive takes one-way messages from the mesh.
func (c *Cluster) receive(from ids.Node, message peer.Message) {
	notify := new(clusterpb.Notification)
	if c.hasJoined() && proto.Unmarshal(message.Head, notify) == nil {
		c.notify(from, notify)
	}
}

func (c *Cluster) notify(from ids.Node, notify *clusterpb.Notification) {
	if report := notify.GetReport(); report != nil {
		if leader := c.leader.Load(); leader != nil {
			leader.Report(from, report)
		} else if route := c.router.Direct(); route != nil && c.mayRelay(from, report.Origin) {
			c.network.Tell(route.Leader, notify)
		}
	}
	if hint := notify.GetHint(); hint != nil {
		if to := ids.Node(hint.To); to != c.network.Self() {
			c.network.Tell(to, notify)
			return
		}
		c.router.Adopt(ids.Node(hint.Leader), from, hint.Term)
		c.feed.Want(ids.Version(hint.Version), from)
		c.sendReport()
	}
}

// report tells the leader of each new version at once, since a client is waiting for that.
func (c *Cluster) report(ctx context.Context) {
	for {
		advanced := c.feed.Advanced()
		c.sendReport()
		if !wake.On(ctx, advanced) {
			return
		}
	}
}

func (c *Cluster) sendReport() {
	if route := c.router.Current(); route != nil {
		report := &clusterpb.Report{Origin: c.network.Origin, Version: uint64(c.config.Table.Version())}
		c.network.Tell(route.Via, &clusterpb.Notification{Kind: &clusterpb.Notification_Report{Report: report}})
	}
}
