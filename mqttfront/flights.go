package mqttfront

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/mqtt"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// outbound is the messages that a client has been sent and has yet to acknowledge.
//
// At QoS 2 a message leaves its queue between its PUBREC and its PUBREL. So after any failure its record
// says what is owed: the same packet again while it is in the queue, and otherwise the PUBREL.
type outbound struct {
	limit int
	// turn holds a token while no source delivers.
	turn chan struct{}

	// These are the reading goroutine's.
	settlements front.Settlements
	received    []flight // whose PUBREL is owed

	mu       sync.Mutex
	inFlight map[uint16]flight
	// resumed has the packet ids of an earlier connection whose messages have yet to come again. They take no room until then.
	resumed map[broker.Identity]uint16
	lastID  uint16
	starved []*source // that found no room
	recalls []recall
}

// flight is one packet id in use.
type flight struct {
	id       uint16
	awaits   mqtt.Type
	from     *source // nil for a message that is in no queue
	delivery broker.DeliveryID
	message  broker.Identity
}

// maxInFlight bounds them, whatever a client would take.
const maxInFlight = 1024

// begin starts the ids anywhere, so that an acknowledgement that is owed to an earlier connection is unlikely to name one.
func (o *outbound) begin(receiveMaximum uint32) {
	o.limit, o.lastID, o.turn = int(min(receiveMaximum, maxInFlight)), uint16(rand.Uint32()), make(chan struct{}, 1)
	o.turn <- struct{}{}
}

// room has the source woken when there is some again, if there is none.
func (o *outbound) room(asking *source) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := max(o.limit-len(o.inFlight)+len(o.resumed), 0)
	if room == 0 && !slices.Contains(o.starved, asking) {
		o.starved = append(o.starved, asking)
	}
	return room
}

func (o *outbound) add(f flight) uint16 {
	o.mu.Lock()
	defer o.mu.Unlock()
	for taken := true; taken || o.lastID == 0; {
		o.lastID++
		_, taken = o.inFlight[o.lastID]
	}
	f.id = o.lastID
	o.put(f)
	return f.id
}

func (o *outbound) put(f flight) {
	if o.inFlight == nil {
		o.inFlight = map[uint16]flight{}
	}
	o.inFlight[f.id] = f
}

func (o *outbound) resumes() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.resumed) > 0
}

// resume makes the packet a repeat of the one in which an earlier connection sent its message, if any did.
func (o *outbound) resume(p *mqtt.Publish, f flight) bool {
	if f.message == (broker.Identity{}) {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if f.id, f.awaits = o.resumed[f.message], mqtt.TypePubRec; f.id != 0 {
		delete(o.resumed, f.message)
		o.put(f)
		p.QoS, p.Dup, p.ID = 2, true, f.id
	}
	return f.id != 0
}

// advance returns the flight that an acknowledgement is for, and frees its id unless a PUBCOMP is to follow.
func (o *outbound) advance(id uint16, t mqtt.Type, last bool) (_ flight, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f, found := o.inFlight[id]
	if !found || f.awaits != t {
		return f, false
	}
	if !last {
		o.put(flight{id: id, awaits: mqtt.TypePubComp})
		return f, true
	}
	delete(o.inFlight, id)
	o.wakeStarved()
	return f, true
}

func (o *outbound) wakeStarved() {
	for _, from := range o.starved {
		from.Wake()
	}
	o.starved = nil
}

// acknowledge ignores an id that is not in flight. A client may still owe it to an earlier connection.
func (c *connection) acknowledge(t mqtt.Type, body []byte) error {
	id, code, err := mqtt.ParseAck(c.version, t, body)
	if err != nil {
		return err
	}
	how := queue.Ack
	if code >= mqtt.Unspecified {
		how = queue.Reject
	}
	last := t != mqtt.TypePubRec || how != queue.Ack
	if c.session.durable && last && t != mqtt.TypePubAck && c.out.awaits(id, t) { // First, so that it cannot remove the record of the id's next use.
		r := c.records()
		r.store.Drop(r.key(outWord, id))
	}
	switch f, found := c.out.advance(id, t, last); {
	case found && !last:
		c.out.received = append(c.out.received, f)
	case found && f.from != nil:
		c.out.settlements.Add(f.from.Subscription, how, f.delivery)
	case !last && f.id == 0:
		c.sendAck(mqtt.TypePubRel, id, mqtt.UnknownPacketID)
	}
	return nil
}

func (o *outbound) awaits(id uint16, t mqtt.Type) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.inFlight[id].awaits == t
}

// releaseReceived sends a PUBREL only once the message can never be delivered again. Only one queue has messages at QoS 2.
func (c *connection) releaseReceived() error {
	received := c.out.received
	c.out.received = nil
	var from *source
	var deliveries []broker.DeliveryID
	for _, f := range received {
		if f.from != nil {
			from, deliveries = f.from, append(deliveries, f.delivery)
		}
	}
	if from != nil && !c.session.durable {
		from.Settle(queue.Ack, deliveries...)
	} else if from != nil {
		if err := c.Wait(func(ctx context.Context) error { return from.Acknowledge(ctx, deliveries) }); err != nil {
			return c.cause(err)
		}
	}
	for _, f := range received {
		c.sendAck(mqtt.TypePubRel, f.id, mqtt.Success)
	}
	return nil
}

// resumeFlights takes over what an earlier connection left half done at QoS 2.
func (c *connection) resumeFlights(ctx context.Context, kept keptRecords) error {
	c.in.received = kept.in
	if len(kept.out) == 0 {
		return nil
	}
	var asking errgroup.Group
	asking.SetLimit(prefetch)
	c.out.resumed = map[broker.Identity]uint16{}
	for id, m := range kept.out {
		asking.Go(func() error {
			queued, err := c.Core.Awaits(ctx, m)
			c.out.inherit(flight{id: id, message: m}, queued)
			return err
		})
	}
	return asking.Wait()
}

func (o *outbound) inherit(f flight, queued bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if queued {
		o.resumed[f.message] = f.id
	} else {
		f.awaits = mqtt.TypePubComp
	}
	o.put(f)
}

// resumeDeliveries follows the CONNACK. Nothing else uses the flights yet.
func (c *connection) resumeDeliveries() {
	o := &c.out
	for _, id := range slices.Sorted(maps.Keys(o.inFlight)) {
		if o.inFlight[id].awaits == mqtt.TypePubComp {
			c.sendAck(mqtt.TypePubRel, id, mqtt.Success)
		}
	}
	for _, from := range slices.AppendSeq(slices.Clone(c.session.own[:]), maps.Values(c.session.shared)) {
		if from != nil {
			c.listenTo(from)
		}
	}
}

func (o *outbound) addRecall(r recall) {
	o.dropRecall(r.pattern)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recalls = append(o.recalls, r)
	r.from.Wake()
}

func (o *outbound) firstRecall() (_ recall, waits bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.recalls) == 0 {
		o.recalls = nil
		return recall{}, false
	}
	return o.recalls[0], true
}

func (o *outbound) endRecall(ended recall) { o.dropRecalls(func(r recall) bool { return r == ended }) }

func (o *outbound) dropRecall(pattern string) {
	o.dropRecalls(func(r recall) bool { return r.pattern == pattern })
}

func (o *outbound) dropRecalls(which func(recall) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.recalls = slices.DeleteFunc(o.recalls, which)
	o.wakeStarved()
}
