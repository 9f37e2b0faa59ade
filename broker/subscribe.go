package broker

import (
	"context"
	"errors"
	"math"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// SubscribeOptions describe a new consumer.
type SubscribeOptions struct {
	Tag       string // names it to operators
	Exclusive bool
	// NoAck means that the client acknowledges nothing. The front then settles each delivery once it has
	// written it, even if the channel has closed since.
	NoAck bool
	// Prefetch bounds the unsettled deliveries. Zero is no bound.
	Prefetch int
	// Limit is the first value for SetLimit.
	Limit queue.Limit
	// OnCredit means that it gets only what Grant allows.
	OnCredit bool
	// AsStored leaves messages in their own protocol. Otherwise they come as those of AMQP 0-9-1.
	AsStored  bool
	Arguments amqp.Table
	// Reading counts for a stream. If it is nil, the arguments say it, by the rules of AMQP 0-9-1.
	Reading *Reading
}

// A consumer costs memory here and in every replica of its queue. One more than these is refused.
const (
	maxChannelConsumers    = 16 << 10
	maxConnectionConsumers = 64 << 10
)

// maxListedArguments bounds the bytes kept to show one consumer's arguments. Larger ones still apply.
const maxListedArguments = 1 << 10

// Subscribe adds a consumer to a queue, or to ReplyQueue. Call Notify on the result.
func (ch *Channel) Subscribe(ctx context.Context, name string, options SubscribeOptions) (*Subscription, error) {
	c := ch.conn
	if err := ch.checkConsumerLimits(); err != nil {
		return nil, err
	}
	if name == ReplyQueue {
		return ch.subscribeAsReplyQueue(options)
	}
	q, err := c.source(ctx, name)
	if err != nil {
		return nil, err
	}
	wanted, err := consumerOptions(q, options.Exclusive, options.Arguments)
	if err != nil {
		return nil, err
	}
	if !q.IsStream() {
		options.Reading = nil
	} else if options.Reading, err = c.readingOf(q, &options); err != nil {
		return nil, err
	} else {
		wanted.Group, wanted.Partition = options.Reading.Group, options.Reading.Partition
	}
	for waiting := (takeover{broker: c.broker, members: c.broker.table.Members()}); ; {
		s := ch.newSubscription(q, options)
		if err := ch.add(s); err != nil {
			return nil, err
		}
		if _, err = await(ctx, func(done func(struct{}, error)) { s.consume(wanted, done) }, nil); err == nil {
			err = s.beginReading(ctx)
		}
		if err == nil {
			return s, nil
		}
		if s.Cancel(); !errors.Is(err, queue.ErrExclusiveUse) || !waiting.retry(ctx) {
			return nil, queueError(q, err)
		}
	}
}

func (ch *Channel) checkConsumerLimits() error {
	switch {
	case ch.consumers.Load() >= maxChannelConsumers:
		return errs.New(errs.NotAllowed, "reached maximum (%d) of consumers per channel", maxChannelConsumers)
	case ch.conn.consumers.Load() >= maxConnectionConsumers:
		return errs.New(errs.NotAllowed, "reached maximum (%d) of consumers per connection", maxConnectionConsumers)
	}
	return nil
}

func (ch *Channel) newSubscription(q *topology.Queue, options SubscribeOptions) *Subscription {
	s := &Subscription{channel: ch, conn: ch.conn, options: options, queue: q, nextTimeout: never}
	if q != nil {
		s.sender = ch.conn.sender(q.ID)
	}
	if fields := amqp.SetFields(nil, options.Arguments); len(fields) <= maxListedArguments {
		s.arguments = fields
	}
	if s.options.Arguments = nil; options.Reading != nil && q != nil {
		s.reader = &reader{Reading: options.Reading}
	}
	s.flow = flow{prefetch: options.Prefetch, limit: options.Limit, credit: queue.Limit{Set: options.OnCredit}}
	if options.NoAck {
		s.flow.prefetch = deliveryWindow
	}
	return s
}

func (s *Subscription) consume(wanted queue.ConsumerOptions, done func(struct{}, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		done(struct{}{}, s.err)
		return
	}
	if s.reader == nil {
		s.flow.update(0)
	}
	wanted.Limit = uint32(s.flow.atQueue)
	s.id = s.sender.Consume(wanted, receiver{s}, func(err error) { done(struct{}{}, err) })
	s.countConsumer(1)
	s.announce(event.ConsumerCreated)
}

func (s *Subscription) countConsumer(step int32) {
	s.conn.consumers.Add(step)
	if s.channel.consumers.Add(step); s.reader != nil {
		s.conn.readers.Add(step)
	}
}

// consumerOptions checks what a new consumer of q asks for. The caller fills in the limit.
func consumerOptions(q *topology.Queue, exclusive bool, arguments amqp.Table) (queue.ConsumerOptions, error) {
	options := queue.ConsumerOptions{Exclusive: exclusive}
	if exclusive && q.Behaviour.Settings.SingleActiveConsumer {
		return options, queueError(q, queue.ErrExclusiveUse)
	}
	if _, ok := arguments[message.StreamOffset]; ok && !q.IsStream() {
		return options, errs.New(errs.Invalid, "invalid arg 'x-stream-offset' for %s of queue type rabbit_%s_queue", describe(q), q.Type())
	}
	if value, ok := arguments["x-priority"]; ok {
		priority, ok := amqp.Integer(value)
		if !ok {
			return options, errs.New(errs.Invalid,
				`invalid arg 'x-priority' for %s: "expected integer, got %s"`, describe(q), amqp.TypeName(value))
		}
		options.Priority = int32(min(max(priority, math.MinInt32), math.MaxInt32))
	}
	return options, nil
}

// Get takes a queue's next ready message, and says how many are left. The message waits in the
// subscription for Next. Successive calls on one queue share a subscription, which is nil if the queue is empty.
func (ch *Channel) Get(ctx context.Context, name string, noAck bool) (_ *Subscription, left uint64, _ error) {
	q, err := ch.conn.source(ctx, name)
	if err != nil {
		return nil, 0, err
	}
	if err := refuseStream(q, "basic.get"); err != nil {
		return nil, 0, err
	}
	if q.Behaviour.Quorum && q.Behaviour.Settings.SingleActiveConsumer {
		return nil, 0, errs.New(errs.Locked, "cannot obtain access to locked %s. "+
			`basic.get operations are not supported by <<"quorum">> queues with single active consumer`, describe(q))
	}
	s := ch.poll.Load()
	if s == nil || s.options.NoAck != noAck || !s.takesFrom(q) {
		s = ch.newSubscription(q, SubscribeOptions{NoAck: noAck})
		if err := ch.add(s); err != nil {
			return nil, 0, err
		}
		if old := ch.poll.Swap(s); old != nil {
			old.Cancel()
		}
	}
	got, err := get(ctx, s.sender)
	if err == nil && !got.Found {
		ch.meter.Count(activity.GotNothing, 1)
	}
	if err != nil || !got.Found {
		return nil, 0, queueError(q, err)
	}
	s.arrive([]queue.Delivery{got.Delivery})
	return s, got.Ready, nil
}

func (s *Subscription) takesFrom(q *topology.Queue) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err == nil && s.queue.ID == q.ID
}
