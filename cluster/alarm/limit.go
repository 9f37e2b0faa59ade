package alarm

import (
	"math"
	"sync/atomic"
	"time"
)

// rereadEvery is how soon a limit follows a container that was resized.
const rereadEvery = 5 * time.Second

// Limit is a number of bytes or, as RabbitMQ's relative limits are, a share of the available memory.
type Limit struct {
	Bytes uint64
	Share float64
}

// followedLimit is a Limit in bytes. Only the monitor's goroutine updates it.
type followedLimit struct {
	asked     Limit
	available func() uint64
	readAt    time.Time
	current   atomic.Uint64
}

func follow(asked Limit, p probes) *followedLimit {
	l := &followedLimit{asked: asked, available: p.memoryAvailable}
	l.current.Store(asked.Bytes)
	return l
}

func (l *followedLimit) bytes() uint64 { return l.current.Load() }

func (l *followedLimit) update(now time.Time) uint64 {
	if l.asked.Share > 0 && now.Sub(l.readAt) >= rereadEvery {
		l.readAt = now
		l.current.Store(uint64(min(l.asked.Share*float64(l.available()), math.MaxInt64)))
	}
	return l.bytes()
}
