package budget

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Unit is the step in which bytes are counted, rounded down. Ordinary traffic thus takes no lock.
	Unit = 256 << 10

	// limit is the bytes at which nothing more is admitted. A message on its way to the disk and to
	// two peers exists in several copies, so the memory is a multiple of this.
	limit = 48 << 20
	// maxShare is the most that one account counts for. Its owner's own limits bound the rest.
	maxShare = limit / 2
	// reserveLimit is the bytes at which no more accounts move to the reserve. What stands still has one copy.
	reserveLimit = 128 << 20

	// An account stands still once its figures have not changed for this long: slowClient if it
	// waits for its client, and else slowQueue, which outlasts an election.
	slowClient = time.Second
	slowQueue  = 5 * time.Second
	// sweepInterval is how often a short budget looks for such accounts.
	sweepInterval = 250 * time.Millisecond
)

// Budget is one node's. The zero value is ready to use, and it is safe for concurrent use.
type Budget struct {
	short atomic.Bool

	mu       sync.Mutex
	moving   map[*Account]struct{} // those that hold something and are not in the reserve
	used     int                   // bytes that they count for
	accepted int                   // the part of used that needs no client to drain
	reserve  int                   // bytes of the accounts that stand still
	waiting  []*Account            // oldest first
	// overdrawn may reserve beyond the limit until it has nothing arriving. Clients that hold some
	// room and need more, for a transaction or for interleaved bodies, would otherwise deadlock.
	overdrawn *Account
	sweeping  bool
}

// Short reports whether owners of a Unit or more of accepted bytes must take on no more.
func (b *Budget) Short() bool { return b.short.Load() }

// Within reports whether bytes are below one of an owner's bounds. Those shrink to a Unit while the
// budget is short, so everybody still advances, and a quiet client notices nothing.
func (b *Budget) Within(bytes, bound int) bool { return bytes < Unit || bytes < bound && !b.Short() }

func (b *Budget) enqueue(a *Account, wanted int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	a.wanted, a.granted = wanted, make(chan struct{})
	b.waiting = append(b.waiting, a)
	if b.overdrawn == a {
		b.grant(len(b.waiting) - 1)
	}
	b.admit()
	return a.granted
}

func (b *Budget) dequeue(a *Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(other *Account) bool { return other == a })
}

func (b *Budget) update(a *Account, arriving int, accepted func() int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set(a, min(arriving, int(a.arriving.Load())), accepted())
	b.admit()
}

func (b *Budget) exhausted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0 && b.reserve >= reserveLimit
}

// set changes an account's figures, which also takes it out of the reserve.
func (b *Budget) set(a *Account, arriving, accepted int) {
	b.count(a, -1)
	a.arriving.Store(int64(arriving))
	a.accepted.Store(int64(accepted))
	a.still, a.changed = false, time.Now()
	b.count(a, +1)
	if b.overdrawn == a && arriving == 0 {
		b.overdrawn = nil
	}
}

// count adds an account to the totals, or with a sign of -1 takes it out of them.
func (b *Budget) count(a *Account, sign int) {
	arriving, accepted := a.figures()
	if a.still {
		b.reserve += sign * (arriving + accepted)
		return
	}
	b.used += sign * min(arriving+accepted, maxShare)
	b.accepted += sign * min(accepted, maxShare)
	if sign < 0 || arriving+accepted == 0 {
		delete(b.moving, a)
		return
	}
	if b.moving == nil {
		b.moving = map[*Account]struct{}{}
	}
	b.moving[a] = struct{}{}
}

// admit grants what can be granted. It follows every change.
func (b *Budget) admit() {
	for len(b.waiting) > 0 && b.used < limit {
		b.grant(0)
	}
	if b.overdrawn == nil && b.accepted < limit {
		if i := slices.IndexFunc(b.waiting, func(a *Account) bool { return a.arriving.Load() > 0 }); i >= 0 {
			b.overdrawn = b.waiting[i]
			b.grant(i)
		}
	}
	b.short.Store(b.used >= limit)
	if b.used >= limit && !b.sweeping {
		b.sweeping = true
		time.AfterFunc(sweepInterval, b.sweep)
	}
}

func (b *Budget) grant(place int) {
	a := b.waiting[place]
	b.waiting = slices.Delete(b.waiting, place, place+1)
	b.set(a, a.wanted, int(a.accepted.Load()))
	close(a.granted)
}

// sweep moves the accounts that stand still to the reserve, while that has room.
func (b *Budget) sweep() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for a := range b.moving {
		patience := slowQueue
		if a.arriving.Load() > 0 {
			patience = slowClient
		}
		if b.reserve < reserveLimit && time.Since(a.changed) >= patience {
			b.count(a, -1)
			a.still = true
			b.count(a, +1)
		}
	}
	b.sweeping = false
	b.admit()
}
