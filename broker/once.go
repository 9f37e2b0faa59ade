package broker

import (
	"cmp"
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// What a front needs to pass a message exactly once, though its client may come back through another node.

// Once marks a publish that each queue stores once, however often it is sent with the same key.
type Once struct {
	Key queue.Key
	// Repeat says that it may have been sent before.
	Repeat bool
	queues []ids.Queue
}

// Forget tells the queues that a publish will not come again. Those of a repeat keep its key, since an earlier try may still be on its way.
func (c *Conn) Forget(once *Once) {
	for i := 0; i < len(once.queues) && !once.Repeat; i++ {
		c.sender(once.queues[i]).Forget(once.Key)
	}
}

// Identity names a message in its queue, on every node and however often it is delivered.
type Identity struct {
	Queue   ids.Queue
	Message queue.MessageID
}

// Identity returns that of an unsettled delivery, or the zero value.
func (s *Subscription) Identity(id DeliveryID) Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	if u := s.unacked.Find(uint64(id)); u != nil {
		return Identity{s.queue.ID, u.id}
	}
	return Identity{}
}

// Awaits reports whether a message is still in its queue, for a consumer.
func (c *Conn) Awaits(ctx context.Context, m Identity) (bool, error) {
	q := c.broker.table.QueueByID(m.Queue)
	if q == nil || q.VHost != c.vhost {
		return false, nil
	}
	page, err := await(ctx, func(done func(queue.Page, error)) {
		c.sender(q.ID).Browse(m.Message-1, queue.AnyState&^queue.Parked, 1, done)
	}, nil)
	if errors.Is(err, queue.ErrGone) {
		return false, nil
	}
	return len(page.Listings) == 1 && page.Listings[0].ID == m.Message, queueError(q, err)
}

// Acknowledge settles deliveries, and returns nil only once the queue has committed that for all of them.
func (s *Subscription) Acknowledge(ctx context.Context, deliveries []DeliveryID) error {
	if s.Settle(queue.Ack, deliveries...) != len(deliveries) {
		return cmp.Or(s.conn.Err(), error(ErrTimedOut))
	}
	err := flush(ctx, s.sender)
	s.mu.Lock()
	defer s.mu.Unlock()
	return queueError(s.queue, err)
}
