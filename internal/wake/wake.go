// Package wake holds the few ways in which goroutines wait for each other.
package wake

import (
	"context"
	"sync/atomic"
	"time"
)

// Signal wakes any number of waiters, and costs an atomic load while there are none. The zero value is ready.
type Signal struct {
	next atomic.Pointer[chan struct{}]
}

// Next returns a channel that the next Fire closes. Take it before checking the condition.
func (s *Signal) Next() <-chan struct{} {
	for {
		if next := s.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		s.next.CompareAndSwap(nil, &next)
	}
}

// Fire wakes all who wait.
func (s *Signal) Fire() {
	if s.next.Load() != nil {
		if next := s.next.Swap(nil); next != nil {
			close(*next)
		}
	}
}

// Await reports whether the condition came to hold before ctx ended. It looks again after each Fire.
func (s *Signal) Await(ctx context.Context, holds func() bool) bool { return s.await(ctx, nil, holds) }

// AwaitFor is Await with a time limit.
func (s *Signal) AwaitFor(ctx context.Context, limit time.Duration, holds func() bool) bool {
	if holds() {
		return true
	}
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	return s.await(ctx, timeout.C, holds)
}

func (s *Signal) await(ctx context.Context, timeout <-chan time.Time, holds func() bool) bool {
	for !holds() {
		fired := s.Next()
		if holds() {
			break
		}
		select {
		case <-fired:
		case <-timeout:
			return holds()
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// Sleep waits for the duration or for early, which may be nil. It returns false once ctx has ended.
func Sleep(ctx context.Context, duration time.Duration, early <-chan struct{}) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-early:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// On waits for event. It returns false once ctx has ended.
func On(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// UntilTick returns the time to the next multiple of period on the wall clock. Periodic work goes by it, so
// that an idle process wakes once for all of it. A clock that jumps makes one tick half as long or half again.
func UntilTick(period time.Duration) time.Duration {
	now := time.Now()
	return now.Add(period).Round(period).Sub(now)
}
