package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/cluster/internal/route"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// retryPause keeps a step that keeps failing from spinning, and is small against a lease.
const retryPause = 10 * time.Millisecond

// Sender is this process's live incarnation. Its Incarnation is 0 while there is none.
func (c *Cluster) Sender() ids.Sender { return c.holder.Sender() }

// Leased says whether the table has every change that any client has been told of.
// It is true only with a live incarnation.
func (c *Cluster) Leased() bool { return c.holder.Leased() }

// Watch registers a function that is called after Sender or Leased has changed. It must not block,
// and of this package it may call only those two.
func (c *Cluster) Watch(watcher func()) { c.holder.Watch(watcher) }

// AwaitLease waits until Leased is true.
func (c *Cluster) AwaitLease(ctx context.Context) error {
	for {
		changed := c.leaseChanged.Next()
		if c.Leased() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.living.Done():
			return ErrClosed
		}
	}
}

// tableChanged drops an incarnation as soon as the table says that it has ended.
func (c *Cluster) tableChanged(notice topology.Notice) {
	if self, member := c.config.Table.Member(c.dir.Node()); member {
		replicas, _ := c.config.Table.Load(self.ID)
		c.vacated.Store(self.Leaving && replicas == 0)
	}
	if sender := c.Sender(); (notice.Members || notice.Reset) && c.config.Table.Ended(sender) {
		c.holder.End(sender.Incarnation)
	}
}

// live begins one incarnation after another and keeps each leased, until ctx ends.
func (c *Cluster) live(ctx context.Context) {
	for {
		sender, err := c.begin(ctx)
		if err != nil {
			if ctx.Err() == nil {
				c.fail(fmt.Errorf("the catalog refused this node: %w", err))
			}
			return
		}
		c.holder.Begin(sender.Incarnation)
		c.keepLeased(ctx, sender)
		c.holder.End(sender.Incarnation)
		if ctx.Err() != nil {
			c.resign(sender.Incarnation)
			return
		}
		c.config.Logger.Warn("the cluster has given this node up for lost: closing its clients and rejoining")
	}
}

func (c *Cluster) begin(ctx context.Context) (ids.Sender, error) {
	change := topology.BeginIncarnation{Node: c.network.Self(), Name: c.dir.Identity().Name}
	result, err := c.propose(ctx, &clusterpb.Proposal{Change: topology.MarshalChange(change), BeginsWithFormat: uint32(format.First)})
	if err != nil {
		return ids.Sender{}, err
	}
	c.feed.Seed(result.Version, c.source())
	return ids.Sender{Node: change.Node, Incarnation: ids.Incarnation(result.Version)}, c.feed.Await(ctx, result.Version)
}

// keepLeased renews until the incarnation or ctx ends. A new route is tried at once. A slow renewal does
// not hold up the next, or a busy node would lose its lease once an answer took half of it.
func (c *Cluster) keepLeased(ctx context.Context, sender ids.Sender) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for urgent := true; c.Sender() == sender; {
		route, err := c.router.Await(ctx)
		if err != nil {
			return
		}
		answered, hurry := make(chan renewal, 1), urgent
		renewals.Go(func() { answered <- c.renew(ctx, route, sender, hurry) })
		select {
		case answer := <-answered:
			urgent = !answer.granted
			if urgent {
				wake.Sleep(ctx, retryPause, nil)
			} else {
				wake.Sleep(ctx, answer.pause, route.Dropped())
				urgent = c.router.Current() != route
			}
		case <-time.After(lease.RenewEvery):
		}
	}
}

// renewal is what came of asking for a lease.
type renewal struct {
	granted bool
	pause   time.Duration // until the next
}

// renew asks for a lease once.
func (c *Cluster) renew(ctx context.Context, route *route.Route, sender ids.Sender, urgent bool) renewal {
	asked := c.holder.Now()
	ctx, cancel := context.WithTimeout(ctx, lease.Duration) // Later, it would be worth nothing.
	defer cancel()
	renew := &clusterpb.Renew{Incarnation: uint64(sender.Incarnation), Version: uint64(c.config.Table.Version()), Urgent: urgent}
	reply, err := c.router.Try(ctx, route, &clusterpb.Request{Origin: c.network.Origin, Kind: &clusterpb.Request_Renew{Renew: renew}})
	if err != nil || c.learn(reply) != nil {
		return renewal{}
	}
	if reply.Verdict == clusterpb.Verdict_VERDICT_ENDED {
		c.holder.End(sender.Incarnation)
	}
	if reply.Verdict != clusterpb.Verdict_VERDICT_DONE {
		return renewal{}
	}
	c.feed.Want(ids.Version(reply.Version), route.Via)
	if c.feed.Await(ctx, ids.Version(reply.Version)) != nil {
		return renewal{}
	}
	c.noteGrant(reply)
	c.holder.Extend(sender.Incarnation, asked)
	return renewal{granted: true, pause: min(time.Duration(reply.RenewInMicros)*time.Microsecond, lease.RenewEvery)}
}

func (c *Cluster) noteGrant(grant *clusterpb.Reply) {
	if previous := c.lastGrant.Swap(grant); !slices.Equal(previous.GetVoters(), grant.Voters) {
		select {
		case c.votersChanged <- struct{}{}:
		default:
		}
	}
}

// resign spares the others the wait for our lease, if the catalog can be reached.
func (c *Cluster) resign(incarnation ids.Incarnation) {
	if !c.seesMajority() {
		return
	}
	ctx, cancel := context.WithTimeout(c.running, shutdownTimeout)
	defer cancel()
	_, _ = c.router.Call(ctx, &clusterpb.Request{Origin: c.network.Origin, Kind: &clusterpb.Request_Resign{Resign: uint64(incarnation)}})
}

func (c *Cluster) seesMajority() bool {
	voters, running := c.voters(), 0
	for _, voter := range voters {
		if member, _ := c.config.Table.Member(voter); member.Live && c.network.Reachable(voter) {
			running++
		}
	}
	return running > len(voters)/2
}

// explainWaiting logs once when the node has been without a lease for a while, and once when it has one again.
func (c *Cluster) explainWaiting(ctx context.Context) {
	for c.living.Err() == nil {
		changed := c.leaseChanged.Next()
		if c.Leased() {
			wake.On(ctx, changed)
			continue
		}
		brief, cancel := context.WithTimeout(ctx, patience)
		err := c.AwaitLease(brief)
		cancel()
		if err == nil || c.living.Err() != nil {
			continue
		}
		c.config.Logger.Warn("this node has no lease and confirms nothing: it needs a majority of the catalog's voters; "+
			"start the missing nodes or repair the network, or if a majority is lost for good, recover from a survivor",
			"unreachable", c.unreachable())
		if c.AwaitLease(ctx) == nil {
			c.config.Logger.Info("this node has a lease again")
		}
	}
}

func (c *Cluster) unreachable() (names []string) {
	for _, member := range c.Status().Members {
		if !member.Reachable {
			names = append(names, member.Name)
		}
	}
	return names
}
