package broker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Publisher sends one channel's messages. Every message that it accepts has exactly one outcome, which
// the front must take. One goroutine at a time may send; the other methods are safe for concurrent use.
type Publisher struct {
	channel  *Channel
	conn     *Conn
	waker    waker
	confirms confirms
	unsent   atomic.Int32 // copies of the last message that wait for room
	closed   atomic.Bool  // nobody takes the outcomes any more
	router   router
	// The stream of the last Append, and the rights that allowed it.
	appendsTo *topology.Queue
	appendsBy *topology.Rights
}

// SendOptions say what the client wants to hear of a publish.
type SendOptions struct {
	// Token comes back in the Outcome.
	Token uint64
	// Mandatory has an unroutable message returned and not dropped. Confirm counts only in statistics.
	Mandatory, Confirm bool
	// Reported means that the client hears of an unroutable message, though it does not get it back.
	Reported bool
	// Redelivered marks a message that a link may have sent before.
	Redelivered bool
	// Once is nil for most. The publisher fills it in for Forget.
	Once *Once
}

// spreadTimeout is how long the copies of a closed connection's message may wait for room without
// progress. It outlasts an election.
const spreadTimeout = 3 * time.Second

// Publisher returns the channel's one publisher. wake runs when there are outcomes to take, and when
// it is worth sending again after ErrBlocked.
func (ch *Channel) Publisher(wake func()) *Publisher {
	p := &Publisher{channel: ch, conn: ch.conn, router: router{conn: ch.conn}}
	p.confirms.answered = p.answered
	ch.conn.signals.attach(&p.waker, wake)
	ch.publisher.Store(p)
	return p
}

// Publish sends one message and waits for its outcome, for a front that needs no Publisher.
// If ctx ends first, the outcome is Unknown.
func (ch *Channel) Publish(ctx context.Context, m *message.Message) (queue.Outcome, error) {
	p := ch.publisher.Load()
	if p == nil {
		p = ch.Publisher(nil)
	}
	c, err := ch.conn, p.Send(m, SendOptions{})
	for errors.Is(err, ErrBlocked) && c.window.changed.Await(ctx, func() bool { return c.Err() != nil || c.mayPublish() && p.Unsent() == 0 }) {
		err = p.Send(m, SendOptions{})
	}
	result := queue.Unknown
	if err == nil {
		p.confirms.changed.Await(ctx, func() bool {
			outcomes := p.Outcomes(nil)
			_, left := p.Pending()
			if left == 0 && len(outcomes) > 0 {
				result = outcomes[len(outcomes)-1].Result
			}
			return left == 0
		})
	}
	return result, err
}

// Ready reports whether Send would take a message now. If not, wake runs when that may have changed.
func (p *Publisher) Ready() bool {
	c := p.conn
	if !c.publishes.Load() {
		c.publishes.Store(true)
	}
	if p.Unsent() > 0 || c.mayPublish() {
		return p.Unsent() == 0
	}
	c.window.addWaiting(p)
	c.reviewBlocked()
	return false
}

// Send checks a message, routes it and hands it to its queues. It never waits, and keeps no part of m.
// After an error, which may be ErrBlocked, there is no outcome.
func (p *Publisher) Send(m *message.Message, options SendOptions) error {
	routed, err := p.route(m)
	if err == nil {
		p.send(routed, options)
	}
	p.router.reset()
	return err
}

// Check refuses what Send would refuse for the message's own sake or for want of a right, and sends nothing.
func (p *Publisher) Check(m *message.Message) error {
	defer p.router.reset()
	p.router.checking = true
	_, err := p.router.route(m, nil)
	return err
}

// Prepare is the first half of Send, for a transaction.
func (p *Publisher) Prepare(m *message.Message) (*Publication, error) {
	defer p.router.reset()
	routed, err := p.route(m)
	if err != nil {
		return nil, err
	}
	return routed.clone(), nil
}

// Commit is the second half. It waits for room.
func (p *Publisher) Commit(ctx context.Context, prepared *Publication, options SendOptions) error {
	if !p.conn.window.changed.Await(ctx, func() bool { return p.Unsent() == 0 && p.conn.HasRoom() }) {
		return ctx.Err()
	}
	p.send(prepared, options)
	return nil
}

func (p *Publisher) route(m *message.Message) (*Publication, error) {
	if err := p.conn.Err(); err != nil {
		p.conn.CountAbandoned(m.Exchange)
		return nil, err
	}
	if !p.Ready() {
		return nil, ErrBlocked
	}
	return p.router.route(m, p.channel.replies.Load())
}

func (p *Publisher) send(routed *Publication, options SendOptions) {
	routed.meta.Redelivered = options.Redelivered
	p.count(routed, options)
	relayed := p.relay(routed, options.Once)
	c, m, copies, size := p.conn, &routed.message, len(routed.queues), routed.size()
	pending := pendingConfirm{token: options.Token, size: int32(size), waiting: int32(max(copies, 1)), result: queue.Unroutable, confirm: options.Confirm}
	switch {
	case relayed, routed.isReply() && c.sendReply(string(m.Key), slices.Concat(routed.head, m.Body)):
		pending.result = queue.Stored
	case options.Reported:
		pending.reported = true
	case options.Mandatory:
		pending.original = keep(m)
	case copies == 0:
		pending.dropped = true
		c.countUnroutable(m)
	}
	switch number := p.confirms.add(pending); {
	case copies == 0:
		c.window.add(1, size)
		p.confirms.Published([]uint64{number}, queue.Unroutable)
	case copies > 1 && copies*size > maxPendingBytes:
		p.unsent.Store(int32(copies))
		own := routed.clone()
		if !c.broker.tasks.Go(func() { p.spread(own, number) }) {
			p.spread(own, number)
		}
	default:
		c.window.add(copies, copies*size)
		for _, q := range routed.queues {
			publishTo(q, c.sender(q.ID), routed.metaFor(q), routed.head, m.Body, &p.confirms, number)
		}
	}
}

