package budget

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// Account is one client's entry in a Budget, and is safe for concurrent use, except that calls of
// Reserve must not overlap. Its owner ends by bringing every figure back to zero.
type Account struct {
	budget *Budget
	// The accepted bytes, exactly, as given to Hold and to Add.
	held, added atomic.Int64

	// In bytes, a multiple of Unit. Only the budget changes these and the rest.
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
	granted := a.budget.enqueue(a, roundDown(arriving))
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		a.budget.dequeue(a)
		return ctx.Err()
	}
}

// Hold records what the owner has now. It never waits, so it can only lower the arriving bytes.
func (a *Account) Hold(arriving, accepted int) {
	a.held.Store(int64(accepted))
	a.record(roundDown(arriving))
}

// Add changes the accepted bytes, beside those given to Hold.
func (a *Account) Add(accepted int) {
	a.added.Add(int64(accepted))
	a.record(math.MaxInt)
}

// record loops because another caller may have changed a figure and, seeing the old total, left.
func (a *Account) record(arriving int) {
	accepted := func() int { return roundDown(int(a.held.Load() + a.added.Load())) }
	for reserved, recorded := a.figures(); arriving < reserved || accepted() != recorded; reserved, recorded = a.figures() {
		a.budget.update(a, arriving, accepted)
	}
}

// InTheWay reports whether the account has arriving bytes while others wait and the reserve is full.
// If its client has stopped sending, only ending that client makes room.
func (a *Account) InTheWay() bool { return a.arriving.Load() > 0 && a.budget.exhausted() }
