package mqttfront

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// inbound is a client's publishes. It belongs to the goroutine that reads.
//
// Something must be committed before a retained message is routed, or a subscription made between the two would miss it, and
// before one at QoS 2 is, or a repeat through another node would not be known. Those are staged, so that a burst shares one commit.
type inbound struct {
	receipts    *front.Receipts[ack]
	converter   converter
	aliases     map[uint32][]byte
	staged      []publication
	stagedBytes int
	received    map[uint16]*received
	released    []uint16 // whose PUBCOMP is owed
}

// publication is a message and what its client is owed.
type publication struct {
	message.Message
	ack
	// repeat means that the message is on its way already.
	repeat bool
}

type ack struct {
	id       uint16 // zero at QoS 0
	received *received
	full     bool // the retained messages had no room for it
}

// received is a publish at QoS 2, until its PUBREL.
type received struct {
	once   broker.Once
	digest uint64
	// inherited means that an earlier connection began it, and this one has not routed it.
	inherited bool
	refused   atomic.Bool
}

const (
	maxAliases = 16
	// maxStagedBytes ends a burst. Each message counts stagedOverhead besides its bytes.
	maxStagedBytes, stagedOverhead = 1 << 20, 256
)

func (c *connection) publish(flags byte, body []byte) error {
	in := &c.in
	if in.receipts == nil { // Many clients never publish.
		in.receipts = front.NewReceipts(c.Conn, c.channel, c.answer)
	}
	p, err := mqtt.ParsePublish(c.version, flags, body)
	if err == nil {
		err = cmp.Or(in.resolveAlias(&p), checkTopic(p.Topic))
	}
	if err != nil {
		return err
	}
	if err := c.Broker().CheckSize(uint64(len(p.Payload))); err != nil {
		return mqtt.Errorf(mqtt.TooLarge, "%v", err)
	}
	pub := publication{Message: in.converter.fromPublish(c, &p, 0), ack: ack{id: p.ID}}
	if p.QoS == 2 {
		pub.received, pub.repeat = c.receive(&p)
	}
	if len(in.staged) == 0 && !p.Retain && (p.QoS < 2 || !c.session.durable) {
		return c.route(&pub)
	}
	if p.Retain || p.QoS == 2 {
		if err := in.receipts.Check(&pub.Message); err != nil {
			return err
		}
	}
	pub.Message = pub.Clone()
	in.staged, in.stagedBytes = append(in.staged, pub), in.stagedBytes+pub.Size()+stagedOverhead
	return nil
}

func checkTopic(topic []byte) error {
	if len(topic) > message.MaxName {
		return mqtt.Errorf(mqtt.BadTopic, "a topic has %d bytes, expected at most %d", len(topic), message.MaxName)
	}
	return nil
}

func (in *inbound) resolveAlias(p *mqtt.Publish) error {
	switch alias, aliased := p.Properties.Get(mqtt.TopicAlias); {
	case !aliased:
	case alias.Number == 0 || alias.Number > maxAliases:
		return mqtt.Errorf(mqtt.BadAlias, "the topic alias is %d, expected 1 to %d", alias.Number, maxAliases)
	case len(p.Topic) > 0:
		if in.aliases == nil {
			in.aliases = map[uint32][]byte{}
		}
		in.aliases[alias.Number] = bytes.Clone(p.Topic)
	case in.aliases[alias.Number] == nil:
		return mqtt.Errorf(mqtt.ProtocolError, "the topic alias %d has not been set", alias.Number)
	default:
		p.Topic = in.aliases[alias.Number]
	}
	return nil
}

// receive gives a publish at QoS 2 its key. A client that has lost its own state uses a packet id again for another message,
// so that of an earlier try is used only for the same content.
func (c *connection) receive(p *mqtt.Publish) (_ *received, repeat bool) {
	earlier, r := c.in.received[p.ID], &received{digest: xxhash.Sum64(p.Payload)*31 + xxhash.Sum64(p.Topic)}
	switch {
	case earlier == nil || earlier.digest != r.digest || earlier.refused.Load() && c.version == mqtt.V5:
		_, _ = rand.Read(r.once.Key[:]) // It never fails.
	case earlier.inherited || earlier.refused.Load():
		r.once = broker.Once{Key: earlier.once.Key, Repeat: true}
	default:
		return earlier, true
	}
	if c.in.received == nil {
		c.in.received = map[uint16]*received{}
	}
	c.in.received[p.ID] = r
	return r, false
}

