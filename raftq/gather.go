package raftq

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// A client that waits for each answer, as a worker with a prefetch of 1 does, sends its next command just
// after the next entry has left, and so waits for two commits. If the entry waits for it, one commit
// serves all such clients. Only a sender that has always come back that soon is waited for.
const (
	// promptStreak is how often in a row it must have. Traffic that does not depend on answers seldom does.
	promptStreak = 8
	// longestGather bounds the wait where commits are slow.
	longestGather = 10 * time.Millisecond
)

// gathering says whether a leader's next entry should wait for more senders. The leader's mutex guards it.
type gathering struct {
	callers    []caller
	proposedAt time.Time
	commitTime time.Duration // a moving average
}

// caller is where one node's commands are.
type caller struct {
	node             ids.Node
	queued, proposed bool
	answeredAt       time.Time // zero once it has come back
	prompt           int       // the times in a row that it came back within patience
}

// patience is the longest wait that pays, since the sender would otherwise wait one commit more.
func (g *gathering) patience() time.Duration { return min(g.commitTime, longestGather) }

func (g *gathering) arrived(node ids.Node, now time.Time) {
	i := slices.IndexFunc(g.callers, func(c caller) bool { return c.node == node })
	if i < 0 {
		i, g.callers = len(g.callers), append(g.callers, caller{node: node})
	}
	c := &g.callers[i]
	switch {
	case c.answeredAt.IsZero():
	case now.Sub(c.answeredAt) < g.patience():
		c.prompt = min(c.prompt+1, 2*promptStreak)
	default:
		c.prompt /= 2 // One late return of a prompt sender is forgiven.
	}
	c.queued, c.answeredAt = true, time.Time{}
}

func (g *gathering) proposed(now time.Time) {
	g.proposedAt = now
	for i := range g.callers {
		c := &g.callers[i]
		c.proposed, c.queued = c.proposed || c.queued, false
	}
}

// committed is called when no entry is in flight any more.
func (g *gathering) committed(now time.Time) {
	g.commitTime += (now.Sub(g.proposedAt) - g.commitTime) / 8
	for i := range g.callers {
		c := &g.callers[i]
		if c.proposed && !c.queued {
			c.answeredAt = now
		}
		c.proposed = false
	}
}

// wait returns how much longer the entry should wait, unless a sender comes back first.
func (g *gathering) wait(now time.Time) (longest time.Duration) {
	for _, c := range g.callers {
		if c.prompt >= promptStreak && !c.answeredAt.IsZero() {
			longest = max(longest, g.patience()-now.Sub(c.answeredAt))
		}
	}
	return longest
}
