package links

import (
	"math/rand/v2"
	"time"
)

const (
	// The pause after a failure doubles backoffSteps times, up to the longest.
	backoffSteps = 5
	// longestRefusalPause is short, since a full queue may have room again at any moment.
	longestRefusalPause = time.Second
)

// backoff paces one link's attempts. It belongs to the runner's goroutine.
type backoff struct {
	longest  time.Duration
	failures int
	failedAt time.Time
}

// next is shortened by up to a quarter, so that the links to one broker do not all return at once.
func (b *backoff) next(longest time.Duration) time.Duration {
	if time.Since(b.failedAt) > time.Minute+2*longest {
		b.reset()
	}
	pause := longest >> max(backoffSteps-b.failures, 0)
	b.failures, b.failedAt = b.failures+1, time.Now()
	return pause - rand.N(pause/4)
}

func (b *backoff) reset() { b.failures = 0 }
