package raftq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// signal wakes everyone who waits for a condition. It costs an atomic load while nobody does.
type signal struct {
	waiters atomic.Pointer[chan struct{}]
}

func (s *signal) fire() {
	if s.waiters.Load() != nil {
		if waiters := s.waiters.Swap(nil); waiters != nil {
			close(*waiters)
		}
	}
}

func (s *signal) next() <-chan struct{} {
	for {
		if waiters := s.waiters.Load(); waiters != nil {
			return *waiters
		}
		waiters := make(chan struct{})
		s.waiters.CompareAndSwap(nil, &waiters)
	}
}

// await reports whether the condition came to hold within the limit.
func (s *signal) await(ctx context.Context, limit time.Duration, holds func() bool) bool {
	if holds() {
		return true
	}
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	for {
		fired := s.next()
		if holds() {
			return true
		}
		select {
		case <-fired:
		case <-timeout.C:
			return holds()
		case <-ctx.Done():
			return false
		}
	}
}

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

// tasks owns a host's goroutines. Unlike a bare WaitGroup, it lets callbacks race with Close.
type tasks struct {
	mu      sync.RWMutex
	closed  bool
	running sync.WaitGroup
}

// start runs the task, unless the host is closing.
func (t *tasks) start(task func()) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.closed {
		t.running.Go(task)
	}
}

// startOnce runs the task unless an earlier one with the same flag is still running.
func (t *tasks) startOnce(busy *atomic.Bool, task func()) {
	if busy.CompareAndSwap(false, true) {
		t.start(func() {
			defer busy.Store(false)
			task()
		})
	}
}

func (t *tasks) wait() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}

// moment is a time on the monotonic clock that can be shared without a lock, once it has begun.
type moment struct {
	base  time.Time
	after atomic.Int64
}

func (m *moment) begin() { m.base = time.Now() }

func (m *moment) mark() { m.after.Store(int64(time.Since(m.base))) }

func (m *moment) age() time.Duration { return time.Since(m.base) - time.Duration(m.after.Load()) }
