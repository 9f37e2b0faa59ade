package amqp091

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// prefetch holds a channel's settings, and shares a channel-wide prefetch among its consumers.
//
// That spans queues which know nothing of each other, so every consumer is offered all the free slots.
// If two take them, the later is refused: its messages go back unchanged, and the next slots to come
// free are reserved for it. A lone consumer's limit is constant, so it costs no commands.
type prefetch struct {
	consumers map[string]*consumer
	beginTurn func(*consumer)

	perConsumer, perChannel int // zero is unlimited; the first is for consumers yet to come
	held                    int // by consumers that acknowledge, cancelled ones included
	reserved                int
	waiting                 []*consumer // refused, the earliest first
	unpaced                 int         // limits that basic.qos has changed without waiting
}

// share is one consumer's part in that.
type share struct {
	prefetch       int
	limit          queue.Limit // as the core knows it
	held, reserved int
}

const (
	unlimited = math.MaxInt
	// maxEagerConsumers is the most consumers whose limits are lowered as soon as slots are taken.
	// With more, a command to every queue costs more than refusing a few deliveries.
	maxEagerConsumers = 8
	// maxUnpacedLimits is how many changed limits may be on their way before the channel waits for the queues.
	maxUnpacedLimits = 64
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
	p := &ch.delivering().prefetch
	before := p.perChannel
	if m.Global {
		p.perChannel = int(m.PrefetchCount)
	} else { // As in RabbitMQ, this also lifts the channel's limit.
		p.perConsumer, p.perChannel = int(m.PrefetchCount), 0
	}
	ch.core.Describe(func(d *activity.Channel) { d.Prefetch, d.GlobalPrefetch = p.perConsumer, p.perChannel })
	ch.reply(frame.BasicQosOK)
	if p.perChannel == before {
		return nil
	}
	if p.perChannel == 0 {
		p.waiting = nil
		p.updateLimits()
	}
	p.shareSlots()
	if p.unpaced += len(p.consumers); p.unpaced > maxUnpacedLimits {
		var changed []*broker.Subscription
		for _, c := range p.consumers {
			changed = append(changed, c.core)
		}
		p.unpaced = 0
		ch.begin(frame.BasicQos, func(ctx context.Context) error {
			broker.Flush(ctx, changed...)
			return nil
		})
	}
	return nil
}

// beginTurn keeps a consumer's reserved slots until its queue has had the chance to fill them.
func (ch *channel) beginTurn(c *consumer) {
	ch.conn.Go(func() {
		ch.catchUp(ch.conn.Context(), turnTimeout, c)
		ch.locked(func() {
			if !c.of.closed {
				c.of.prefetch.endTurn(c)
			}
		})
	})
}

func (p *prefetch) endTurn(c *consumer) {
	p.reserved, c.reserved = p.reserved-c.reserved, 0
	p.shareSlots()
}

func (p *prefetch) free() int { return max(0, p.perChannel-p.held-p.reserved) }

func (p *prefetch) hold(c *consumer, n int) {
	if !c.noAck && c.tag != "" {
		c.held, p.held = c.held+n, p.held+n
	}
}

// admit takes slots for the consumer's waiting deliveries, and gives back those for which there are none.
func (p *prefetch) admit(c *consumer) (admitted int) {
	if c.noAck || c.stopped || c.of.closed || p.perChannel == 0 {
		return unlimited
	}
	room := c.reserved + p.free()
	waiting := c.core.Keep(room)
	admitted = min(waiting, room)
	used := min(admitted, c.reserved)
	c.reserved, p.reserved = c.reserved-used, p.reserved-used
	if p.hold(c, admitted); waiting > room {
		p.setLimit(c, p.limitOf(c))
		if !slices.Contains(p.waiting, c) {
			p.waiting = append(p.waiting, c)
		}
	}
	return admitted
}

// delivered follows admit, with how many deliveries were written.
func (p *prefetch) delivered(c *consumer, admitted, written int) {
	if admitted != unlimited {
		written -= admitted
	}
	if p.hold(c, written); !c.of.closed {
		p.shareSlots()
	}
}

func (p *prefetch) shareSlots() {
	if p.perChannel == 0 {
		return
	}
	var turns []*consumer
	for len(p.waiting) > 0 && p.free() > 0 {
		next, slots := p.waiting[0], max(1, p.free()/len(p.waiting))
		if p.waiting = slices.Delete(p.waiting, 0, 1); !next.stopped {
			next.reserved, p.reserved, turns = next.reserved+slots, p.reserved+slots, append(turns, next)
		}
	}
	p.updateLimits()
	for _, c := range turns {
		p.beginTurn(c)
	}
}

func (p *prefetch) updateLimits() {
	for _, c := range p.consumers {
		limit := p.limitOf(c)
		if lowers := limit.Set && c.limit.Set && limit.Value < c.limit.Value; !lowers || len(p.consumers) <= maxEagerConsumers {
			p.setLimit(c, limit)
		}
	}
}

func (p *prefetch) limitOf(c *consumer) queue.Limit {
	if c.noAck || p.perChannel == 0 {
		return queue.Limit{}
	}
	return queue.LimitOf(uint64(c.held + c.reserved + p.free()))
}

func (*prefetch) setLimit(c *consumer, limit queue.Limit) {
	if limit != c.limit {
		c.limit = limit
		c.core.SetLimit(limit)
	}
}