func (c *connection) route(pub *publication) error {
	options, owed := broker.SendOptions{Confirm: pub.id != 0, Reported: pub.Retained()}, &pub.ack
	switch {
	case pub.repeat:
		return c.in.receipts.Follow(pub.ack)
	case pub.id == 0:
		owed = nil
	case pub.received != nil:
		options.Once = &pub.received.once
	}
	return c.in.receipts.Publish(&pub.Message, options, owed)
}

// answer runs on a goroutine of the core. Before version 5 a refusal can only be silence, and the client sends the message again.
func (c *connection) answer(a ack, outcome queue.Outcome) {
	t, code := mqtt.TypePubAck, mqtt.Success
	switch {
	case a.full || a.received != nil && a.received.refused.Load():
		code = mqtt.QuotaExceeded
	case outcome == queue.Unroutable:
		code = mqtt.NoSubscribers
	case outcome != queue.Stored:
		code = mqtt.ImplementationError
	}
	if refused := code >= mqtt.Unspecified; a.received != nil {
		if t = mqtt.TypePubRec; refused && !a.received.refused.Swap(true) && c.version == mqtt.V5 {
			own := c.records()
			own.store.Drop(own.key(inWord, a.id))
		}
	}
	if code < mqtt.Unspecified || c.version == mqtt.V5 {
		c.sendAck(t, a.id, code)
	}
}

func (c *connection) sendAck(t mqtt.Type, id uint16, code mqtt.Code) {
	c.Out.Encode(func(b *front.Buffer) { b.Bytes = mqtt.AppendAck(b.Bytes, c.version, t, id, code) })
}

func (c *connection) takeRelease(body []byte) error {
	id, _, err := mqtt.ParseAck(c.version, mqtt.TypePubRel, body)
	if err == nil {
		c.in.released, c.in.stagedBytes = append(c.in.released, id), c.in.stagedBytes+stagedOverhead
	}
	return err
}

// finishStaged commits what the burst needs, and then routes its messages and answers its PUBRELs.
func (c *connection) finishStaged() (err error) {
	in := &c.in
	if in.stagedBytes == 0 {
		return nil
	}
	staged, released := in.staged, in.released
	in.staged, in.released, in.stagedBytes = nil, nil, 0
	if len(staged) > 0 {
		err = in.receipts.AwaitReady()
	}
	if err == nil {
		err = c.Wait(func(ctx context.Context) error {
			if err := c.record(ctx, staged, released); err != nil {
				return err
			}
			return c.retain(ctx, staged)
		})
	}
	for i := 0; i < len(released) && err == nil; i++ {
		c.complete(released[i])
	}
	for i := range staged {
		if err == nil {
			err = c.route(&staged[i])
		} else {
			c.Core.CountAbandoned(staged[i].Exchange)
		}
	}
	return c.cause(err)
}

// record removes before the PUBCOMP, after which the client may use the packet id again.
func (c *connection) record(ctx context.Context, staged []publication, released []uint16) error {
	if !c.session.durable {
		return nil
	}
	var changes []message.Message
	own := c.records()
	for _, id := range released {
		changes = append(changes, message.Message{Key: []byte(own.key(inWord, id))})
	}
	for _, pub := range staged {
		if pub.received != nil && !pub.repeat {
			changes = append(changes, own.ofReceived(pub.id, pub.received))
		}
	}
	return own.write(ctx, changes)
}

func (c *connection) retain(ctx context.Context, staged []publication) error {
	var messages []message.Message
	var of []*publication
	for i := range staged {
		if pub := &staged[i]; pub.Retained() && !pub.repeat {
			messages, of = append(messages, pub.Message), append(of, pub)
		}
	}
	outcomes, err := c.Core.Store(topology.RetainedStore).Keep(ctx, messages...)
	for i, outcome := range outcomes {
		of[i].full = outcome == queue.Refused
	}
	return err
}

func (c *connection) complete(id uint16) {
	code := mqtt.UnknownPacketID
	if r := c.in.received[id]; r != nil {
		c.Core.Forget(&r.once)
		delete(c.in.received, id)
		code = mqtt.Success
	}
	c.sendAck(mqtt.TypePubComp, id, code)
}
