package workload

import (
	"errors"
	"hash/crc32"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// reread is how far a reader goes back when it has lost its connection.
const reread = 100

// follow keeps a reader at the end of the stream.
func (w *Workload) follow(node Node) {
	var next int64
	w.keep(w.running, &w.clients, node, func(c *client) error {
		return c.read(max(next-reread, 0), func(offset int64, _ *amqp.Delivery) { next = offset + 1 })
	})
}

// readThrough takes each message of the stream as a delivery, so that the rules for queues apply to what is there in the end.
func (w *Workload) readThrough(node Node) {
	var next int64
	w.keep(w.running, &w.clients, node, func(c *client) error {
		c.record(history.Event{Kind: history.Consuming, Queue: log})
		return c.read(next, func(offset int64, d *amqp.Delivery) {
			next = offset + 1
			c.work(c.id, log, parseID(d.MessageId), false, crc32.ChecksumIEEE(d.Body))
		})
	})
}

func (c *client) read(from int64, visit func(int64, *amqp.Delivery)) error {
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := c.channel.Consume(c.name(log), "", false, false, false, false, amqp.Table{"x-stream-offset": from})
	if err != nil {
		return err
	}
	for d := range deliveries {
		offset, _ := d.Headers["x-stream-offset"].(int64)
		c.record(history.Event{Kind: history.Read, Queue: log, Offset: offset, Message: parseID(d.MessageId)})
		if visit(offset, &d); d.Ack(false) != nil {
			break
		}
	}
	if c.channel.IsClosed() {
		return ended(<-c.closed)
	}
	c.record(history.Event{Kind: history.Cancelled, Queue: log})
	return errors.New("the reader was cancelled")
}
