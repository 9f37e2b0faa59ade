package logging

import (
	"maps"
	"sync"
	"time"
)

// maxSubjects bounds the subjects of a throttle in one interval. Lines about further ones are left out.
const maxSubjects = 256

// Throttle lets through the first Burst lines about each subject in each Interval. It is safe for concurrent use.
type Throttle[Subject comparable] struct {
	Burst    int
	Interval time.Duration

	mu      sync.Mutex
	windows map[Subject]window
}

type window struct {
	began time.Time
	lines int
}

// Allow reports whether to write a line.
func (t *Throttle[Subject]) Allow(subject Subject) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(t.windows, func(_ Subject, w window) bool { return now.Sub(w.began) >= t.Interval })
	w, known := t.windows[subject]
	if w.lines >= t.Burst || !known && len(t.windows) >= maxSubjects {
		return false
	}
	if !known {
		w.began = now
	}
	if w.lines++; t.windows == nil {
		t.windows = map[Subject]window{}
	}
	t.windows[subject] = w
	return true
}
