package sender

import (
	"context"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// Browse implements queue.Sender.
func (s *Sender) Browse(after queue.MessageID, states queue.State, limit int, done func(queue.Page, error)) {
	s.request(func(r machine.Request) { s.open.Browse(r, after, states, uint32(limit)) }, s.paged(done))
}

// Match implements queue.Sender.
func (s *Sender) Match(pattern string, after queue.MessageID, done func(queue.Page, error)) {
	s.request(func(r machine.Request) { s.open.Match(r, pattern, after) }, s.paged(done))
}

func (s *Sender) paged(done func(queue.Page, error)) func(*machine.Event) {
	return func(reply *machine.Event) {
		if listings := s.takeListings(); done != nil {
			done(queue.Page{Listings: listings, End: queue.MessageID(reply.Count)}, reply.Err)
		}
	}
}

// Peek implements queue.Sender.
func (s *Sender) Peek(ctx context.Context, deliveries []queue.Delivery) ([][]byte, error) {
	return s.pool.host.Peek(ctx, s.id, deliveries)
}

// Remove implements queue.Sender.
func (s *Sender) Remove(messages []queue.MessageID, done func(uint64, error)) {
	s.request(func(r machine.Request) { s.open.Remove(r, messages) }, counted(done))
}

// Take implements queue.Sender.
func (s *Sender) Take(messages []queue.MessageID, done func([]queue.Listing, error)) {
	s.request(func(r machine.Request) { s.open.Take(r, messages) }, s.listed(done))
}

// Unpark implements queue.Sender.
func (s *Sender) Unpark(messages []queue.MessageID, done func([]queue.Listing, error)) {
	s.request(func(r machine.Request) { s.open.Unpark(r, messages) }, s.listed(done))
}

func (s *Sender) listed(done func([]queue.Listing, error)) func(*machine.Event) {
	return func(reply *machine.Event) {
		if listings := s.takeListings(); done != nil {
			done(listings, reply.Err)
		}
	}
}

// takeListings returns the listings that came before the reply that is being answered.
func (s *Sender) takeListings() []queue.Listing {
	listings := s.listings
	s.listings = nil
	return listings
}

// Restore implements queue.Sender.
func (s *Sender) Restore(step queue.RestoreStep, done func(queue.Restoration, error)) {
	s.request(func(r machine.Request) { s.open.Restore(r, step) }, func(reply *machine.Event) {
		if done != nil {
			done(queue.Restoration{Claimed: reply.Count > 0, Position: max(reply.Count, 1) - 1, Messages: reply.Consumers}, reply.Err)
		}
	})
}