// relay leaves the queues that store messages, and reports whether there were others. Those know no repeat, so they get none.
func (p *Publisher) relay(routed *Publication, once *Once) bool {
	before := len(routed.queues)
	if once != nil && once.Repeat {
		routed.queues = slices.DeleteFunc(routed.queues, isRelay)
	}
	if routed.queues = p.conn.broker.relay(routed.queues, routed.head, routed.message.Body); once != nil {
		routed.meta.Once = once.Key
		for _, q := range routed.queues {
			once.queues = append(once.queues, q.ID)
		}
	}
	return len(routed.queues) < before
}

func (p *Publisher) count(routed *Publication, options SendOptions) {
	meter := &p.channel.meter
	meter.Count(activity.Published, 1)
	meter.Count(activity.Routed, len(routed.queues))
	meter.CountBodies(1, len(routed.message.Body))
	p.conn.countPublishes(1, routed.queues...)
	if options.Confirm {
		meter.Count(activity.PublishedForConfirm, 1)
	}
}

// spread sends each copy of a message when there is room for it. Sent at once, a large body for a
// thousand queues would fill the node's memory before any alarm could act. It goes on after the
// connection has ended, for as long as the queues keep answering.
func (p *Publisher) spread(routed *Publication, number uint64) {
	c, abandoned := p.conn, false
	for _, q := range routed.queues {
		for !abandoned && !c.window.changed.AwaitFor(c.broker.ctx, spreadTimeout, c.HasRoom) {
			if abandoned = c.Err() != nil || c.broker.ctx.Err() != nil; abandoned {
				c.CountAbandoned(routed.message.Exchange)
			}
		}
		if c.window.add(1, routed.size()); abandoned {
			p.confirms.Published([]uint64{number}, queue.Refused)
		} else {
			publishTo(q, c.sender(q.ID), routed.metaFor(q), routed.head, routed.message.Body, &p.confirms, number)
		}
		p.unsent.Add(-1)
	}
	c.window.changed.Fire()
	c.signals.wake(&p.waker)
}

// Unsent is how many copies of the last message still wait for room. Send is blocked meanwhile.
func (p *Publisher) Unsent() int { return int(p.unsent.Load()) }

func (p *Publisher) answered(copies, bytes int, resolved bool) {
	if copies > 0 {
		p.release(copies, bytes)
	}
	if resolved && p.closed.Load() {
		p.Outcomes(nil)
	} else if resolved {
		p.conn.signals.wake(&p.waker)
	}
}

func (p *Publisher) release(copies, bytes int) {
	p.conn.window.add(-copies, -bytes)
	p.conn.resumePublishers(false)
}

// Outcomes appends those that are known, in the order of their publishes. Unknown ends the connection.
func (p *Publisher) Outcomes(outcomes []Outcome) []Outcome {
	var counts activity.Traffic
	var dropped []*message.Message
	bytes, before, unknown := 0, len(outcomes), false
	p.confirms.take(func(pending *pendingConfirm) {
		outcome := Outcome{Token: pending.token, Result: pending.result}
		switch {
		case pending.result != queue.Unroutable:
			pending.original.free()
		case pending.reported && !p.closed.Load():
			counts[activity.Returned]++
		case pending.original == nil:
			if counts[activity.Dropped]++; !pending.dropped {
				dropped = append(dropped, nil)
			}
		case p.closed.Load():
			counts[activity.Dropped]++
			dropped = append(dropped, &pending.original.Message)
		default:
			counts[activity.Returned]++
			outcome.Returned = &pending.original.Message
		}
		if pending.confirm && outcome.Accepted() {
			counts[activity.Confirmed] += 1 + uint64(pending.more)
		} else if pending.confirm {
			counts[activity.Nacked] += 1 + uint64(pending.more)
		}
		outcomes, bytes, unknown = append(outcomes, outcome), bytes+int(pending.size), unknown || pending.result == queue.Unknown
	})
	if len(outcomes) == before {
		return outcomes
	}
	if unknown {
		p.conn.End(ErrIncarnationEnded)
	}
	for _, m := range dropped {
		p.conn.countUnroutable(m)
	}
	p.channel.meter.Add(&counts)
	p.conn.remind(p.conn.broker.registry.time() + TidyAfter)
	p.release(len(outcomes)-before, bytes)
	return outcomes
}

// Pending returns how many outcomes have yet to be taken, and the token of the first.
func (p *Publisher) Pending() (oldest uint64, count int) { return p.confirms.oldest() }

// Flush reports whether every outcome was taken before ctx ended.
func (p *Publisher) Flush(ctx context.Context) bool {
	return p.confirms.changed.Await(ctx, func() bool { _, left := p.Pending(); return left == 0 })
}
