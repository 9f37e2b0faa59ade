package amqpfront

import (
	"context"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// maxLoadingGets bounds the bodies that a connection's channels load at once for basic.get.
const maxLoadingGets = 4

func (ch *channel) get(arguments []byte) error {
	name, noAck, err := frame.DecodeGet(arguments)
	if err != nil {
		return err
	}
	if name, err = ch.queueName(name); err != nil {
		return err
	}
	c := ch.conn
	ch.begin(frame.BasicGet, func(ctx context.Context) (err error) {
		var q *topology.Queue
		c.unlocked(func() { q, err = c.client.Source(ctx, name) })
		if err != nil {
			return err
		}
		if ch.getSource == nil || ch.getSource.queue != q {
			ch.getSource = ch.newSource(q)
		}
		for answered := false; !answered && err == nil && ch.state == channelOpen; {
			answered, err = ch.getFrom(ctx, ch.getSource, noAck)
		}
		return err
	})
	return nil
}

// getFrom gives no answer if the message that it took has no good copy left.
func (ch *channel) getFrom(ctx context.Context, s *source, noAck bool) (answered bool, err error) {
	c := ch.conn
	var got queue.Got
	c.unlocked(func() { got, err = c.client.Get(ctx, s.queue) })
	if err != nil {
		return false, err
	}
	if !got.Found {
		ch.traffic[activity.GotNothing]++
		ch.reply(frame.BasicGetEmpty)
		return true, nil
	}
	d := got.Delivery
	m, found, err := c.loadOne(ctx, s, d)
	if err == nil && found {
		err = ch.checkFits(&m, s.queue.Name)
	}
	if err != nil || ch.state != channelOpen {
		c.settle(s, queue.Release, d.ID)
		return false, err
	}
	if !found {
		return false, nil
	}
	ch.countDelivery(activity.Got, activity.GotNoAck, noAck, d.Redelivered)
	tag, b := ch.track(s, d.ID, noAck), c.batch()
	start := len(b.bytes)
	b.bytes = frame.AppendGetOK(b.bytes, ch.number, tag, d.Redelivered, m.Exchange, m.Key, got.Ready)
	b.bytes = frame.AppendContent(b.bytes, ch.number, m.Properties, m.Body, c.frameMax)
	b.delivered += len(b.bytes) - start
	return true, nil
}

func (c *connection) loadOne(ctx context.Context, s *source, d queue.Delivery) (m broker.Message, found bool, err error) {
	c.waitingGets++
	err = c.wait(ctx, func() bool { return c.loadingGets < maxLoadingGets && !c.batchFull() })
	c.waitingGets--
	if err != nil {
		return m, false, frame.Errorf(frame.ResourceError, "the client asks for messages but does not read them")
	}
	var payloads [][]byte
	c.loadingGets++
	c.unlocked(func() { payloads, err = s.session.Load(ctx, []queue.Delivery{d}) })
	c.loadingGets--
	if err != nil || payloads[0] == nil {
		return m, false, broker.QueueError(s.queue, err)
	}
	m, err = broker.OpenDelivery(s.queue, d, payloads[0])
	return m, true, broker.QueueError(s.queue, err)
}

// getIsNext makes the pump give way, since it would otherwise always refill the batch first.
func (p *pumping) getIsNext() bool { return p.waitingGets > 0 && p.loadingGets < maxLoadingGets }
