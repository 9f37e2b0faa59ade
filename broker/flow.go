package broker

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// flow turns a subscription's prefetch and credit into the one limit that its queue knows: how many
// messages the consumer may hold. A new limit and the settlements that follow it reach the queue in
// order, so credit is exact without the queue's help.
type flow struct {
	prefetch      int // zero is no bound
	limit, credit queue.Limit
	// returning is set until the deliveries that were given back are in the queue again. To keep their
	// order, all later ones are given back too.
	returning bool
	atQueue   int
}

// deliveryWindow is how many unwritten messages a consumer without a prefetch may hold. It covers a
// round trip to the queue's leader at full speed.
const deliveryWindow = 2048

// update takes the number of unsettled deliveries, and reports whether atQueue changed.
func (f *flow) update(unsettled int) bool {
	wanted := f.prefetch
	switch {
	case f.returning:
		wanted = 0
	case f.limit.Set && (wanted == 0 || int(f.limit.Value) < wanted):
		wanted = int(f.limit.Value)
	case wanted == 0:
		// The window moves with what the client holds, in steps, so that it takes few commands.
		if wanted = unsettled + deliveryWindow; max(wanted-f.atQueue, f.atQueue-wanted) < deliveryWindow/2 {
			wanted = f.atQueue
		}
	}
	wanted = unsettled + f.allows(wanted-unsettled)
	changed := wanted != f.atQueue
	f.atQueue = wanted
	return changed
}

// allows returns how many of n deliveries the credit covers.
func (f *flow) allows(n int) int {
	if f.credit.Set && n > 0 {
		return int(min(uint64(n), f.credit.Value))
	}
	return n
}

// SetLimit bounds the unsettled deliveries further than the prefetch does. It applies to what the
// queue has yet to send.
func (s *Subscription) SetLimit(limit queue.Limit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flow.limit = limit
	s.updateLimit()
}

// Grant lets Next give deliveries until it has given so many in all. Unlike a prefetch, settling does not restore that credit.
func (s *Subscription) Grant(total uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flow.credit = queue.LimitOf(total - min(total, uint64(s.last)))
	s.keep(s.flow.allows(len(s.pending)))
}

// Keep gives the deliveries that wait for Next back to the queue unchanged, except for the first n.
// It returns how many were waiting.
func (s *Subscription) Keep(n int) (waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting = s.waiting()
	s.keep(n)
	return waiting
}

func (s *Subscription) keep(n int) {
	if n < len(s.pending) && !s.flow.returning {
		s.flow.returning = true
		s.updateLimit()
		s.afterFlush(func() {
			s.flow.returning = false
			s.updateLimit()
		})
	}
	n = min(n, len(s.pending))
	s.release(s.pending[n:])
	s.pending = s.pending[:n]
	s.updateLimit()
}

func (s *Subscription) updateLimit() {
	if s.reader != nil {
		if s.deliverable() > 0 {
			s.Wake()
		}
	} else if s.id != 0 && s.err == nil && s.flow.update(s.unacked.Len()) {
		s.sender.SetLimit(s.id, uint32(s.flow.atQueue))
	}
}

// afterFlush runs then, under the mutex, once all that the queue sent before now has arrived.
func (s *Subscription) afterFlush(then func()) {
	s.sender.Flush(func(error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lateCommands.Add(1)
		then()
	})
}

// Flush reports whether, before ctx ended, the queues committed all that the subscriptions did, and
// sent all that this let them deliver.
func Flush(ctx context.Context, subscriptions ...*Subscription) bool {
	flushed := make(chan struct{}, len(subscriptions))
	for _, s := range subscriptions {
		s.flush(flushed)
	}
	for range subscriptions {
		if !wake.On(ctx, flushed) {
			return false
		}
	}
	return true
}

func (s *Subscription) flush(flushed chan<- struct{}) {
	if s.mailbox != nil {
		flushed <- struct{}{}
		return
	}
	if s.reader != nil {
		s.flushReader(flushed)
		return
	}
	before := s.lateCommands.Load()
	s.sender.Flush(func(err error) {
		if errors.Is(err, queue.ErrIncarnationEnded) {
			s.conn.End(ErrIncarnationEnded)
		}
		if err == nil && s.lateCommands.Load() != before {
			s.flush(flushed)
		} else {
			flushed <- struct{}{}
		}
	})
}
