package amqpfront

import (
	"sync"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// output is what a connection has yet to write. Frames gather in one batch while the one before
// is being written, so the busier the socket, the fewer the system calls.
type output struct {
	out         *batch     // nil while nothing waits
	writing     bool       // some goroutine has the socket
	confirming  []*channel // with acks that join the next batch, as late and so as merged as possible
	owesCloseOK bool
}

type batch struct {
	bytes     []byte
	delivered int       // how many of the bytes are deliveries
	autoAcks  []autoAck // to settle once the bytes are written
}

type autoAck struct {
	source *source
	id     queue.MessageID
}

const (
	// fullBatch is the size, in bytes, at which deliveries wait for the socket.
	fullBatch = 256 << 10
	// maxPooledBatch is the largest buffer worth keeping for another batch, in bytes.
	maxPooledBatch = 1 << 20
	// maxUnreadReplies is how many bytes of answers and returns a client may leave unread before
	// we stop reading its requests. Deliveries do not count, because a client that is busy
	// writing must not be stalled by them.
	maxUnreadReplies = 1 << 20
)

var batches = sync.Pool{New: func() any { return new(batch) }}

// batch returns the batch to append to.
func (o *output) batch() *batch {
	if o.out == nil {
		o.out = batches.Get().(*batch)
	}
	return o.out
}

func (o *output) send(frames []byte) {
	b := o.batch()
	b.bytes = append(b.bytes, frames...)
}

func (o *output) batchFull() bool { return o.out != nil && len(o.out.bytes) >= fullBatch }

func (o *output) repliesPiledUp() bool {
	return o.out != nil && len(o.out.bytes)-o.out.delivered > maxUnreadReplies
}

func (c *connection) hasOutput() bool { return !c.dead && (c.out != nil || len(c.confirming) > 0) }

func (c *connection) startWriter() {
	if c.writing || !c.hasOutput() {
		return
	}
	c.writing = true
	c.server.tasks.Go(func() {
		c.mu.Lock()
		defer c.unlock()
		for c.hasOutput() {
			c.writeBatch()
		}
		c.writing = false
	})
}

// writeBatch writes all that waits. The caller has set c.writing.
func (c *connection) writeBatch() {
	c.appendConfirms()
	b := c.out
	if b == nil {
		return
	}
	c.out = nil
	var err error
	c.unlocked(func() { _, err = c.socket.Write(b.bytes) })
	if c.quiet = 0; c.paused {
		c.silent = 0
	}
	if err != nil {
		c.hangUp()
		c.retireBatch(b, queue.Requeue) // The client may have seen any part of it.
		return
	}
	c.bytesSent += uint64(len(b.bytes))
	c.retireBatch(b, queue.Ack)
}

func (c *connection) discardOutput() {
	if b := c.out; b != nil {
		c.out = nil
		c.retireBatch(b, queue.Release)
	}
}

func (c *connection) retireBatch(b *batch, how queue.Settlement) {
	for _, a := range b.autoAcks {
		c.settle(a.source, how, a.id)
	}
	if cap(b.bytes) <= maxPooledBatch {
		clear(b.autoAcks)
		*b = batch{bytes: b.bytes[:0], autoAcks: b.autoAcks[:0]}
		batches.Put(b)
	}
}
