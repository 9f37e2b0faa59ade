package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Channel is a publisher and some subscriptions that are counted and closed together. A protocol
// without channels opens one. It is safe for concurrent use.
type Channel struct {
	conn      *Conn
	number    uint16
	meter     activity.Meter
	publisher atomic.Pointer[Publisher]
	replies   atomic.Pointer[mailbox]      // of the direct reply-to consumer, if there is one
	poll      atomic.Pointer[Subscription] // of the last Get
	consumers atomic.Int32
	excused   atomic.Bool

	mu            sync.Mutex
	listing       activity.Channel
	subscriptions map[*Subscription]struct{} // those that run or hold deliveries
	// finished are subscriptions whose last commands may be uncommitted: the latest one, or after Stop all.
	finished []*Subscription
	stopped  bool
}

// OpenChannel adds a channel under the number that operators will see. It waits only if the user has a
// limit on channels. Closing the connection closes it too.
func (c *Conn) OpenChannel(ctx context.Context, number uint16) (*Channel, error) {
	ch := &Channel{conn: c, number: number, listing: activity.Channel{Number: number}}
	c.channels.add(ch)
	c.countUsage(0, 1)
	ch.announce(event.ChannelOpened)
	if err := cmp.Or(c.Err(), c.checkChannelLimit(ctx)); err != nil {
		ch.Close()
		return nil, err
	}
	return ch, nil
}

// Describe changes the protocol's own part of what operators see.
func (ch *Channel) Describe(change func(*activity.Channel)) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	change(&ch.listing)
}

// Excuse notes that the channel will end through no fault of the messages that it holds, so their
// return is not counted against them.
func (ch *Channel) Excuse() { ch.excused.Store(true) }

// SettleAll settles all that the channel holds in one way.
func (ch *Channel) SettleAll(how queue.Settlement) {
	for _, s := range ch.all() {
		s.SettleAll(how)
	}
}

// Stop cancels the subscriptions, and requeues the deliveries that await an ack. Outcomes still come.
func (ch *Channel) Stop() { stopChannels(ch) }

// stopChannels cancels everything first, or consumers would be handed the very messages that return.
func stopChannels(channels ...*Channel) {
	var all []*Subscription
	for _, ch := range channels {
		all = append(all, ch.stop()...)
	}
	for _, s := range all {
		s.Cancel()
	}
	for _, s := range all {
		if s.options.NoAck {
			continue
		}
		if s.channel.excused.Load() && s.conn.broker.table.Format() >= format.Second {
			s.SettleAll(queue.ReturnUncounted)
		} else {
			s.SettleAll(queue.Requeue)
		}
	}
}

func (ch *Channel) stop() []*Subscription {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.stopped {
		return nil
	}
	all := slices.Collect(maps.Keys(ch.subscriptions))
	ch.stopped, ch.finished = true, append(ch.finished, all...)
	return all
}

// Flush follows Stop. It waits, for SettleTimeout at most, until the queues have committed what the
// channel did and every outcome is taken.
func (ch *Channel) Flush(ctx context.Context) { awaitChannels(ctx, ch) }

// awaitChannels returns the subscriptions for which it could not wait long enough.
func awaitChannels(ctx context.Context, channels ...*Channel) (unflushed []*Subscription) {
	ctx, cancel := context.WithTimeout(ctx, SettleTimeout)
	defer cancel()
	var finished []*Subscription
	for _, ch := range channels {
		ch.mu.Lock()
		finished, ch.finished = append(finished, ch.finished...), nil
		ch.mu.Unlock()
	}
	if !Flush(ctx, finished...) {
		unflushed = finished
	}
	for _, ch := range channels {
		if p := ch.publisher.Load(); p != nil {
			p.Flush(ctx)
		}
	}
	return unflushed
}

// Close stops the channel and forgets it. Its publishes go on, but their outcomes are dropped.
func (ch *Channel) Close() {
	ch.Stop()
	if p := ch.publisher.Load(); p != nil {
		p.closed.Store(true)
		p.Outcomes(nil)
	}
	if ch.conn.channels.remove(ch) {
		ch.conn.countUsage(0, -1)
		ch.announce(event.ChannelClosed)
	}
}

func (ch *Channel) add(s *Subscription) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.stopped {
		return cmp.Or(ch.conn.Err(), error(ErrClosed))
	}
	if ch.subscriptions == nil {
		ch.subscriptions = map[*Subscription]struct{}{}
	}
	ch.subscriptions[s] = struct{}{}
	return nil
}

func (ch *Channel) remove(s *Subscription) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if delete(ch.subscriptions, s); !ch.stopped {
		ch.finished = append(ch.finished[:0], s)
	}
}

func (ch *Channel) all() []*Subscription {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return slices.Collect(maps.Keys(ch.subscriptions))
}

func (ch *Channel) sweep() {
	for _, s := range ch.all() {
		s.sweep()
	}
	if p := ch.publisher.Load(); p != nil {
		p.confirms.tidy()
	}
}

func (ch *Channel) describe() (d activity.Channel) {
	ch.Describe(func(listing *activity.Channel) { d = *listing })
	d.Traffic = ch.meter.Read().Traffic
	if p := ch.publisher.Load(); p != nil && d.Confirms {
		_, d.Unconfirmed = p.Pending()
	}
	for _, s := range ch.all() {
		s.describe(&d)
	}
	slices.SortFunc(d.Consumers, func(a, b activity.Consumer) int { return cmp.Compare(a.Tag, b.Tag) })
	return d
}

// channels is a connection's open channels, and what it has counted besides them.
type channels struct {
	mu       sync.Mutex
	open     map[*Channel]struct{}
	counters activity.Counters
}

func (cs *channels) add(ch *Channel) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open == nil {
		cs.open = map[*Channel]struct{}{}
	}
	cs.open[ch] = struct{}{}
	cs.counters.ChannelsOpened++
}

// remove takes over the channel's counts, so that totals never fall. It reports whether it was open.
func (cs *channels) remove(ch *Channel) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	_, open := cs.open[ch]
	if open {
		delete(cs.open, ch)
		cs.counters.Add(new(ch.meter.Read()))
		cs.counters.ChannelsClosed++
	}
	return open
}

func (cs *channels) all() []*Channel {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return slices.Collect(maps.Keys(cs.open))
}

func (cs *channels) countDeclaration() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.counters.QueuesDeclared++
}

func (cs *channels) totals() activity.Totals {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	totals := activity.Totals{Counters: cs.counters}
	for ch := range cs.open {
		own := ch.meter.Read()
		if totals.Add(&own); own.Traffic[activity.Published] > 0 {
			totals.Publishers++
		}
	}
	return totals
}
