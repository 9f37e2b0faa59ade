// Package wake holds the few ways in which the cluster's goroutines wait for each other.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal wakes any number of waiters. Take Next before checking the condition, then wait on it.
// The zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes all who wait.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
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
