package broker

import (
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// tally counts recent publishes by key, over the present window and the one before. The zero value is ready.
type tally[Key comparable] struct {
	mu      sync.Mutex
	window  time.Duration // the start of the present one, by the registry's clock
	began   time.Duration // the first publish after a pause
	windows [2]map[Key]uint64
}

const (
	tallyWindow = 5 * time.Second
	// maxTallied bounds the keys of one window. Further ones go uncounted.
	maxTallied = 16 << 10
)

func (t *tally[Key]) turn(now time.Duration) {
	switch start := now.Truncate(tallyWindow); {
	case start <= t.window:
	case start == t.window+tallyWindow:
		t.window, t.windows = start, [2]map[Key]uint64{nil, t.windows[0]}
	default:
		t.window, t.windows = start, [2]map[Key]uint64{}
	}
}

func (t *tally[Key]) empty() bool { return t.windows[0] == nil && t.windows[1] == nil }

// add needs the mutex, and age is 0 for the present window.
func (t *tally[Key]) add(now time.Duration, age int, key Key, n uint64) {
	if t.empty() {
		t.began = now
	}
	if t.windows[age] == nil {
		t.windows[age] = map[Key]uint64{}
	}
	if counts := t.windows[age]; len(counts) < maxTallied || counts[key] > 0 {
		counts[key] += n
	}
}

// rates returns the publishes per second of the wanted keys.
func (t *tally[Key]) rates(now time.Duration, wanted func(Key) bool) (rates map[Key]float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turn(now)
	span := max(now-max(t.window-tallyWindow, t.began), time.Second)
	for _, counts := range t.windows {
		for key, n := range counts {
			if !wanted(key) {
				continue
			}
			if rates == nil {
				rates = map[Key]float64{}
			}
			rates[key] += float64(n) / span.Seconds()
		}
	}
	return rates
}

// tidy frees what is too old, and reports whether anything is left.
func (t *tally[Key]) tidy(now time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turn(now)
	return !t.empty()
}

func (c *Conn) countPublishes(n int, queues ...*topology.Queue) {
	t, now := &c.published, c.broker.registry.time()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turn(now)
	for _, q := range queues {
		t.add(now, 0, q.ID, uint64(n))
	}
}

// handOverTally keeps a closing connection's publishes under its client, so that one which connects for
// every message shows too.
func (c *Conn) handOverTally() {
	r := &c.broker.registry
	now := r.time()
	c.published.mu.Lock()
	c.published.turn(now)
	windows, began := c.published.windows, c.published.began
	c.published.windows = [2]map[ids.Queue]uint64{}
	c.published.mu.Unlock()
	if windows[0] == nil && windows[1] == nil {
		return
	}
	client, gone := c.client().Closed(), &r.publishedByGone
	gone.mu.Lock()
	defer gone.mu.Unlock()
	gone.turn(now)
	for age, counts := range windows {
		for q, n := range counts {
			gone.add(now, age, clientOfQueue{client, q}, n)
		}
	}
	gone.began = min(gone.began, began)
}
