package logging

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxQueuedBytes is some 5,000 lines. Further ones are dropped and counted.
	maxQueuedBytes = 1 << 20
	// closeTime is how long Close waits for a reader that has stalled.
	closeTime = time.Second
)

// Queue is a writer of whole lines that never waits for its reader. It is safe for concurrent use.
type Queue struct {
	work chan struct{}
	done chan struct{}
	json atomic.Bool

	mu              sync.Mutex
	queued          []byte
	dropped, untold uint64 // lines
	closed          bool
}

// NewQueue passes lines on to a writer until Close.
func NewQueue(to io.Writer) *Queue {
	q := &Queue{work: make(chan struct{}, 1), done: make(chan struct{})}
	go q.run(to)
	return q
}

func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.untold > 0 || len(q.queued) >= maxQueuedBytes {
		q.dropped, q.untold = q.dropped+1, q.untold+1
		return len(line), nil
	}
	q.queued = append(q.queued, line...)
	select {
	case q.work <- struct{}{}:
	default:
	}
	return len(line), nil
}

// SpeakJSON has the queue's own lines written as JSON.
func (q *Queue) SpeakJSON() { q.json.Store(true) }

// Dropped counts the lines that found the queue full.
func (q *Queue) Dropped() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

// Close writes what is queued, unless the reader has stalled.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	close(q.work)
	q.mu.Unlock()
	select {
	case <-q.done:
	case <-time.After(closeTime):
	}
}

func (q *Queue) run(to io.Writer) {
	defer close(q.done)
	for range q.work {
		q.mu.Lock()
		lines, untold := q.queued, q.untold
		q.queued, q.untold = nil, 0
		q.mu.Unlock()
		if untold > 0 {
			layout := "time=%s level=WARN msg=%q lines=%d\n"
			if q.json.Load() {
				layout = `{"time":%q,"level":"WARN","msg":%q,"lines":%d}` + "\n"
			}
			lines = fmt.Appendf(lines, layout, time.Now().Format("2006-01-02T15:04:05.000Z07:00"), "log lines were dropped, because nothing read them", untold)
		}
		_, _ = to.Write(lines) // There is nowhere to report that.
	}
}
