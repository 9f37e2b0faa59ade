package amqp091

import (
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// A message's properties travel in one frame, and cannot be split. A client that agreed on smaller
// frames loses its channel, with the reason. The message stays in its queue for another client, and
// those that the channel holds go back uncounted.
const (
	// headerFrameOverhead is the bytes of a content header frame besides the properties.
	headerFrameOverhead = 8 + 12
	// oversizeGrace is how long the channel stays open for the acks of earlier deliveries, which a
	// client that reconnects would otherwise never get past.
	oversizeGrace = 2 * time.Second
)

var deliveryLists = sync.Pool{New: func() any { return new([]broker.Delivery) }}

// deliver is a consumer's wake function. It moves up to a buffer of deliveries from the core to the writer.
func (ch *channel) deliver(c *consumer) {
	conn, d := ch.conn, c.of
	if !conn.Out.AwaitRoom(conn.Context()) || conn.Leaving.Load() {
		return
	}
	var admitted int
	ch.locked(func() { admitted, c.loading = d.prefetch.admit(c), true })
	list := deliveryLists.Get().(*[]broker.Delivery)
	defer deliveryLists.Put(list)
	loaded, err := c.core.Next(conn.Context(), (*list)[:0], admitted, front.FullBuffer)
	*list = loaded
	defer clear(loaded)

	ch.mu.Lock()
	defer ch.mu.Unlock()
	written, oversize := ch.write(c, loaded, func(dst []byte, tag uint64, m *broker.Delivery) []byte {
		return frame.AppendDeliver(dst, ch.number, c.tag, tag, m.Redelivered, m.Exchange, m.Key)
	})
	d.prefetch.delivered(c, admitted, written)
	c.loading = false
	conn.Changed.Fire()
	switch ch.forgetTimedOut(c); {
	case d.closed || conn.Context().Err() != nil:
		return
	case oversize != nil:
		d.oversize = oversize
		ch.after(oversizeGrace, func() {
			if !d.closed {
				ch.fail(oversize, 0)
				ch.resume()
			}
		})
	case err != nil && !c.stopped:
		ch.lose(c, err)
	default:
		return
	}
	ch.resume()
}

// write numbers and encodes deliveries, up to the first that does not fit, and gives the rest back.
func (ch *channel) write(c *consumer, loaded []broker.Delivery, appendMethod func([]byte, uint64, *broker.Delivery) []byte) (n int, oversize error) {
	frameMax, d := ch.conn.terms.frameMax, c.of
	if len(loaded) > 0 && !d.closed {
		ch.conn.Out.Encode(func(b *front.Buffer) {
			start := len(b.Bytes)
			for ; n < len(loaded); n++ {
				m := &loaded[n]
				if !m.Fit(frameMax - headerFrameOverhead) {
					oversize = frame.Errorf(frame.PreconditionFailed, "a message's properties need a frame of %d bytes, but frame_max is %d: "+
						"raise that, or remove the message from queue '%s'", len(m.Properties)+headerFrameOverhead, frameMax, c.core.Queue())
					break
				}
				b.Bytes = frame.AppendContent(appendMethod(b.Bytes, d.track(c, m.ID), m), ch.number, m.Properties, m.Body, frameMax)
			}
			if b.Delivered += len(b.Bytes) - start; c.noAck {
				b.AckOnceWritten(c.core, loaded[:n])
			}
		})
	}
	if oversize != nil {
		ch.core.Excuse()
		d.stop(c)
	}
	if n < len(loaded) {
		c.core.Settle(queue.Release, broker.IDsOf(loaded[n:])...)
	}
	return n, oversize
}

func (ch *channel) forgetTimedOut(c *consumer) {
	if !c.of.closed && c.core.TimedOut() && c.of.forgetTimedOut(c) {
		ch.tx.failed = true // Its commit could no longer do what the client asked.
	}
}
