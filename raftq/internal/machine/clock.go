package machine

import (
	"math"

	"github.com/trefoil-mq/trefoil/internal/format"
)

// instant is a time on a queue's own clock: milliseconds since its first entry.
type instant uint64

const (
	never instant = math.MaxUint64
	// horizon, 146 million years, caps the clock and every span added to it, so that no sum overflows.
	horizon = 1 << 62
	// maxSkew is the largest step back, in milliseconds, that the clock waits out. Leaders whose clocks
	// differ would otherwise add that difference each time the lead came round.
	maxSkew = 60_000
)

func (t instant) after(milliseconds uint64) instant { return t + instant(min(milliseconds, horizon)) }

// clock follows the leaders' wall clocks forwards only. It adds up their steps instead of keeping
// their maximum, so that time goes on passing after a wall clock has jumped ahead and come back.
type clock struct {
	now  instant
	wall int64 // Unix milliseconds, from the latest entry that was not waited out
	// behind is how far the wall clock has stepped back and not yet returned, in milliseconds.
	behind uint64
}

// advance takes an entry's time. From the second level, a step forward that makes up most of an
// earlier step back is the clock's return, and only the rest of it is time that has passed.
func (c *clock) advance(wall int64, level format.Level) {
	if wall > c.wall {
		step := uint64(wall) - uint64(c.wall)
		if step > c.behind/2 {
			returned := min(step, c.behind)
			step, c.behind = step-returned, c.behind-returned
		}
		c.now = min(c.now.after(step), horizon)
	} else if back := uint64(c.wall) - uint64(wall); back <= maxSkew {
		return
	} else if level >= format.Second {
		c.behind = min(c.behind+min(back, horizon), horizon)
	}
	c.wall = wall
}

// wallAt returns what the latest entry's wall clock will show at t, or its reading if t has passed.
func (c *clock) wallAt(t instant) int64 {
	wall := c.wall + int64(min(max(t, c.now)-c.now, horizon))
	if wall < c.wall {
		return math.MaxInt64
	}
	return wall
}
