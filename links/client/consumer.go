package client

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// Consumption says how to consume from a queue.
type Consumption struct {
	Queue, Tag string
	Prefetch   int // zero is no bound
	NoAck      bool
	Arguments  amqp.Table
	// Paused takes nothing until Pause says otherwise.
	Paused bool
}

// Consumer is a transfer.Source. Closing it closes its connection.
type Consumer struct {
	conn    *Conn
	request frame.Consume
	wake    func()
	emptied wake.Signal

	mu         sync.Mutex
	inbox      []transfer.Delivery
	bytes      int
	paused     bool
	cancelling int // cancels that have no answer yet
}

const (
	// maxInboxBytes bounds the deliveries that wait for Take. The socket is then not read, whatever the prefetch.
	maxInboxBytes = 8 << 20
	// deliveryOverhead is about what a delivery takes besides its bytes.
	deliveryOverhead = 160
)

// Consume makes the connection a consumer.
func (c *Conn) Consume(ctx context.Context, how Consumption, wake func()) (*Consumer, error) {
	consumer := &Consumer{conn: c, wake: wake, paused: how.Paused, request: frame.Consume{
		Queue: how.Queue, Tag: cmp.Or(how.Tag, broker.RandomName("link-")), NoAck: how.NoAck, Arguments: how.Arguments,
	}}
	_, err := c.call(ctx, frame.Qos{PrefetchCount: uint16(how.Prefetch)}.Encode(channel), frame.BasicQosOK)
	if c.consumer.Store(consumer); err == nil && !how.Paused {
		_, err = c.call(ctx, consumer.request.Encode(channel), frame.BasicConsumeOK)
	}
	consumer.request.NoWait = true
	return consumer, err
}

// Pause cancels the consumer at the broker, or starts it again. What is on its way still arrives.
func (c *Consumer) Pause(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case paused == c.paused:
	case paused:
		c.cancelling++
		c.conn.out.send(frame.Cancel(channel, c.request.Tag))
	default:
		c.conn.out.send(c.request.Encode(channel))
	}
	c.paused = paused
}

func (c *Consumer) cancelled() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelling--
}

// Drained reports whether it is paused, and Take has had the last delivery.
func (c *Consumer) Drained() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paused && c.cancelling <= 0 && len(c.inbox) == 0
}

func (c *Consumer) deliver(command *frame.Command) error {
	d, err := frame.DecodeDeliver(command.Arguments)
	if err != nil {
		return err
	}
	m := message.Message{Exchange: d.Exchange, Key: d.Key, Properties: command.Properties}
	if len(command.Body) > frame.MaxSize { // It was joined from several frames, and is no view of the read buffer.
		m = m.Clone()
		m.Body = command.Body
	} else {
		m.Body = command.Body
		m = m.Clone()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox = append(c.inbox, transfer.Delivery{Message: m, Tag: d.Tag, Redelivered: d.Redelivered})
	c.bytes += m.Size() + deliveryOverhead
	return nil
}

func (c *Consumer) awaitRoom() {
	c.emptied.Await(c.conn.ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.bytes < maxInboxBytes
	})
}

// Take gives nothing after a failure, since the broker has taken it all back. Without acknowledgements it has not.
func (c *Consumer) Take(_ context.Context, into []transfer.Delivery, maxCount, maxBytes int) ([]transfer.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := context.Cause(c.conn.ctx); err != nil && (!c.request.NoAck || len(c.inbox) == 0) {
		return into, err
	}
	n, size := 0, 0
	for ; n < min(len(c.inbox), maxCount) && size < maxBytes; n++ {
		size += c.inbox[n].Size()
	}
	into = append(into, c.inbox[:n]...)
	c.inbox, c.bytes = slices.Delete(c.inbox, 0, n), c.bytes-size-n*deliveryOverhead
	c.emptied.Fire()
	return into, nil
}

// Ack implements transfer.Source.
func (c *Consumer) Ack(tags []uint64) {
	if !c.request.NoAck {
		c.conn.out.send(frame.AppendConfirm(nil, channel, frame.BasicAck, tags[len(tags)-1], true))
	}
}

// Close closes the channel first. Only the answer to that says that the broker has dealt with the acknowledgements.
func (c *Consumer) Close(ctx context.Context) {
	c.conn.consumer.Store(nil)
	c.mu.Lock()
	c.inbox, c.bytes = nil, 0
	c.mu.Unlock()
	c.emptied.Fire()
	closing, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	// If this fails, the messages come again.
	_, _ = c.conn.call(closing, frame.Close(channel, frame.Errorf(frame.ReplySuccess, "goodbye"), 0), frame.ChannelCloseOK)
	c.conn.Close(closing)
}
