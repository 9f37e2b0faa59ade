package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// A member that returns with an empty directory and no --join may found a cluster before its peers call.
// When they do, it takes no more messages, and goes back to them as soon as it holds none.

// claimCheck is how often the node looks for a claim, and then whether its queues are empty.
const claimCheck = 500 * time.Millisecond

func (n *Node) watchClaim() error {
	if len(n.config.Join) > 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for blocked, ticks := false, time.Tick(claimCheck); ; {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
			if err := n.claimed(); err != nil && !blocked {
				blocked = true
				n.logger.Error(err.Error())
				n.alarms.RaiseWrongCluster()
			} else if blocked && n.holdsNothing() {
				n.fail(cluster.ErrChangesCluster)
			}
		}
	}()
	n.atClose(func() error {
		cancel()
		<-done
		// Its clients are gone by now, so no message can be confirmed after this look.
		n.givesIn.Store(n.cluster.Claim() != nil && n.holdsNothing())
		return nil
	})
	return nil
}

// claimed explains a claim, if there is one.
func (n *Node) claimed() error {
	claim := n.cluster.Claim()
	if claim == nil {
		return nil
	}
	return fmt.Errorf("this node started empty and founded a cluster, but it belongs to that of node %q: "+
		"it takes no publishes, and joins that cluster once its queues are consumed or purged", claim.Claimant())
}

func (n *Node) holdsNothing() bool {
	reports, queues := n.queues.Reports(), 0
	for range n.table.Queues() {
		queues++
	}
	return n.cluster.Leased() && len(reports) >= queues &&
		!slices.ContainsFunc(reports, func(r queue.Report) bool { return r.Counts.Messages()+r.Counts.DeadLetters > 0 })
}

// giveIn runs when all but the directory is closed.
func (n *Node) giveIn() error {
	if !n.givesIn.Load() {
		return nil
	}
	n.logger.Warn("dropping the cluster that this node founded by mistake, which holds no messages")
	return n.directory.GiveIn(n.cluster.Claim())
}
