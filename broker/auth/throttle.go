package auth

import (
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// The answer to a failed login waits for firstDelay, and twice as long with each further one.
	firstDelay   = 50 * time.Millisecond
	longestDelay = 2 * time.Second
	// A guesser need not wait for answers. So after freeFailures, attempts are checked only every
	// turnInterval, right or wrong, and one whose turn is further off than longestDelay is refused.
	freeFailures = 10
	turnInterval = 100 * time.Millisecond
	// forgetAfter without a failure clears a caller's record.
	forgetAfter = time.Minute
	// maxRecords bounds memory. The caller who failed longest ago is forgotten first.
	maxRecords = 16 << 10
)

// caller has the name too, so that one bad client behind a proxy does not slow the other users.
type caller struct {
	address netip.Addr
	name    string
}

type record struct {
	failures           int
	failedAt, nextTurn time.Time
}

type throttle struct {
	mu      sync.Mutex
	records *simplelru.LRU[caller, *record]
}

func newThrottle() *throttle {
	records, _ := simplelru.NewLRU[caller, *record](maxRecords, nil) // Only a size of zero fails.
	return &throttle{records: records}
}

// turn returns how long an attempt must wait before it is checked.
func (t *throttle) turn(who caller) (wait time.Duration, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.recent(who)
	if r == nil || r.failures < freeFailures {
		return 0, true
	}
	if wait = max(0, time.Until(r.nextTurn)); wait > longestDelay {
		return 0, false
	}
	r.nextTurn = time.Now().Add(wait + turnInterval)
	return wait, true
}

// fail records a failure and returns how long its answer must wait.
func (t *throttle) fail(who caller) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.recent(who)
	if r == nil {
		r = &record{}
	}
	who.name = strings.Clone(who.name) // It may share memory with the password.
	t.records.Add(who, r)
	r.failures, r.failedAt = r.failures+1, time.Now()
	return min(firstDelay<<min(r.failures-1, freeFailures), longestDelay)
}

func (t *throttle) recent(who caller) *record {
	if r, ok := t.records.Peek(who); ok && time.Since(r.failedAt) < forgetAfter {
		return r
	}
	return nil
}
