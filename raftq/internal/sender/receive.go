package sender

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// Events is a leader's report to one sender. It states committed facts, so it holds even if
// its leader has been deposed since.
type Events struct {
	Leader  ids.Node
	Term    uint64
	Applied uint64 // the last batch that the queue applied
	// Encoded holds the events numbered After+1 to Last.
	After, Last uint64
	Encoded     []byte
}

// ErrHistoryLost means that a queue has gone on, in the same epoch, from a copy that lacks what this sender saw.
var ErrHistoryLost = errors.New("the queue has lost commands that it once applied")

// Receive runs the callbacks for the events that are new, and then for the batches that are.
func (s *Sender) Receive(events Events) error {
	s.answering.Lock()
	defer s.answering.Unlock()
	seen, applied, err := s.advance(events)
	if err != nil || seen < events.After {
		return err
	}

	a := dispatchers.Get().(*dispatcher)
	defer dispatchers.Put(a)
	rest := events.Encoded
	for number := events.After + 1; number <= events.Last; number++ {
		if rest, err = machine.NextEvent(rest, &a.event); err != nil {
			return fmt.Errorf("event %d: %w", number, err)
		}
		if number > seen {
			a.event.Delivery.Term = events.Term
			if a.remarks.Kind != 0 {
				a.remarks.Remark(&a.event.Delivery)
				a.remarks.Kind = 0
			}
			a.answer(s, applied)
		}
	}
	if a.flush(s); a.unasked {
		a.unasked, err = false, ErrHistoryLost
	}
	for _, b := range applied {
		a.report(b.publishes)
	}
	return err
}

// advance records a report. It returns the last event seen before it, which is below
// events.After if some were missed, and the batches that it settles.
func (s *Sender) advance(events Events) (seen uint64, applied []*sealedBatch, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return events.Last, nil, nil
	}
	seen, s.contacted = s.eventsSeen, true
	if events.Term > s.term {
		if events.Applied < s.applied || events.Last < seen {
			return seen, nil, ErrHistoryLost
		}
		s.term = events.Term
		s.follow(events.Leader)
	}
	if events.After > seen {
		s.follow(events.Leader)
		return seen, nil, nil
	}
	s.eventsSeen = max(seen, events.Last)
	if events.Applied > s.applied {
		n := min(int(events.Applied-s.applied), len(s.unapplied))
		applied = slices.Clone(s.unapplied[:n])
		s.unapplied = slices.Delete(s.unapplied, 0, n)
		s.applied, s.sent, s.progressed = events.Applied, max(s.sent-n, 0), time.Now()
		if s.urgent || s.sent < len(s.unapplied) {
			s.schedule()
		}
	}
	return seen, applied, nil
}

// dispatcher turns events into callbacks, joining neighbours that go to the same place.
type dispatcher struct {
	event       machine.Event
	remarks     machine.Event // for the next one, which always comes with it
	deliveries  map[queue.ConsumerID][]queue.Delivery
	spare       [][]queue.Delivery
	deadLetters []queue.DeadLetter
	tokens      []uint64
	// unasked is set by an event that answers nothing of this sender's, which only another history can send.
	unasked bool
}

var dispatchers = sync.Pool{New: func() any {
	return &dispatcher{deliveries: map[queue.ConsumerID][]queue.Delivery{}}
}}

func (d *dispatcher) answer(s *Sender, applied []*sealedBatch) {
	switch e := &d.event; e.Kind {
	case machine.Delivered:
		list, ok := d.deliveries[e.Consumer]
		if n := len(d.spare); !ok && n > 0 {
			list, d.spare = d.spare[n-1], d.spare[:n-1]
		}
		d.deliveries[e.Consumer] = append(list, e.Delivery)
	case machine.Remarked:
		d.remarks = *e
	case machine.DeadLettered:
		d.deadLetters = append(d.deadLetters, queue.DeadLetter{Delivery: e.Delivery, Reason: e.Reason, DiedAt: e.DiedAt})
	case machine.Listed:
		s.listings = append(s.listings, queue.Listing{Delivery: e.Delivery, State: e.State, Age: e.Age, DueIn: e.DueIn, Reason: e.Reason})
	case machine.NotStored:
		// The event is made in the same step that applies its batch, so they arrive together.
		i := slices.IndexFunc(applied, func(b *sealedBatch) bool { return b.sequence == e.Sequence })
		if i < 0 || int(e.Publish) >= len(applied[i].publishes) {
			d.unasked = true
			return
		}
		applied[i].publishes[e.Publish].outcome = e.Outcome
	case machine.Cancelled:
		d.flush(s)
		if to := s.takeConsumer(e.Consumer); to != nil {
			to.Cancelled(queue.ErrGone)
		}
	case machine.Activated:
		s.mu.Lock()
		to := s.consumers[e.Consumer]
		s.mu.Unlock()
		if to != nil {
			to.Activated(e.Found)
		}
	case machine.Replied:
		d.flush(s)
		s.mu.Lock()
		answered := s.requests[e.Request]
		delete(s.requests, e.Request)
		s.mu.Unlock()
		if d.unasked = d.unasked || answered == nil; answered != nil {
			answered(e)
		}
	}
}

// flush hands over the deliveries gathered so far.
func (d *dispatcher) flush(s *Sender) {
	for consumer, deliveries := range d.deliveries {
		s.mu.Lock()
		to := s.consumers[consumer]
		s.headroom.held += len(deliveries)
		s.mu.Unlock()
		if d.unasked = d.unasked || to == nil; to != nil {
			to.Deliver(deliveries)
		}
		d.spare = append(d.spare, deliveries[:0])
	}
	clear(d.deliveries)
	if len(d.deadLetters) > 0 {
		s.mu.Lock()
		s.headroom.held += len(d.deadLetters)
		s.mu.Unlock()
		s.pool.host.DeadLetters(s, d.deadLetters)
		d.deadLetters = d.deadLetters[:0]
	}
}

func (d *dispatcher) report(publishes []publish) {
	for i, p := range publishes {
		d.tokens = append(d.tokens, p.token)
		if next := i + 1; next == len(publishes) || publishes[next].to != p.to || publishes[next].outcome != p.outcome {
			if p.to != nil {
				p.to.Published(d.tokens, p.outcome)
			}
			d.tokens = d.tokens[:0]
		}
	}
}

func (s *Sender) fail(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = cause
		s.schedule()
	}
}

// failWaiting answers everything that waits with the sender's failure.
func (s *Sender) failWaiting() {
	s.answering.Lock()
	defer s.answering.Unlock()
	s.mu.Lock()
	s.seal()
	cause, batches, requests, consumers := s.failure, s.unapplied, s.requests, s.consumers
	s.unapplied, s.requests, s.consumers = nil, nil, nil
	s.mu.Unlock()

	outcome := queue.Unknown
	if errors.Is(cause, queue.ErrGone) {
		outcome = queue.Unroutable
	} else if errors.Is(cause, queue.ErrInterrupted) {
		outcome = queue.Interrupted
	}
	a := dispatchers.Get().(*dispatcher)
	defer dispatchers.Put(a)
	for _, b := range batches {
		for i := range b.publishes {
			b.publishes[i].outcome = outcome
		}
		a.report(b.publishes)
	}
	for _, to := range consumers {
		to.Cancelled(cause)
	}
	for _, request := range slices.Sorted(maps.Keys(requests)) {
		requests[request](&machine.Event{Err: cause})
	}
}
