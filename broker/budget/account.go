package budget

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// Account is one client's part of a Budget. Its owner ends with Hold(0, 0). Calls of Hold must not
// overlap each other, nor must those of Reserve.
type Account struct {
	budget *Budget
	// In bytes, a multiple of Unit. They change under the budget's mutex, which guards the rest.
	arriving, accepted atomic.Int64

	changed time.Time
	still   bool // it is counted in the reserve
	wanted  int  // arriving bytes, while it waits
	granted chan struct{}
}

// Open returns an account that holds nothing.
func (b *Budget) Open() *Account { return &Account{budget: b} }

func roundDown(bytes int) int { return bytes / Unit * Unit }

func (a *Account) figures() (arriving, accepted int) {
	return int(a.arriving.Load()), int(a.accepted.Load())
}

// Covers reports whether so many arriving bytes in all need no call of Reserve.
func (a *Account) Covers(arriving int) bool { return roundDown(arriving) <= int(a.arriving.Load()) }

// Reserve waits until the account may have so many arriving bytes in all. It fails only when ctx ends.
func (a *Account) Reserve(ctx context.Context, arriving int) error {
	if a.Covers(arriving) {
		return nil
	}
	b, granted := a.budget, make(chan struct{})
	b.mu.Lock()
	a.wanted, a.granted = roundDown(arriving), granted
	b.waiting = append(b.waiting, a)
	if b.overdrawn == a {
		b.grant(len(b.waiting) - 1)
	}
	b.admit()
	b.mu.Unlock()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(other *Account) bool { return other == a })
	return ctx.Err()
}

// Hold records what the owner has now. It never waits, so it can only lower the arriving bytes.
func (a *Account) Hold(arriving, accepted int) {
	arriving, accepted = roundDown(arriving), roundDown(accepted)
	if reserved, recorded := a.figures(); arriving >= reserved && accepted == recorded {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.set(a, min(arriving, int(a.arriving.Load())), accepted)
	b.admit()
}

// InTheWay reports whether the account has arriving bytes while others wait and the reserve is full.
// If its client has stopped sending, only ending that client makes room.
func (a *Account) InTheWay() bool {
	if a.arriving.Load() == 0 {
		return false
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0 && b.reserve >= reserveLimit
}
