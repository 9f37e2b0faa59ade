package raftq

import (
	"context"
	"sync/atomic"
	"time"
)

// backoff spaces out attempts at something that should soon succeed.
type backoff struct{ last time.Duration }

const (
	firstBackoff   = 5 * time.Millisecond
	longestBackoff = time.Second
)

// wait pauses, for less if cut fires. It reports false when ctx has ended.
func (b *backoff) wait(ctx context.Context, cut <-chan struct{}) bool {
	b.last = min(max(2*b.last, firstBackoff), longestBackoff)
	select {
	case <-time.After(b.last):
	case <-cut:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// moment is a time on the monotonic clock that can be shared without a lock, once it has begun.
type moment struct {
	base  time.Time
	after atomic.Int64
}

func (m *moment) begin() { m.base = time.Now() }

func (m *moment) mark() { m.after.Store(int64(time.Since(m.base))) }

func (m *moment) age() time.Duration { return time.Since(m.base) - time.Duration(m.after.Load()) }
