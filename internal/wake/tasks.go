package wake

import (
	"sync"
	"sync/atomic"
)

// Tasks owns goroutines. Unlike a bare WaitGroup, it lets callbacks race with Wait. The zero value is ready.
type Tasks struct {
	mu      sync.RWMutex
	closed  bool
	running sync.WaitGroup
}

// Go runs the task, and reports false if it is too late for that.
func (t *Tasks) Go(task func()) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.closed {
		t.running.Go(task)
	}
	return !t.closed
}

// GoOnce runs the task unless an earlier one with the same flag is still running.
func (t *Tasks) GoOnce(busy *atomic.Bool, task func()) {
	if busy.CompareAndSwap(false, true) {
		t.Go(func() {
			defer busy.Store(false)
			task()
		})
	}
}

// Wait refuses further tasks, and waits for those that run.
func (t *Tasks) Wait() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}
