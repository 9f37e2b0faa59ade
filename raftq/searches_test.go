package raftq

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

func TestABurstOfSearchesIsBoundedAndLetsTheNextClientIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const burst = 1000
		var s searches
		running, finish := make(chan ids.Queue, burst+1), make(chan struct{})
		begin := func(q ids.Queue) {
			one := s.begin(q, forClient)
			go s.inTurn(t.Context(), one, func() { running <- q; <-finish })
			synctest.Wait()
		}
		for q := range ids.Queue(burst) {
			begin(q)
		}
		if len(running) != maxSearches {
			t.Fatalf("%d searches run at once", len(running))
		}
		for range maxSearches {
			<-running
		}
		begin(burst)
		finish <- struct{}{}
		finish <- struct{}{}
		if first, second := <-running, <-running; first != burst && second != burst {
			t.Errorf("the next turns went to %d and %d", first, second)
		}
		close(finish)
	})
}

func TestSearchesThatAreCalledOffCostNoTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s searches
		finish := make(chan struct{})
		var running atomic.Int32
		begin := func(ctx context.Context, count int) {
			for range count {
				go s.inTurn(ctx, newSearch(forClient), func() { running.Add(1); <-finish; running.Add(-1) })
			}
			synctest.Wait()
		}
		ctx, callOff := context.WithCancel(t.Context())
		begin(ctx, 3*maxSearches)
		callOff()
		begin(ctx, maxSearches)
		close(finish)
		begin(ctx, maxSearches) // Each of these is offered a turn, and may leave instead.

		finish = make(chan struct{})
		begin(t.Context(), maxSearches)
		if running.Load() != maxSearches {
			t.Errorf("%d of %d turns are left", running.Load(), maxSearches)
		}
		close(finish)
	})
}
