package amqp091

import (
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/seqmap"
)

// deliveries is a channel's consumers and delivery tags, for one opening of its number.
type deliveries struct {
	consumers map[string]*consumer
	getter    *consumer // of the last basic.get
	prefetch  prefetch

	lastTag uint64
	// lastTimedOut is the highest tag that timed out. Up to it, an unknown tag may be a late ack.
	lastTimedOut uint64
	unacked      seqmap.Map[unacked]
	settling     []*consumer // with settlements to send
	tidying      bool        // a timer will shrink unacked
	oversize     error       // why the channel must close once the client has caught up
	closed       bool
}

type unacked struct {
	from    *consumer
	id      broker.DeliveryID
	claimed bool // settled in the open transaction
}

// consumer is a subscription, or a series of gets from one queue. It gathers settlements, so that a
// burst of acks is one command.
type consumer struct {
	of      *deliveries
	core    *broker.Subscription
	tag     string // empty for gets
	noAck   bool
	stopped bool
	loading bool // deliveries are on their way from the core to the writer
	share

	how     queue.Settlement
	settled []broker.DeliveryID
}

// maxKeptSettlements is the longest list of settlements that a consumer keeps for reuse.
const maxKeptSettlements = 256

func (ch *channel) delivering() *deliveries {
	if ch.deliveries == nil {
		d := &deliveries{consumers: map[string]*consumer{}}
		d.prefetch = prefetch{consumers: d.consumers, beginTurn: ch.beginTurn}
		ch.deliveries = d
	}
	return ch.deliveries
}

// track gives a delivery the next tag.
func (d *deliveries) track(from *consumer, id broker.DeliveryID) uint64 {
	if d.lastTag++; !from.noAck {
		d.unacked.Add(d.lastTag, unacked{from: from, id: id})
	}
	return d.lastTag
}

// retire ends a delivery that the client has seen. The core hears of it at the next flush.
func (d *deliveries) retire(tag uint64, u *unacked, how queue.Settlement) {
	from := u.from
	if len(from.settled) > 0 && from.how != how {
		d.flush()
	}
	if len(from.settled) == 0 {
		from.how, d.settling = how, append(d.settling, from)
	}
	from.settled = append(from.settled, u.id)
	d.prefetch.hold(from, -1)
	d.unacked.Remove(tag)
}

// flush sends the settlements, and reports false if some of their deliveries had timed out. It changes
// limits first, or a queue would refill a slot that is meant for another.
func (d *deliveries) flush() (held bool) {
	if held = true; d == nil || len(d.settling) == 0 {
		return held
	}
	d.prefetch.shareSlots()
	for _, from := range d.settling {
		held = from.core.Settle(from.how, from.settled...) == len(from.settled) && held
		if from.settled = from.settled[:0]; cap(from.settled) > maxKeptSettlements {
			from.settled = nil
		}
	}
	clear(d.settling)
	d.settling = d.settling[:0]
	return held
}

// stop ends a consumer. Its unacknowledged deliveries stay.
func (d *deliveries) stop(c *consumer) {
	if c != nil && !c.stopped {
		c.stopped = true
		c.core.Cancel()
		delete(d.consumers, c.tag)
		d.prefetch.endTurn(c)
	}
}

// close leaves what is unacknowledged to the core.
func (d *deliveries) close() {
	if d != nil {
		d.flush()
		d.closed = true
		clear(d.consumers)
	}
}

// forgetTimedOut drops the tags of the deliveries that the core has requeued, and reports whether a
// transaction had claimed one.
func (d *deliveries) forgetTimedOut(from *consumer) (claimed bool) {
	for tag, u := range d.unacked.After(0) {
		if u.from == from && !from.core.Holds(u.id) {
			claimed, d.lastTimedOut = claimed || u.claimed, max(d.lastTimedOut, tag)
			d.prefetch.hold(from, -1)
			d.unacked.Remove(tag)
		}
	}
	d.prefetch.shareSlots()
	return claimed
}
