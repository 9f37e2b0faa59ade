package wake

import (
	"context"
	"sync/atomic"
)

// Turn lets operations that wait for the network run one at a time. Unlike a mutex it guards no data,
// and whoever waits for it can give up. The zero value is free.
type Turn struct {
	taken atomic.Bool
	freed Signal
}

// Take reports false, and takes nothing, if ctx ends while another has the turn.
func (t *Turn) Take(ctx context.Context) bool {
	return t.freed.Await(ctx, func() bool { return t.taken.CompareAndSwap(false, true) })
}

// Release ends the turn.
func (t *Turn) Release() {
	t.taken.Store(false)
	t.freed.Fire()
}
