package amqpfront

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// consumer receives a queue's deliveries as references, and keeps them until the pump writes them.
type consumer struct {
	channel *channel
	tag     string
	noAck   bool
	mailbox *broker.Mailbox // for direct reply-to, which has no source
	source  *source
	id      queue.ConsumerID

	permittedBy *topology.Rights // what its right to read was last checked against

	exclusive bool // this and the arguments are kept for listings
	arguments []byte

	pending  []queue.Delivery // the pump reads a prefix without the mutex, so only it may overwrite them
	stopped  bool
	released bool // it gave back messages that the client never saw

	scheduled bool      // in the pump's line, or being loaded
	next      *consumer // in that line
	credit
}

// A consumer costs memory here and in every replica of its queue. One more than these ends the connection.
const (
	maxChannelConsumers    = 16 << 10
	maxConnectionConsumers = 64 << 10
)

func (ch *channel) consume(arguments []byte) error {
	m, err := frame.DecodeConsume(arguments)
	if err != nil {
		return err
	}
	if m.Tag == "" {
		m.Tag = broker.RandomName("amq.ctag-")
	}
	c := ch.conn
	switch {
	case ch.consumers[m.Tag] != nil:
		return frame.Errorf(frame.NotAllowed, "attempt to reuse consumer tag '%s'", m.Tag)
	case len(ch.consumers) >= maxChannelConsumers:
		return frame.Errorf(frame.NotAllowed, "reached maximum (%d) of consumers per channel", maxChannelConsumers)
	case c.consumers >= maxConnectionConsumers:
		return frame.Errorf(frame.NotAllowed, "reached maximum (%d) of consumers per connection", maxConnectionConsumers)
	case m.Queue == broker.ReplyQueue:
		return ch.consumeReplies(m)
	}
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	ch.begin(frame.BasicConsume, func(ctx context.Context) (err error) {
		var q *topology.Queue
		c.unlocked(func() { q, err = c.client.Source(ctx, name) })
		if err != nil || ch.state != channelOpen {
			return err
		}
		return ch.subscribe(ctx, q, m)
	})
	return nil
}

// anticipate wakes the queue of a consume that waits behind another. A client that subscribes to many
// sleeping queues at once then waits for their elections together, not in turn.
func (ch *channel) anticipate(parked *frame.Command) {
	if parked.Method != frame.BasicConsume || ch.running != frame.BasicConsume {
		return
	}
	if m, err := frame.DecodeConsume(parked.Arguments); err == nil {
		ch.conn.client.Wake(m.Queue)
	}
}

func (ch *channel) subscribe(ctx context.Context, q *topology.Queue, m frame.Consume) error {
	options, err := broker.ConsumerOptions(q, m.Exclusive, m.Arguments)
	if err != nil {
		return err
	}
	c, takeover := ch.conn, ch.conn.client.Takeover()
	for {
		err := ch.trySubscribe(ctx, q, m, options)
		retry := errors.Is(err, queue.ErrExclusiveUse)
		if retry {
			c.unlocked(func() { retry = takeover.Retry(ctx) })
		}
		if !retry || ch.state != channelOpen {
			return broker.QueueError(q, err)
		}
	}
}

func (ch *channel) trySubscribe(ctx context.Context, q *topology.Queue, m frame.Consume, options queue.ConsumerOptions) error {
	c, consumer := ch.conn, ch.addConsumer(m)
	consumer.source = ch.newSource(q)
	consumer.source.consumer = consumer
	consumer.limit = consumer.wantedLimit()
	options.Limit = uint32(consumer.limit)

	var answered bool
	var refusal error
	consumer.id = consumer.source.session.Consume(options, consumer, func(err error) {
		c.mu.Lock()
		defer c.unlock()
		// Answering here puts consume-ok before the first delivery, and before a cancellation.
		if answered, refusal = true, err; err != nil {
			consumer.detach()
		} else if !m.NoWait && !consumer.stopped {
			ch.send(frame.Tagged(ch.number, frame.BasicConsumeOK, m.Tag))
		}
	})
	if err := c.wait(ctx, func() bool { return answered }); err != nil {
		return err
	}
	return refusal
}

func (ch *channel) consumeReplies(m frame.Consume) error {
	if ch.replies != nil {
		return frame.Errorf(frame.PreconditionFailed, "reply consumer already set")
	}
	if !m.NoAck {
		return frame.Errorf(frame.PreconditionFailed, "reply consumer cannot acknowledge")
	}
	c, consumer := ch.conn, ch.addConsumer(m)
	ch.replies = c.client.OpenMailbox(func() {
		// The sender holds the mutex of its own connection, which may be this one.
		c.server.tasks.Go(func() {
			c.mu.Lock()
			defer c.unlock()
			c.schedule(consumer)
		})
	})
	consumer.mailbox = ch.replies
	if !m.NoWait {
		ch.send(frame.Tagged(ch.number, frame.BasicConsumeOK, m.Tag))
	}
	return nil
}

func (ch *channel) addConsumer(m frame.Consume) *consumer {
	added := &consumer{channel: ch, tag: m.Tag, noAck: m.NoAck, credit: credit{prefetch: ch.consumerPrefetch}}
	added.exclusive, added.arguments = m.Exclusive, listedArguments(m.Arguments)
	if ch.consumers == nil {
		ch.consumers = map[string]*consumer{}
	}
	ch.consumers[m.Tag] = added
	ch.conn.consumers++
	return added
}

