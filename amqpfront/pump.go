package amqpfront

import (
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/discard"
)

// pumping is the line of consumers that have something to deliver. The pump serves them in turn,
// and loads no more while a full batch waits for the socket.
type pumping struct {
	first, last *consumer
	pump        *pump // nil when none is running
	pumps       int   // with those that were replaced and still wait for their queue

	waitingGets, loadingGets int
}

type pump struct {
	loading      bool
	loadingSince time.Duration
}

const (
	// stuckLoad is how long one queue's bodies may hold up the connection's other consumers.
	stuckLoad = 500 * time.Millisecond
	// maxPumps bounds the batches that a connection loads at once.
	maxPumps = 8
)

func (c *connection) schedule(consumer *consumer) {
	if consumer.scheduled || consumer.stopped {
		return
	}
	consumer.scheduled = true
	if c.first == nil {
		c.first = consumer
	} else {
		c.last.next = consumer
	}
	c.last = consumer
	c.startPump()
}

func (c *connection) startPump() {
	if c.pump != nil || c.first == nil || !c.delivering() {
		return
	}
	p := new(pump)
	c.pump = p
	c.pumps++
	c.server.tasks.Go(func() { c.runPump(p) })
}

func (c *connection) delivering() bool { return c.state == running && !c.leaving && !c.dead }

// replaceStuckPump leaves a pump to finish its one load, and serves the other consumers with a new one.
func (c *connection) replaceStuckPump() {
	if p := c.pump; p != nil && p.loading && c.now-p.loadingSince >= stuckLoad && c.first != nil && c.pumps < maxPumps {
		c.pump = nil
		c.startPump()
	}
}

func (c *connection) runPump(p *pump) {
	c.mu.Lock()
	defer c.unlock()
	for c.pump == p {
		switch {
		case !c.delivering():
			c.pump = nil
		case c.first != nil && !c.batchFull() && !c.getIsNext():
			c.serveNext(p)
		case !c.writing && c.hasOutput():
			// Writing here spares a hand-over to another goroutine.
			c.writing = true
			c.writeBatch()
			c.writing = false
			c.emit()
		case c.first == nil:
			c.pump = nil
		default:
			c.changed.Wait()
		}
	}
	c.pumps--
}

func (c *connection) serveNext(p *pump) {
	consumer := c.first
	if c.first, consumer.next = consumer.next, nil; c.first == nil {
		c.last = nil
	}
	var more bool
	switch {
	case consumer.stopped:
	case consumer.mailbox != nil:
		more = consumer.deliverReplies()
	default:
		consumer.deliverPending(p)
		more = len(consumer.pending) > 0
	}
	if consumer.scheduled = false; more {
		c.schedule(consumer)
	}
	c.remind(c.now + tidyAfter)
}

// deliverPending loads and encodes up to a batch of the oldest deliveries, and at least one.
func (consumer *consumer) deliverPending(p *pump) {
	ch, c, s := consumer.channel, consumer.channel.conn, consumer.source
	n := 0
	for size := 0; n < len(consumer.pending) && size < fullBatch; n++ {
		size += int(consumer.pending[n].Size)
	}
	deliveries := consumer.pending[:n]

	// The mutex is released without emitting, so that several consumers share one write.
	p.loading, p.loadingSince = true, c.now
	c.mu.Unlock()
	payloads, err := s.session.Load(c.ctx, deliveries)
	c.mu.Lock()
	p.loading = false
	consumer.enforceRights()
	if consumer.stopped || !c.delivering() {
		return
	}
	if err != nil {
		consumer.lose(err)
		return
	}

	s.follow(c.broker.Latest(s.queue))
	for i, d := range deliveries {
		if payloads[i] == nil {
			consumer.hold(-1) // No good copy is left, and Load has settled it.
			continue
		}
		m, err := broker.OpenDelivery(s.queue, d, payloads[i])
		if err != nil {
			consumer.pending = consumer.pending[i:]
			consumer.lose(err)
			return
		}
		if ch.checkFits(&m, s.queue.Name) != nil {
			consumer.pending = consumer.pending[i:]
			consumer.stop()
			consumer.releasePending()
			ch.refuseOversize()
			return
		}
		consumer.deliver(ch.track(s, d.ID, consumer.noAck), d.Redelivered, &m)
	}
	if n == len(consumer.pending) {
		consumer.pending = consumer.pending[:0]
	} else {
		consumer.pending = consumer.pending[n:]
	}
	ch.updateLimits(consumer)
}

// deliverReplies reports whether the batch filled up first.
func (consumer *consumer) deliverReplies() bool {
	ch := consumer.channel
	for !ch.conn.batchFull() {
		stored := consumer.mailbox.Take()
		if stored == nil {
			return false
		}
		m, err := broker.Open(stored)
		if err != nil || ch.checkFits(&m, broker.ReplyQueue) != nil {
			ch.conn.client.CountDiscard(discard.ReplyDropped, nil)
			ch.conn.remind(ch.conn.now)
			continue
		}
		ch.lastTag++
		consumer.deliver(ch.lastTag, false, &m)
	}
	return true
}

func (consumer *consumer) deliver(tag uint64, redelivered bool, m *broker.Message) {
	ch := consumer.channel
	ch.countDelivery(activity.Delivered, activity.DeliveredNoAck, consumer.noAck, redelivered)
	b := ch.conn.batch()
	start := len(b.bytes)
	b.bytes = frame.AppendDeliver(b.bytes, ch.number, consumer.tag, tag, redelivered, m.Exchange, m.Key)
	b.bytes = frame.AppendContent(b.bytes, ch.number, m.Properties, m.Body, ch.conn.frameMax)
	b.delivered += len(b.bytes) - start
}
