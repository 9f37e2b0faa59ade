package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const large = 16 << 20

// inBubble gives a test a budget, and fails it if anything is still counted at its end.
func inBubble(t *testing.T, test func(t *testing.T, b *Budget, open func() *Account)) {
	synctest.Test(t, func(t *testing.T) {
		var b Budget
		var all []*Account
		test(t, &b, func() *Account {
			all = append(all, b.Open())
			return all[len(all)-1]
		})
		for _, a := range all {
			a.Hold(0, 0)
		}
		time.Sleep(sweepInterval)
		synctest.Wait()
		if b.used != 0 || b.accepted != 0 || b.reserve != 0 || len(b.moving)+len(b.waiting) > 0 || b.overdrawn != nil || b.Short() || b.sweeping {
			t.Errorf("left over: %+v", &b)
		}
	})
}

// waitFor reserves, and returns how long that took. It gives up after an hour.
func waitFor(a *Account, arriving int) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	began := time.Now()
	_ = a.Reserve(ctx, arriving)
	return time.Since(began)
}

func TestBodiesAreAdmittedInOrderAsRoomComesFree(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *Budget, open func() *Account) {
		admitted := make(chan *Account, 50)
		var accounts []*Account
		for range cap(admitted) {
			a := open()
			accounts = append(accounts, a)
			go func() { waitFor(a, large); admitted <- a }()
			synctest.Wait()
		}
		for i, a := range accounts {
			if want := min(limit/large, len(accounts)-i); len(admitted) != want || <-admitted != a {
				t.Fatalf("body %d is not the first of %d admitted", i, want)
			}
			a.Hold(0, large)
			synctest.Wait()
			if len(admitted) >= limit/large {
				t.Fatal("a body that awaits its queue has made room")
			}
			a.Hold(0, 0)
			synctest.Wait()
		}
	})
}

func TestSmallMessagesNeverWait(t *testing.T) {
	inBubble(t, func(t *testing.T, b *Budget, open func() *Account) {
		for range 100 {
			open().Hold(0, large)
		}
		if waited := waitFor(open(), Unit-1); waited > 0 || !b.Short() {
			t.Errorf("waited %v; short: %v", waited, b.Short())
		}
	})
}

func TestOneClientCannotFillTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T, b *Budget, open func() *Account) {
		greedy := open()
		waitFor(greedy, 10*limit)
		greedy.Hold(10*limit, 10*limit)
		if waited := waitFor(open(), large); waited > 0 || b.Short() {
			t.Errorf("waited %v; short: %v", waited, b.Short())
		}
	})
}

func TestWhatStandsStillMakesWay(t *testing.T) {
	for name, c := range map[string]struct {
		hold     func(*Account)
		patience time.Duration
	}{
		"a stalled client": {func(a *Account) { waitFor(a, large) }, slowClient},
		"a stuck queue":    {func(a *Account) { a.Hold(0, large) }, slowQueue},
	} {
		inBubble(t, func(t *testing.T, _ *Budget, open func() *Account) {
			for range limit / large {
				c.hold(open())
			}
			if waited := waitFor(open(), large); waited < c.patience || waited > c.patience+sweepInterval {
				t.Errorf("behind %s: waited %v, want %v", name, waited, c.patience)
			}
		})
	}
}

func TestStalledClientsAreInTheWayOnlyOnceTheReserveIsFull(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *Budget, open func() *Account) {
		first, last := open(), open()
		waitFor(first, large)
		for range (limit+reserveLimit)/large - 1 {
			if waitFor(open(), large) == time.Hour || first.InTheWay() {
				t.Fatal("the reserve was full too early")
			}
		}
		waited := make(chan time.Duration)
		go func() { waited <- waitFor(last, large) }()
		time.Sleep(time.Minute)
		if !first.InTheWay() || last.InTheWay() {
			t.Errorf("in the way: the first %v, the one that waits %v", first.InTheWay(), last.InTheWay())
		}
		first.Hold(0, 0)
		if got := <-waited; got < time.Minute || got > time.Minute+sweepInterval {
			t.Errorf("waited %v, want the minute until a stalled client left", got)
		}
	})
}

func TestAClientThatLeavesGivesUpItsPlace(t *testing.T) {
	inBubble(t, func(t *testing.T, b *Budget, open func() *Account) {
		for range limit / large {
			open().Hold(0, large)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := open().Reserve(ctx, large); err == nil || len(b.waiting) > 0 {
			t.Errorf("got %v, and %d wait", err, len(b.waiting))
		}
	})
}

// Each client holds room while it asks for more, as one with an open transaction does.
func TestClientsThatHoldAndWaitAllFinishWithinTheBound(t *testing.T) {
	const clients, steps, step = 400, 8, 2 << 20
	inBubble(t, func(t *testing.T, _ *Budget, open func() *Account) {
		var held atomic.Int64
		var running sync.WaitGroup
		for seed := range uint64(clients) {
			a, random := open(), rand.New(rand.NewPCG(seed, 0))
			running.Go(func() {
				for i := 1; i <= steps; i++ {
					if waitFor(a, i*step) == time.Hour {
						t.Error("deadlock")
						return
					}
					if now := held.Add(step); now > 2*limit+reserveLimit+2*steps*step {
						t.Errorf("%d MiB are held", now>>20)
					}
					time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
				}
				a.Hold(0, steps*step)
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				held.Add(-steps * step)
				a.Hold(0, 0)
			})
		}
		running.Wait()
	})
}
