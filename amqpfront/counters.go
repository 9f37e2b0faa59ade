package amqpfront

import (
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker/activity"
)

// counting is a connection's share of the statistics. A message costs plain additions under the
// mutex that is held anyway. Whatever ends hands its counts to its parent, so totals never fall.
type counting struct {
	counters  activity.Counters // with the traffic of closed channels only
	bytesSent uint64
	input     meteredSocket
}

// meteredSocket counts the bytes of each read, which runs without the mutex.
type meteredSocket struct {
	net.Conn
	bytes atomic.Uint64
}

func (s *meteredSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.bytes.Add(uint64(n))
	return n, err
}

// Totals counts what this server's clients have done. It visits every channel.
func (s *Server) Totals() activity.Totals {
	s.mu.Lock()
	totals := activity.Totals{Counters: s.departed}
	present := slices.Collect(maps.Keys(s.connections))
	s.mu.Unlock()
	for _, c := range present {
		c.addTo(&totals)
	}
	return totals
}

func (c *connection) addTo(totals *activity.Totals) {
	c.mu.Lock()
	defer c.mu.Unlock()
	totals.Add(&c.counters)
	for _, ch := range c.channels {
		totals.Traffic.Add(&ch.traffic)
	}
	if c.state != running {
		totals.ConnectionsClosed += c.counters.ConnectionsOpened
		totals.ChannelsClosed += uint64(len(c.channels))
		return
	}
	totals.Consumers += uint64(c.consumers)
	for _, ch := range c.channels {
		if ch.traffic[activity.Published] > 0 {
			totals.Publishers++
		}
	}
}

func (ch *channel) countPublish(number uint64, bodySize, queues int) {
	ch.traffic[activity.Published]++
	ch.traffic[activity.Routed] += uint64(queues)
	if ch.confirms.wanted(number) {
		ch.traffic[activity.PublishedForConfirm]++
	}
	ch.conn.counters.Sizes.Observe(bodySize)
}

func (ch *channel) countDelivery(manual, automatic activity.Event, noAck, redelivered bool) {
	if noAck {
		ch.traffic[automatic]++
	} else {
		ch.traffic[manual]++
	}
	if redelivered {
		ch.traffic[activity.Redelivered]++
	}
}

func (ch *channel) countClose() {
	counters := &ch.conn.counters
	counters.Traffic.Add(&ch.traffic)
	counters.ChannelsClosed++
}
