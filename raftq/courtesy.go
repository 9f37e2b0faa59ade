package raftq

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

// A replay can keep every core busy, and each step of a commit would then wait for its turn on one.
// So a reader that is catching up rests while queues commit, for a time that it has earned by reading.
const (
	restStep    = 4 * time.Millisecond // a commit and its confirm
	restPerMiB  = 2 * time.Millisecond // so busy queues still leave each reader hundreds of MB/s
	mostRestDue = 20 * time.Millisecond
)

// courtesy is one reader's account of that.
type courtesy struct {
	seen uint64
	due  time.Duration
}

// giveWay is called with the size of the last read, and a count of the steps that queues' commits have taken.
func (c *courtesy) giveWay(ctx context.Context, read int, commits *atomic.Uint64) {
	if read < readBytes {
		return
	}
	c.due = min(c.due+restPerMiB*time.Duration(read)>>20, mostRestDue)
	for now := commits.Load(); now != c.seen && c.due >= restStep; now = commits.Load() {
		c.seen, c.due = now, c.due-restStep
		wake.Sleep(ctx, restStep, nil)
	}
}
