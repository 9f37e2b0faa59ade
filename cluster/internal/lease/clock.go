package lease

import (
	"sync/atomic"
	"time"
)

// jumpSize is the least change in the wall clock's lead that counts as a jump, and not as the time between two readings.
const jumpSize = time.Millisecond

// Instant is a reading of the clock that leases run on. Unlike Go's own, it goes on while the machine is suspended.
type Instant time.Duration

// clock is Go's monotonic clock plus the time spent suspended. To ask the system for that would add a
// system call to every publish. But a suspension also makes the wall clock jump ahead of the monotonic
// one, so it is asked only after a jump.
type clock struct {
	read      func() (awake, wall time.Duration)
	suspended func() time.Duration
	known     atomic.Pointer[offsets]
}

type offsets struct{ wall, suspended time.Duration }

func newClock() *clock {
	epoch := time.Now()
	return &clock{suspended: timeSuspended, read: func() (awake, wall time.Duration) {
		now := time.Now()
		return now.Sub(epoch), time.Duration(now.UnixNano())
	}}
}

func (c *clock) now() Instant {
	for {
		known := c.known.Load()
		awake, wall := c.read()
		if known != nil && (wall-awake-known.wall).Abs() < jumpSize {
			return Instant(awake + known.suspended)
		}
		next := &offsets{wall: wall - awake, suspended: c.suspended()}
		if known != nil {
			next.suspended = max(next.suspended, known.suspended) // It is measured a little long.
		}
		c.known.CompareAndSwap(known, next)
	}
}
