package broker

import (
	"sync"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

// wakeQueue runs a front's wake functions in turn, on a goroutine that exists only while there are any.
// Whoever asks for a wake never waits for the front. No function runs twice at once.
type wakeQueue struct {
	tasks *wake.Tasks

	mu          sync.Mutex
	first, last *waker
	idle        waker  // runs when the queue has emptied
	current     uint64 // the number of the goroutine that serves the queue, or 0
	started     uint64
	goroutines  int // with those that were left behind in a function that blocks
	stuckTicks  int
}

// waker is a function's entry in a wakeQueue, which alone touches it.
type waker struct {
	run          func()
	due, running bool
	next         *waker
}

const (
	// A function that has run for this many ticks is left behind, and a new goroutine serves the others.
	maxStuckTicks = 2
	// maxWakeGoroutines bounds the bodies that one connection loads at once. Further functions wait.
	maxWakeGoroutines = 8
)

func (q *wakeQueue) setIdle(run func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.idle.run = run
}

// attach sets a waker's function, and runs it if a wake came earlier.
func (q *wakeQueue) attach(w *waker, run func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	attached := w.run != nil
	if w.run = run; w.due && !attached {
		q.push(w)
	}
}

// wake has the function run once more, after this call.
func (q *wakeQueue) wake(w *waker) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(w)
}

func (q *wakeQueue) add(w *waker) {
	if !w.due {
		if w.due = true; w.run != nil && !w.running {
			q.push(w)
		}
	}
}

func (q *wakeQueue) push(w *waker) {
	if q.first == nil {
		q.first = w
	} else {
		q.last.next = w
	}
	if q.last = w; q.current == 0 {
		q.start()
	}
}

func (q *wakeQueue) start() {
	q.started++
	number := q.started
	q.current, q.stuckTicks = number, 0
	q.goroutines++
	q.tasks.GoOften(func() { q.serve(number) })
}

func (q *wakeQueue) serve(number uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.current == number && q.first != nil {
		w, run := q.first, q.first.run
		if q.first, w.next = w.next, nil; q.first == nil {
			q.last = nil
		}
		w.due, w.running, q.stuckTicks = false, true, 0
		q.mu.Unlock()
		run()
		q.mu.Lock()
		if w.running = false; w.due {
			q.push(w)
		}
		if q.first == nil && w != &q.idle {
			q.add(&q.idle)
		}
	}
	if q.goroutines--; q.current == number {
		q.current = 0
	}
}

func (q *wakeQueue) tick() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stuckTicks++; q.first != nil && q.stuckTicks >= maxStuckTicks && q.goroutines < maxWakeGoroutines {
		q.start()
	}
}
