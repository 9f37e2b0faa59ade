package amqp091

import (
	"context"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// maxLoadingGets bounds the bodies that a connection's channels load at once for basic.get.
const maxLoadingGets = 4

var errUnreadGets = frame.Errorf(frame.ResourceError, "the client asks for messages but does not read them")

func (ch *channel) get(arguments []byte) error {
	name, noAck, err := frame.DecodeGet(arguments)
	if err != nil {
		return err
	}
	if name, err = ch.queueName(name); err != nil {
		return err
	}
	d, core := ch.delivering(), ch.core
	ch.begin(frame.BasicGet, func(ctx context.Context) error {
		for {
			from, left, err := core.Get(ctx, name, noAck)
			if err == nil && from == nil {
				ch.locked(func() { ch.reply(frame.BasicGetEmpty) })
			}
			if from == nil {
				return err
			}
			if answered, err := ch.answerGet(ctx, &consumer{of: d, core: from, noAck: noAck}, left); answered || err != nil {
				return err
			}
		}
	})
	return nil
}

// answerGet gives no answer if the message has no good copy left.
func (ch *channel) answerGet(ctx context.Context, c *consumer, left uint64) (answered bool, err error) {
	select {
	case ch.conn.loadingGets <- struct{}{}:
		defer func() { <-ch.conn.loadingGets }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil || !ch.conn.Out.AwaitRoom(ctx) {
		return false, errUnreadGets
	}
	loaded, err := c.core.Next(ctx, nil, 1, 1)
	if len(loaded) == 0 {
		return false, err
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	d := c.of
	if d.getter == nil || d.getter.core != c.core {
		d.getter = c
		c.core.Notify(func() { ch.locked(func() { ch.forgetTimedOut(c) }) })
	}
	_, err = ch.write(d.getter, loaded, func(dst []byte, tag uint64, m *broker.Delivery) []byte {
		return frame.AppendGetOK(dst, ch.number, tag, m.Redelivered, m.Exchange, m.Key, left)
	})
	return true, err
}
