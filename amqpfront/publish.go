package amqpfront

import (
	"sync"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// flight is a publish that some of its queues have yet to answer.
type flight struct {
	size            int32 // bytes of one copy
	waiting         int32 // queues
	stored, refused bool
	original        *keptMessage // of a mandatory publish, in case its queues turn out to be gone
}

func (ch *channel) publish(command *frame.Command) error {
	c := ch.conn
	c.publisher = true
	if command.Oversize > 0 {
		return frame.Errorf(frame.PreconditionFailed,
			"message size %d is larger than configured max size %d", command.Oversize, c.server.config.MaxMessageSize)
	}
	m, err := frame.DecodePublish(command.Arguments)
	if err != nil {
		return err
	}
	if m.Immediate {
		return frame.Errorf(frame.NotImplemented, "immediate=true")
	}
	p := &c.publication
	p.Message = broker.Message{Exchange: m.Exchange, Key: m.Key, Properties: command.Properties, Body: command.Body}
	if err := c.client.Route(p, ch.replies); err != nil {
		return err
	}
	if ch.tx != nil {
		return ch.postpone(p, m.Mandatory)
	}
	if tooWide(p) {
		ch.beginSpreading(p.Clone(), m.Mandatory)
		return nil
	}
	ch.launch(p, m.Mandatory)
	return nil
}

// holdBack deals with a publish that the node may not accept now.
func (ch *channel) holdBack(command *frame.Command, owned bool) {
	c := ch.conn
	c.publisher = true
	c.updateBlocked(c.broker.Alarm())
	if !ch.givesUp() {
		ch.park(command, owned)
		return
	}
	c.abandon(command)
	ch.gaveUp = true
	ch.nack(ch.confirms.next())
}

// abandon counts a publish that will never be routed.
func (c *connection) abandon(publish *frame.Command) {
	if m, err := frame.DecodePublish(publish.Arguments); err == nil && c.client != nil {
		c.client.CountDiscard(discard.Abandoned, m.Exchange)
	}
}

// abandonUnread counts a publish by its first frame, where the rest will not be assembled.
func (c *connection) abandonUnread(f frame.Frame) {
	if f.Method() == frame.BasicPublish {
		c.abandon(&frame.Command{Arguments: f.Payload[4:]})
	}
}

// launch hands a routed message to its queues.
func (ch *channel) launch(p *broker.Publication, mandatory bool) {
	c, number := ch.conn, ch.confirms.next()
	ch.countPublish(number, len(p.Body), p.Queues())
	replied := c.client.Send(p, ch, number)
	if p.Queues() == 0 {
		if !replied {
			c.appendConfirms() // As in RabbitMQ, this publish's ack shares no frame, and its return passes no ack.
			ch.unroutable(&p.Message, mandatory)
			defer c.appendConfirms()
		}
		ch.ack(number)
		return
	}
	f := flight{size: int32(p.Size()), waiting: int32(p.Queues()), stored: replied}
	if mandatory {
		f.original = keep(&p.Message)
	}
	ch.confirms.unanswered.add(number, f)
	c.awaiting += p.Queues()
	c.awaitingBytes += p.Queues() * p.Size()
}

// Published implements queue.Publisher.
func (ch *channel) Published(numbers []uint64, outcome queue.Outcome) {
	c := ch.conn
	c.mu.Lock()
	defer c.unlock()
	if outcome == queue.Unknown {
		// Neither an ack nor a nack would be true. Ending the connection says that we do not know.
		c.abort(broker.ErrIncarnationEnded, 0)
		ch.state = channelClosed
	}
	for _, number := range numbers {
		f := ch.confirms.unanswered.find(number)
		c.awaiting--
		c.awaitingBytes -= int(f.size)
		f.stored = f.stored || outcome == queue.Stored
		f.refused = f.refused || outcome != queue.Stored && outcome != queue.Unroutable
		if f.waiting--; f.waiting == 0 {
			ch.land(number, *f)
		}
	}
	c.resumeHeld()
}

func (ch *channel) land(number uint64, f flight) {
	ch.confirms.unanswered.remove(number)
	var original *broker.Message
	if f.original != nil {
		original = &f.original.Message
		defer f.original.free()
	}
	if f.refused {
		ch.nack(number)
		return
	}
	if !f.stored {
		ch.unroutable(original, original != nil)
	}
	ch.ack(number)
}

// unroutable returns a mandatory message, and so must come before its ack.
func (ch *channel) unroutable(m *broker.Message, mandatory bool) {
	c := ch.conn
	if !mandatory || ch.state != channelOpen {
		c.client.CountUnroutable(m)
		ch.traffic[activity.Dropped]++
		return
	}
	ch.traffic[activity.Returned]++
	b := c.batch()
	b.bytes = frame.AppendReturn(b.bytes, ch.number, m.Exchange, m.Key)
	b.bytes = frame.AppendContent(b.bytes, ch.number, m.Properties, m.Body, c.frameMax)
}

// keptMessage is a copy of a message in a reusable buffer.
type keptMessage struct {
	broker.Message
	buffer []byte
}

// maxPooledMessage is the largest buffer kept for another message, in bytes. A tiny message may get
// such a buffer, so this times maxAwaiting bounds the waste.
const maxPooledMessage = 4 << 10

var keptMessages = sync.Pool{New: func() any { return new(keptMessage) }}

func keep(m *broker.Message) *keptMessage {
	k := keptMessages.Get().(*keptMessage)
	if size := len(m.Exchange) + len(m.Key) + len(m.Properties) + len(m.Body); size > len(k.buffer) {
		k.buffer = make([]byte, size)
	}
	rest := k.buffer
	put := func(part []byte) []byte {
		kept := rest[:copy(rest, part)]
		rest = rest[len(kept):]
		return kept
	}
	k.Message = broker.Message{Exchange: put(m.Exchange), Key: put(m.Key), Properties: put(m.Properties), Body: put(m.Body)}
	return k
}

func (k *keptMessage) free() {
	if len(k.buffer) <= maxPooledMessage {
		keptMessages.Put(k)
	}
}
