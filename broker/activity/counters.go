package activity

import "sync/atomic"

// Event is something that a channel does with a message.
type Event int

// The events. Their values are on the wire, so new ones go last.
const (
	Published           Event = iota
	PublishedForConfirm       // those of Published that ask for a confirm
	Routed                    // one for each destination queue
	Confirmed
	Nacked
	Returned // unroutable and mandatory
	Dropped  // unroutable and not mandatory
	Delivered
	DeliveredNoAck
	Got
	GotNoAck
	GotNothing
	Redelivered
	Acknowledged
	// eventSlots leaves room for more, because nodes of two releases must agree on an array's length.
	eventSlots = 20
)

// Traffic counts events.
type Traffic [eventSlots]uint64

// Add adds other's counts.
func (t *Traffic) Add(other *Traffic) {
	for event, n := range other {
		t[event] += n
	}
}

// Sum adds up the counts of some events.
func (t *Traffic) Sum(events ...Event) (sum uint64) {
	for _, event := range events {
		sum += t[event]
	}
	return sum
}

// Deliveries are the events in which a client receives a message.
var Deliveries = []Event{Delivered, DeliveredNoAck, Got, GotNoAck}

// SizeBounds are the upper bounds of the buckets of Sizes, in bytes. They are RabbitMQ's.
var SizeBounds = [...]int{100, 1e3, 1e4, 1e5, 1e6, 1e7, 5e7, 1e8}

// Sizes is a histogram of message bodies. The last bucket holds those above every bound.
type Sizes struct {
	Buckets [len(SizeBounds) + 1]uint64
	Bytes   uint64
}

// Meter counts what one channel does. It is safe for concurrent use.
type Meter struct {
	traffic [eventSlots]atomic.Uint64
	buckets [len(SizeBounds) + 1]atomic.Uint64
	bytes   atomic.Uint64
}

// Count adds n events.
func (m *Meter) Count(event Event, n int) { m.traffic[event].Add(uint64(n)) }

// Add adds several kinds of events.
func (m *Meter) Add(traffic *Traffic) {
	for event, n := range traffic {
		if n > 0 {
			m.traffic[event].Add(n)
		}
	}
}

// CountBodies adds some bodies of so many bytes together to the histogram, as if they were alike.
func (m *Meter) CountBodies(n, bytes int) {
	bucket := 0
	for bucket < len(SizeBounds) && bytes > n*SizeBounds[bucket] {
		bucket++
	}
	m.buckets[bucket].Add(uint64(n))
	m.bytes.Add(uint64(bytes))
}

// Read returns the counts so far.
func (m *Meter) Read() (c Counters) {
	for event := range m.traffic {
		c.Traffic[event] = m.traffic[event].Load()
	}
	for bucket := range m.buckets {
		c.Sizes.Buckets[bucket] = m.buckets[bucket].Load()
	}
	c.Sizes.Bytes = m.bytes.Load()
	return c
}

// Bytes counts what a socket has carried.
type Bytes struct{ Received, Sent atomic.Uint64 }

// Counters is what some connections have done. Every field only rises.
type Counters struct {
	Traffic                              Traffic
	Sizes                                Sizes
	ConnectionsOpened, ConnectionsClosed uint64
	ChannelsOpened, ChannelsClosed       uint64
	QueuesDeclared                       uint64
}

// Add adds other's counts.
func (c *Counters) Add(other *Counters) {
	c.Traffic.Add(&other.Traffic)
	for bucket, n := range other.Sizes.Buckets {
		c.Sizes.Buckets[bucket] += n
	}
	c.Sizes.Bytes += other.Sizes.Bytes
	c.ConnectionsOpened += other.ConnectionsOpened
	c.ConnectionsClosed += other.ConnectionsClosed
	c.ChannelsOpened += other.ChannelsOpened
	c.ChannelsClosed += other.ChannelsClosed
	c.QueuesDeclared += other.QueuesDeclared
}

// Totals is what a node's clients have done since it started, and what they have open now.
type Totals struct {
	Counters
	Consumers  uint64
	Publishers uint64 // open channels that have published
}

// Connections is the number of open connections.
func (c *Counters) Connections() uint64 { return c.ConnectionsOpened - c.ConnectionsClosed }

// Channels is the number of open channels.
func (c *Counters) Channels() uint64 { return c.ChannelsOpened - c.ChannelsClosed }
