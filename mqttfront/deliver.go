package mqttfront

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// recall is the retained messages that a new subscription has yet to get. They go before any other, so that none follows a newer one.
type recall struct {
	*subscription
	from  *source
	match *broker.Match
}

// round is one batch of deliveries on its way to the socket.
type round struct {
	loaded   []broker.Delivery
	packets  []mqtt.Publish
	unacked  []broker.Delivery // those at QoS 0
	records  []message.Message
	matching []*subscription
	space    []byte // for topics and properties
}

var rounds = sync.Pool{New: func() any { return new(round) }}

// maxRound bounds the messages of one, where the client's limit does not.
const maxRound = 1024

func (c *connection) listenTo(from *source) { from.Notify(func() { c.deliver(from) }) }

// deliver is a source's wake function.
func (c *connection) deliver(from *source) {
	ctx := c.Context()
	if !c.Out.AwaitRoom(ctx) || c.Leaving.Load() || !wake.On(ctx, c.out.turn) {
		return
	}
	r := rounds.Get().(*round)
	defer func() {
		c.out.turn <- struct{}{}
		r.reset()
		rounds.Put(r)
	}()
	var err error
	if first, waits := c.out.firstRecall(); waits {
		err = c.loadRetained(ctx, r, first, from)
	} else {
		err = c.loadLive(ctx, r, from)
	}
	if err == nil && len(r.records) > 0 {
		err = c.records().write(ctx, r.records)
	}
	if err != nil && !errors.Is(err, broker.ErrClosed) && ctx.Err() == nil {
		c.Abort(err)
	}
	if err != nil || !c.write(r, from) {
		from.Settle(queue.Release, broker.IDsOf(r.unacked)...)
	}
}

func (r *round) reset() {
	if cap(r.space) > front.FullBuffer {
		r.space = nil
	}
	clear(r.loaded)
	clear(r.packets)
	clear(r.unacked)
	clear(r.matching[:cap(r.matching)])
	*r = round{loaded: r.loaded[:0], packets: r.packets[:0], unacked: r.unacked[:0], matching: r.matching[:0], space: r.space[:0]}
}

func (c *connection) write(r *round, from *source) bool {
	return len(r.packets) == 0 || c.Out.Encode(func(b *front.Buffer) {
		start := len(b.Bytes)
		for i := range r.packets {
			b.Bytes = r.packets[i].Append(b.Bytes, c.version)
		}
		if b.Delivered += len(b.Bytes) - start; len(r.unacked) > 0 {
			b.AckOnceWritten(from.Subscription, r.unacked)
		}
	})
}

func (c *connection) loadLive(ctx context.Context, r *round, from *source) (err error) {
	room := maxRound
	if from.qos > 0 {
		room = c.out.room(from)
	}
	r.loaded, err = from.Next(ctx, r.loaded, room, front.FullBuffer)
	for i := range r.loaded {
		d := &r.loaded[i]
		topic := r.topicOf(d.Key)
		r.matching = from.filters.matching(r.matching[:0], topic)
		p, wanted := c.packetOf(r, &d.Message, topic, from.qos)
		f := flight{from: from, delivery: d.ID}
		if p.QoS == 2 || c.out.resumes() {
			f.message = from.Identity(d.ID)
		}
		p.Dup, p.QoS = d.Redelivered && p.QoS == 1, min(p.QoS, 2*from.qos)
		switch resumed := c.out.resume(&p, f); {
		case resumed:
			r.packets = append(r.packets, p)
		case !wanted:
			from.Settle(queue.Ack, d.ID)
		case !p.Fits(c.version, c.maxPacket):
			from.Settle(queue.Reject, d.ID)
		case p.QoS == 0:
			r.packets, r.unacked = append(r.packets, p), append(r.unacked, broker.Delivery{ID: d.ID})
		default:
			c.launch(r, p, f)
		}
	}
	if len(r.loaded) == room && room > 0 {
		from.Wake()
	}
	return err
}

// loadRetained has the source whose turn it took woken again.
func (c *connection) loadRetained(ctx context.Context, r *round, first recall, woken *source) error {
	room := maxRound
	if first.QoS > 0 {
		room = c.out.room(woken)
	}
	if room == 0 {
		return nil
	}
	defer woken.Wake()
	found, err := first.match.Next(ctx, room, front.FullBuffer)
	for i := range found {
		r.matching = append(r.matching[:0], first.subscription)
		p, wanted := c.packetOf(r, &found[i], r.topicOf(found[i].Key), 0)
		switch p.Retain = true; {
		case !wanted || !p.Fits(c.version, c.maxPacket):
		case p.QoS == 0:
			r.packets = append(r.packets, p)
		default:
			c.launch(r, p, flight{})
		}
	}
	if first.match.Done() {
		c.out.endRecall(first)
	}
	return err
}

// launch gives a packet its id. At QoS 2 that is recorded before the client hears it.
func (c *connection) launch(r *round, p mqtt.Publish, f flight) {
	if f.awaits = mqtt.TypePubAck; p.QoS == 2 {
		f.awaits = mqtt.TypePubRec
	}
	p.ID = c.out.add(f)
	if r.packets = append(r.packets, p); p.QoS == 2 && c.session.durable {
		r.records = append(r.records, c.records().ofSent(p.ID, f.message))
	}
}

func (r *round) topicOf(key []byte) []byte {
	start := len(r.space)
	r.space = appendTopic(r.space, key)
	return slices.Clip(r.space[start:])
}

// packetOf applies the matching subscriptions. A message that none matches came by another binding, or by one that has gone since.
func (c *connection) packetOf(r *round, m *message.Message, topic []byte, qos uint8) (p mqtt.Publish, wanted bool) {
	e, live := c.envelopeOf(m)
	p.Topic, wanted = topic, len(r.matching) == 0
	if p.Payload, _ = m.Payload(); wanted {
		p.QoS = qos
	}
	start, properties := len(r.space), mqtt.Properties(r.space)
	for _, s := range r.matching {
		if s.NoLocal && e.publisher == c.digest || mqtt.Hides(s.pattern, topic) {
			continue
		}
		wanted, p.QoS, p.Retain = true, max(p.QoS, s.QoS), p.Retain || e.retain && s.RetainAsPublished
		if len(e.topic) > 0 && mqtt.Matches(s.Filter, e.topic) {
			p.Topic = e.topic
		}
		if s.ID != 0 {
			properties = properties.Add(mqtt.Value{Property: mqtt.SubscriptionID, Number: s.ID})
		}
	}
	if e.expiresAt != 0 {
		properties = properties.Add(mqtt.Value{Property: mqtt.MessageExpiry, Number: secondsLeft(e.expiresAt, c.Broker().Date())})
	}
	if p.QoS = min(p.QoS, e.qos); c.version == mqtt.V5 {
		properties = append(properties, e.properties...)
		r.space = properties
		p.Properties = slices.Clip(r.space[start:])
	}
	return p, wanted && live
}
