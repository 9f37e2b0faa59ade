package broker

import (
	"time"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Timeout is how long a delivery may stay unsettled. Zero is off.
func (s *Subscription) Timeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timeout()
}

func (s *Subscription) timeout() time.Duration {
	if s.queue.Behaviour.HasConsumerTimeout || s.reader != nil { // A stream's reader keeps nothing from others.
		return s.queue.Behaviour.ConsumerTimeout
	}
	return s.conn.broker.config.ConsumerTimeout
}

// deadline returns that of a delivery made now, and makes sure of a sweep by then.
func (s *Subscription) deadline() time.Duration {
	now, deadline := s.conn.broker.registry.time(), never
	if timeout := s.timeout(); timeout > 0 && timeout < never/2 && !s.options.NoAck {
		deadline = now + timeout + tick // now lags by up to a tick.
	}
	s.nextTimeout = min(s.nextTimeout, deadline)
	s.conn.remind(min(deadline, now+TidyAfter))
	return deadline
}

// TimedOut reports whether deliveries have been requeued since the last call. Holds says which.
// Settling such a delivery does nothing.
func (s *Subscription) TimedOut() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	timedOut := s.timedOut
	s.timedOut = false
	return timedOut
}

// Holds reports whether a delivery is still unsettled.
func (s *Subscription) Holds(id DeliveryID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unacked.Find(uint64(id)) != nil
}

func (s *Subscription) sweep() {
	if s.mailbox != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enforceRights()
	if now := s.conn.broker.registry.time(); now >= s.nextTimeout {
		s.expire(now)
	}
	s.conn.remind(s.nextTimeout)
	if s.unacked.Shrink(); len(s.pending) == 0 {
		s.pending = nil
	}
}

// expire cancels a consumer that has an overdue delivery and requeues all that it holds. An overdue
// get is requeued alone.
func (s *Subscription) expire(now time.Duration) {
	overdue := s.takeUnacked(now)
	if len(overdue) > 0 && s.id != 0 {
		if s.err == nil {
			s.conn.emit(event.ConsumerTimedOut, s.queue.Name, uint64(len(overdue)))
		}
		s.end(ErrTimedOut)
		overdue = append(overdue, s.takeUnacked(never)...)
	}
	s.nextTimeout = never
	for _, u := range s.unacked.After(0) {
		s.nextTimeout = min(s.nextTimeout, u.deadline)
	}
	if s.settle(queue.Requeue, overdue); len(overdue) > 0 {
		s.timedOut = true
		s.Wake()
	}
}

// enforceRights ends a subscription that has lost its right to read.
func (s *Subscription) enforceRights() {
	if rights := s.conn.access.rights(); rights != s.permittedBy && s.err == nil {
		s.permittedBy = rights
		if err := s.conn.access.checkRead(s.queue.Name); err != nil {
			s.end(err)
		}
	}
}
