package broker

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// takeoverTimeout bounds the wait for a silent node to be given up. It outlasts a lease and an election.
	takeoverTimeout = 10 * time.Second
	// probeTimeout is how long a node has to answer, and probePause how soon it is asked again.
	probeTimeout = 500 * time.Millisecond
	probePause   = 50 * time.Millisecond
	// releaseTime is how long queues may take to drop the consumers of a node that was given up.
	releaseTime = time.Second
)

// awaitEndOrAnswer waits until a node's incarnation has ended, which it reports, or until the node answers. A
// client whose node was killed comes back sooner than the cluster can be sure of that.
func (b *Broker) awaitEndOrAnswer(ctx context.Context, holder ids.Sender) (ended bool) {
	ctx, cancel := context.WithTimeout(ctx, takeoverTimeout)
	defer cancel()
	for holder.Node != b.cluster.Sender().Node && !b.table.Ended(holder) && !b.answers(ctx, holder.Node) && wake.Sleep(ctx, probePause, nil) {
		continue
	}
	return b.table.Ended(holder)
}

func (b *Broker) answers(ctx context.Context, node ids.Node) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := b.config.Mesh.Call(ctx, node, peer.Usage, peer.Message{})
	return err == nil
}

// outlastOwner returns once a queue of this name is not exclusive to a client that may be dead.
func (c *Conn) outlastOwner(ctx context.Context, name string) {
	if q := c.broker.table.Queue(c.vhost, name); q != nil && q.Exclusive() {
		c.broker.awaitEndOrAnswer(ctx, q.Owner.Sender)
	}
}

// takeover is one client's wait to consume from a queue that is in exclusive use.
type takeover struct {
	broker  *Broker
	members []topology.Member // as they were before the first try
	until   time.Time
}

// retry follows a refusal. It waits for any node that is silent, since the consumer in the way may
// be on it, and reports whether to try again.
func (t *takeover) retry(ctx context.Context) bool {
	if t.until.IsZero() && slices.ContainsFunc(t.members, func(m topology.Member) bool {
		return m.Live && t.broker.awaitEndOrAnswer(ctx, ids.Sender{Node: m.ID, Incarnation: m.Incarnation})
	}) {
		t.until = time.Now().Add(releaseTime)
	}
	return time.Now().Before(t.until) && wake.Sleep(ctx, probePause, nil)
}
