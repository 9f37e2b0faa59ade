package amqpfront

import (
	"context"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// prefetching turns a channel's prefetch settings into the limits that queues keep for its consumers.
//
// A channel-wide prefetch spans queues that know nothing of each other, so every consumer is
// offered all the free slots. If two take them, the later is turned away: its messages go back
// unchanged, and the next slots to come free are reserved for it. A lone consumer's limit is
// constant, so it costs no commands.
type prefetching struct {
	consumerPrefetch int // for consumers yet to come; zero is unlimited
	channelPrefetch  int // zero is unlimited
	held             int // by consumers that acknowledge, cancelled ones included
	reserved         int
	waiting          []*consumer // turned away, the earliest first
	slotsChanged     bool
}

// credit is one consumer's part in that.
type credit struct {
	prefetch int // zero is unlimited
	limit    int // as its queue knows it
	held     int // pending or unacknowledged
	reserved int
	turnEnds time.Duration
	// turnedAway is set until what it refused is back in the queue. To keep their order it refuses
	// all later deliveries too.
	turnedAway bool
}

const (
	// window is how many unwritten messages a consumer without a prefetch may hold. It covers a
	// round trip to the queue's leader at full speed.
	window = 2048
	// maxEagerConsumers is the most consumers whose limits are lowered as soon as slots are taken.
	// With more, a command to every queue costs more than turning a few deliveries away.
	maxEagerConsumers = 8
	// maxUncommittedLimits is how many changed limits may be on their way before the channel waits.
	maxUncommittedLimits = 64
	// turnTimeout is how long a queue that does not answer keeps slots reserved.
	turnTimeout = time.Second
)

func (ch *channel) qos(arguments []byte) error {
	m, err := frame.DecodeQos(arguments)
	if err != nil {
		return err
	}
	if m.PrefetchSize != 0 {
		return frame.Errorf(frame.NotImplemented, "prefetch_size!=0 (%d)", m.PrefetchSize)
	}
	before := ch.channelPrefetch
	if m.Global {
		ch.channelPrefetch = int(m.PrefetchCount)
	} else { // As in RabbitMQ, this also lifts the channel's limit.
		ch.consumerPrefetch, ch.channelPrefetch = int(m.PrefetchCount), 0
	}
	ch.reply(frame.BasicQosOK)
	if ch.channelPrefetch != before {
		ch.shareSlots()
		ch.paceLimits()
	}
	return nil
}

// paceLimits keeps a client from changing limits faster than queues commit them. Each change is a
// command for every consumer, and sessions keep whatever they are given.
func (ch *channel) paceLimits() {
	for _, consumer := range ch.consumers {
		if consumer.source != nil {
			ch.flush(consumer.source)
		}
	}
	if ch.requests > maxUncommittedLimits {
		ch.begin(frame.BasicQos, func(ctx context.Context) error {
			_ = ch.conn.wait(ctx, func() bool { return ch.requests <= maxUncommittedLimits }) // It is answered already.
			return nil
		})
	}
}

func (p *prefetching) freeSlots() int { return max(0, p.channelPrefetch-p.held-p.reserved) }

func (consumer *consumer) hold(n int) {
	if ch := consumer.channel; !consumer.noAck {
		consumer.held += n
		ch.held += n
		ch.slotsChanged = true
	}
}

// admit returns the deliveries that the channel has room for, and gives the rest back.
func (consumer *consumer) admit(deliveries []queue.Delivery) []queue.Delivery {
	ch, n := consumer.channel, len(deliveries)
	switch {
	case consumer.turnedAway:
		n = 0
	case consumer.noAck || ch.channelPrefetch == 0:
		consumer.hold(n)
		return deliveries
	default:
		n = min(n, consumer.reserved+ch.freeSlots())
	}
	used := min(n, consumer.reserved)
	consumer.reserved -= used
	ch.reserved -= used
	consumer.hold(n)
	if n < len(deliveries) {
		consumer.turnAway(deliveries[n:])
	}
	ch.shareSlots()
	return deliveries[:n]
}

func (consumer *consumer) turnAway(excess []queue.Delivery) {
	ch := consumer.channel
	if !consumer.turnedAway {
		consumer.turnedAway = true
		consumer.updateLimit()
		consumer.source.session.Flush(ch.request(func() {
			consumer.turnedAway = false
			if !slices.Contains(ch.waiting, consumer) {
				ch.waiting = append(ch.waiting, consumer)
			}
			ch.shareSlots()
		}))
	}
	consumer.release(excess)
	ch.conn.sendSettlements()
}

// updateLimits follows a change in what one consumer holds.
func (ch *channel) updateLimits(consumer *consumer) {
	if ch.channelPrefetch == 0 {
		consumer.updateLimit()
	} else if ch.slotsChanged {
		ch.shareSlots()
	}
}

func (ch *channel) shareSlots() {
	ch.slotsChanged = false
	for len(ch.waiting) > 0 && ch.freeSlots() > 0 {
		next, slots := ch.waiting[0], max(1, ch.freeSlots()/len(ch.waiting))
		ch.waiting = slices.Delete(ch.waiting, 0, 1)
		if !next.stopped {
			next.beginTurn(slots)
		}
	}
	for _, consumer := range ch.consumers {
		consumer.updateLimit()
	}
}

// beginTurn reserves slots until the consumer's queue has had the chance to fill them.
func (consumer *consumer) beginTurn(slots int) {
	ch := consumer.channel
	consumer.reserved += slots
	ch.reserved += slots
	consumer.turnEnds = ch.conn.now + turnTimeout
	ch.conn.remind(consumer.turnEnds)
	consumer.updateLimit()
	consumer.source.session.Flush(ch.request(func() {
		consumer.endTurn()
		ch.shareSlots()
	}))
}

func (consumer *consumer) endTurn() {
	consumer.channel.reserved -= consumer.reserved
	consumer.reserved = 0
}

func (ch *channel) expireTurns() {
	if ch.reserved == 0 {
		return
	}
	for _, consumer := range ch.consumers {
		if consumer.turnEnds <= ch.conn.now {
			consumer.endTurn()
		} else {
			ch.conn.remind(consumer.turnEnds)
		}
	}
	ch.shareSlots()
}

func (consumer *consumer) updateLimit() {
	if consumer.stopped || consumer.source == nil {
		return
	}
	ch, limit := consumer.channel, consumer.wantedLimit()
	lazy := ch.channelPrefetch > 0 && len(ch.consumers) > maxEagerConsumers && !consumer.turnedAway
	if limit > consumer.limit || limit < consumer.limit && !lazy {
		consumer.limit = limit
		consumer.source.session.SetLimit(consumer.id, uint32(limit))
	}
}

func (consumer *consumer) wantedLimit() int {
	ch := consumer.channel
	switch {
	case consumer.noAck:
		return window
	case consumer.turnedAway:
		return 0
	case ch.channelPrefetch > 0:
		limit := consumer.held + consumer.reserved + ch.freeSlots()
		if consumer.prefetch > 0 {
			return min(limit, consumer.prefetch)
		}
		return limit
	case consumer.prefetch > 0:
		return consumer.prefetch
	}
	// The window moves with what the client holds, in steps, so that it takes few commands.
	limit := consumer.held - len(consumer.pending) + window
	if limit-window/2 < consumer.limit && consumer.limit < limit+window/2 {
		return consumer.limit
	}
	return limit
}