// Deliver implements queue.Receiver.
func (consumer *consumer) Deliver(deliveries []queue.Delivery) {
	c := consumer.channel.conn
	c.mu.Lock()
	defer c.unlock()
	if consumer.stopped {
		consumer.release(deliveries)
		return
	}
	if admitted := consumer.admit(deliveries); len(admitted) > 0 {
		consumer.pending = append(consumer.pending, admitted...)
		c.schedule(consumer)
	}
}

// Cancelled implements queue.Receiver.
func (consumer *consumer) Cancelled(cause error) {
	c := consumer.channel.conn
	c.mu.Lock()
	defer c.unlock()
	consumer.lose(cause)
}

// lose ends a consumer whose queue has failed it.
func (consumer *consumer) lose(cause error) {
	ch := consumer.channel
	switch {
	case consumer.stopped:
	case errors.Is(cause, queue.ErrGone), errors.Is(cause, queue.ErrInterrupted):
		consumer.detach()
		consumer.releasePending()
		consumer.announceCancel()
		ch.shareSlots()
	default:
		ch.conn.abort(broker.QueueError(consumer.source.queue, cause), 0)
	}
}

func (consumer *consumer) announceCancel() {
	ch := consumer.channel
	switch notice := frame.Tagged(ch.number, frame.BasicCancel, consumer.tag); {
	case !ch.conn.hearsCancel:
	case ch.running == frame.QueueDelete:
		// Clients that raise the notice as an error expect delete-ok first, as RabbitMQ sends it.
		ch.afterAnswer = append(ch.afterAnswer, notice...)
	default:
		ch.send(notice)
	}
}

// timeOut cancels a consumer that sits on a delivery. A client that cannot be told loses its channel.
func (consumer *consumer) timeOut() {
	ch := consumer.channel
	if consumer.stopped {
		return
	}
	ch.conn.log("cancelling a consumer that did not acknowledge in time",
		"queue", consumer.source.queue.Name, "consumer", consumer.tag, "timeout", consumer.source.timeout)
	if !ch.conn.hearsCancel {
		ch.fail(frame.Errorf(frame.PreconditionFailed,
			"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
				"This timeout value can be configured, see consumers doc guide to learn more",
			ch.number, consumer.source.timeout.Milliseconds()), 0)
		return
	}
	consumer.stop()
	consumer.releasePending()
	consumer.announceCancel()
}

func (ch *channel) cancel(arguments []byte, afterAcks bool) error {
	tag, noWait, err := frame.DecodeCancel(arguments)
	if err != nil {
		return err
	}
	consumer := ch.consumers[tag]
	stop := func() {
		if consumer != nil && !consumer.stopped {
			consumer.stop()
			consumer.releasePending()
			ch.shareSlots()
		}
	}
	// As in RabbitMQ, the slots that earlier acks freed are filled before the cancel takes effect.
	refills := afterAcks && !noWait && consumer != nil && !consumer.noAck && (consumer.prefetch > 0 || ch.channelPrefetch > 0)
	if refills {
		ch.flush(consumer.source)
	} else {
		stop()
	}
	ch.begin(frame.BasicCancel, func(context.Context) error {
		if refills {
			ch.conn.waitAtMost(settleTimeout, func() bool { return ch.requests == 0 && len(consumer.pending) == 0 || !ch.conn.delivering() })
			stop()
		}
		ch.conn.waitAtMost(settleTimeout, func() bool { return ch.requests == 0 })
		if !noWait {
			ch.send(frame.Tagged(ch.number, frame.BasicCancelOK, tag))
		}
		return nil
	})
	return nil
}

func (ch *channel) stopConsumers() {
	stopped := make([]*consumer, 0, len(ch.consumers))
	for _, consumer := range ch.consumers {
		consumer.stop()
		stopped = append(stopped, consumer)
	}
	for _, consumer := range stopped {
		consumer.releasePending()
	}
}

// stop ends the consumer here at once, and at its queue soon. Its unacknowledged deliveries stay.
func (consumer *consumer) stop() {
	ch, s := consumer.channel, consumer.source
	consumer.detach()
	if consumer.mailbox != nil {
		consumer.mailbox.Close()
		ch.replies = nil
		return
	}
	cancel := func() {
		s.session.Cancel(consumer.id, ch.request(func() {
			if consumer.released {
				ch.flush(s)
			}
		}))
	}
	if !s.queue.Behaviour.Settings.SingleActiveConsumer {
		cancel()
		return
	}
	// Its successor must not start until all that it gives back is in place, or order would break.
	s.session.SetLimit(consumer.id, 0)
	s.session.Flush(ch.request(cancel))
}

func (consumer *consumer) detach() {
	if ch := consumer.channel; !consumer.stopped {
		consumer.stopped = true
		consumer.endTurn()
		delete(ch.consumers, consumer.tag)
		ch.conn.consumers--
	}
}

func (consumer *consumer) releasePending() {
	pending := consumer.pending
	consumer.pending = nil
	consumer.release(pending)
	consumer.hold(-len(pending))
}

// release gives back deliveries that the client never saw.
func (consumer *consumer) release(deliveries []queue.Delivery) {
	for _, d := range deliveries {
		consumer.released = true
		consumer.channel.conn.settle(consumer.source, queue.Release, d.ID)
	}
}
