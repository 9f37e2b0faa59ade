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

	once  sync.Once
	work  chan func() // to the goroutines that GoOften has left waiting
	spare atomic.Int32
}

// maxSpare bounds those goroutines.
const maxSpare = 16

// Go runs the task, and reports false if it is too late for that.
func (t *Tasks) Go(task func()) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.closed {
		t.running.Go(task)
	}
	return !t.closed
}

// GoOften is Go for tasks that come thousands of times a second. It reuses goroutines, whose stacks have grown already.
func (t *Tasks) GoOften(task func()) {
	t.once.Do(t.open)
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed {
		return
	}
	select {
	case t.work <- task:
	default:
		t.running.Go(func() { t.serve(task) })
	}
}

func (t *Tasks) open() { t.work = make(chan func()) }

func (t *Tasks) serve(task func()) {
	for task != nil {
		task()
		if task = nil; t.spare.Add(1) <= maxSpare {
			task = <-t.work
		}
		t.spare.Add(-1)
	}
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
	t.once.Do(t.open)
	t.mu.Lock()
	if !t.closed {
		close(t.work)
	}
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}
