package broker

import (
	"iter"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// StuckAfter is how long a consumer may hold a delivery and settle nothing, before it counts as stuck.
const StuckAfter = time.Minute

type clientOfQueue struct {
	client activity.Client
	queue  ids.Queue
}

func (c *Conn) client() activity.Client {
	l := &c.info.Listing
	return activity.Client{Node: c.owner.Sender.Node, Connection: l.Name(), Address: l.Peer, User: c.User(), Name: l.ClientName()}
}

// Publishers says who on this node has sent messages to these queues in the last few seconds.
func (b *Broker) Publishers(queues []ids.Queue) (all []activity.Publisher) {
	now, wanted := b.registry.time(), func(q ids.Queue) bool { return slices.Contains(queues, q) }
	present, _ := b.registry.all()
	for _, c := range present {
		for q, rate := range c.published.rates(now, wanted) {
			all = append(all, activity.Publisher{Client: c.client(), Queue: q, Rate: rate})
		}
	}
	for key, rate := range b.registry.publishedByGone.rates(now, func(key clientOfQueue) bool { return wanted(key.queue) }) {
		all = append(all, activity.Publisher{Client: key.client, Queue: key.queue, Rate: rate})
	}
	return all
}

func (b *Broker) subscriptions() iter.Seq[*Subscription] {
	return func(yield func(*Subscription) bool) {
		present, _ := b.registry.all()
		for _, c := range present {
			for _, ch := range c.channels.all() {
				for _, s := range ch.all() {
					if s.mailbox == nil && !yield(s) {
						return
					}
				}
			}
		}
	}
}

// StuckConsumers lists those of this node that have held a delivery, and settled none, for StuckAfter.
func (b *Broker) StuckConsumers() (all []activity.Holder) {
	for s := range b.subscriptions() {
		s.mu.Lock()
		if held := s.holding(); !s.options.NoAck && held.Longest >= StuckAfter && b.registry.time()-s.settledAt >= StuckAfter {
			all = append(all, s.holder(held.Longest))
		}
		s.mu.Unlock()
	}
	return all
}

// Holders says who on this node has these messages of a queue. They must be sorted.
func (b *Broker) Holders(q ids.Queue, messages []queue.MessageID) map[queue.MessageID]activity.Holder {
	holders, now := map[queue.MessageID]activity.Holder{}, b.registry.time()
	for s := range b.subscriptions() {
		note := func(id queue.MessageID, since time.Duration) {
			if _, wanted := slices.BinarySearch(messages, id); wanted {
				holders[id] = s.holder(now - since)
			}
		}
		s.mu.Lock()
		if s.queue.ID == q {
			for _, u := range s.unacked.After(0) {
				note(u.id, u.since)
			}
			for _, d := range s.pending { // They wait for its socket.
				note(d.ID, now)
			}
		}
		s.mu.Unlock()
	}
	return holders
}

func (s *Subscription) holder(held time.Duration) activity.Holder {
	return activity.Holder{Client: s.conn.client(), Queue: s.queue.ID, Channel: s.channel.number, Tag: s.options.Tag, For: held, Unacknowledged: s.unacked.Len()}
}
