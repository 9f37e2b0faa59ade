package amqp091

import (
	"context"
	"errors"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

func (ch *channel) consume(arguments []byte) error {
	m, err := frame.DecodeConsume(arguments)
	if err != nil {
		return err
	}
	if m.Tag == "" {
		m.Tag = broker.RandomName("amq.ctag-")
	}
	d, core := ch.delivering(), ch.core
	if d.consumers[m.Tag] != nil {
		return frame.Errorf(frame.NotAllowed, "attempt to reuse consumer tag '%s'", m.Tag)
	}
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	c := &consumer{of: d, tag: m.Tag, noAck: m.NoAck}
	c.prefetch, c.limit = d.prefetch.perConsumer, d.prefetch.limitOf(c)
	options := broker.SubscribeOptions{Tag: m.Tag, Exclusive: m.Exclusive, NoAck: m.NoAck, Prefetch: c.prefetch, Limit: c.limit, Arguments: m.Arguments}
	ch.begin(frame.BasicConsume, func(ctx context.Context) (err error) {
		if c.core, err = core.Subscribe(ctx, name, options); err != nil {
			return err
		}
		ch.locked(func() {
			if !d.closed {
				d.consumers[c.tag] = c
				d.prefetch.shareSlots()
			}
			if !m.NoWait {
				ch.send(frame.Tagged(ch.number, frame.BasicConsumeOK, m.Tag))
			}
		})
		c.core.Notify(func() { ch.deliver(c) })
		return nil
	})
	return nil
}

// anticipate wakes the queue of a consume that waits behind another. A client that subscribes to many
// sleeping queues at once then waits for their elections together, not in turn.
func (ch *channel) anticipate(parked *frame.Command) {
	if parked.Method != frame.BasicConsume || ch.backlog.running != frame.BasicConsume {
		return
	}
	if m, err := frame.DecodeConsume(parked.Arguments); err == nil {
		ch.conn.Core.Wake(m.Queue)
	}
}

func (ch *channel) cancel(arguments []byte, afterAcks bool) error {
	tag, noWait, err := frame.DecodeCancel(arguments)
	if err != nil {
		return err
	}
	d := ch.delivering()
	c := d.consumers[tag]
	// As in RabbitMQ, the slots that earlier acks freed are filled before the cancel takes effect.
	refills := afterAcks && !noWait && c != nil && !c.noAck && (c.prefetch > 0 || d.prefetch.perChannel > 0)
	if !refills {
		d.stop(c)
	}
	ch.ask(frame.BasicCancel, noWait, func(ctx context.Context) ([]byte, error) {
		if refills {
			ch.catchUp(ctx, broker.SettleTimeout, c)
			ch.locked(func() { d.stop(c) })
		}
		if c != nil {
			ch.catchUp(ctx, broker.SettleTimeout, c)
		}
		return frame.Tagged(ch.number, frame.BasicCancelOK, tag), ch.conn.Core.Err()
	})
	return nil
}

// catchUp waits until the consumer's queue has committed its commands, and all that they let it deliver
// is with the writer. The caller does not hold the mutex.
func (ch *channel) catchUp(ctx context.Context, limit time.Duration, c *consumer) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	broker.Flush(ctx, c.core)
	ch.conn.Changed.Await(ctx, func() (done bool) {
		ch.locked(func() { done = !c.loading && c.core.Pending() == 0 })
		return done || ch.conn.Leaving.Load()
	})
}

// lose ends a consumer that the core has ended.
func (ch *channel) lose(c *consumer, cause error) {
	c.of.stop(c)
	notice, kind := frame.Tagged(ch.number, frame.BasicCancel, c.tag), errs.KindOf(cause)
	switch {
	case errors.Is(cause, broker.ErrClosed):
	case errors.Is(cause, broker.ErrTimedOut) && !ch.conn.terms.hearsCancel:
		ch.fail(frame.Errorf(frame.PreconditionFailed,
			"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
				"This timeout value can be configured, see consumers doc guide to learn more",
			ch.number, c.core.Timeout().Milliseconds()), 0)
	case kind == errs.Forbidden:
		ch.fail(cause, frame.BasicConsume)
	case kind != errs.NotFound && kind != errs.Invalid:
		ch.fail(cause, 0)
	case !ch.conn.terms.hearsCancel:
	case ch.backlog.running == frame.QueueDelete:
		// Clients that raise the notice as an error expect delete-ok first, as RabbitMQ sends it.
		ch.backlog.afterAnswer = append(ch.backlog.afterAnswer, notice...)
	default:
		ch.send(notice)
	}
}
