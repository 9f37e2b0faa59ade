package amqpfront

import (
	"math"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
)

// A connection has no timers and reads no clock. The server's one ticker advances its time, so a
// pause of the whole process never counts against a client.
const (
	// tick is the resolution of every timeout of a connection.
	tick  = 250 * time.Millisecond
	never = time.Duration(math.MaxInt64)

	// Without a lease, clients are told after blockAfter, which an ordinary election stays under,
	// and are closed after closeAfter so that they move on.
	blockAfter = time.Second
	closeAfter = 15 * time.Second
	// missedHeartbeats is how many intervals of silence end a connection.
	missedHeartbeats = 2
	// probeInterval separates the heartbeats sent to a client that we do not read, whatever it
	// negotiated: a failed write is then the only sign that it has hung up.
	probeInterval = time.Second
	// tidyAfter is how soon after activity a connection gives back the buffers that are empty.
	tidyAfter = 5 * time.Second
)

// nodeStatus is what connections need to know of the node.
type nodeStatus struct {
	alarm    string
	unleased time.Duration // how long the node has been without a lease
}

// supervise runs from Serve until the last connection has ended.
func (s *Server) supervise() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var status nodeStatus
	for {
		var elapsed time.Duration
		select {
		case <-s.stop:
			return
		case <-s.changed:
		case <-ticker.C:
			elapsed = tick
		}
		status.alarm = s.config.Broker.Alarm()
		if status.unleased += elapsed; s.config.Broker.Leased() {
			status.unleased = 0
		}
		s.each(func(c *connection) { c.upkeep(elapsed, status) })
	}
}

func (c *connection) upkeep(elapsed time.Duration, status nodeStatus) {
	c.now += elapsed
	switch {
	case c.now >= c.deadline:
		if c.state < running {
			c.log("closing a connection that did not finish its handshake")
		}
		c.hangUp()
	case c.state != running:
	case c.client.Ended():
		c.abort(broker.ErrIncarnationEnded, 0)
	case c.revoke():
	case status.unleased >= closeAfter:
		c.abort(broker.ErrNoMajority, 0)
	default:
		c.cutOff = status.unleased >= blockAfter
		c.updateBlocked(status.alarm)
		c.resumeHeld()
		c.keepAlive(elapsed)
		c.replaceStuckPump()
		c.sweep()
		c.closeIfStalled(elapsed)
	}
}

func (c *connection) keepAlive(elapsed time.Duration) {
	c.quiet += elapsed
	due := c.heartbeat > 0 && c.quiet >= c.heartbeat/2 || c.paused && c.quiet >= probeInterval
	if due && !c.writing {
		c.send(frame.Heartbeat())
	}
	if c.paused && !c.repliesPiledUp() {
		c.silent = 0 // We are the ones who do not listen.
		return
	}
	if c.silent += elapsed; c.heartbeat > 0 && c.silent > missedHeartbeats*c.heartbeat+tick {
		c.log("closing a connection that missed its heartbeats")
		c.hangUp()
	}
}

// remind has sweep visit the channels no later than at.
func (c *connection) remind(at time.Duration) { c.sweepAt = min(c.sweepAt, at) }

func (c *connection) sweep() {
	if c.now < c.sweepAt {
		return
	}
	c.sweepAt = never
	for _, ch := range c.channels {
		ch.expireDeliveries()
		ch.expireTurns()
		ch.refuseOversize()
		ch.tidy()
	}
}

func (ch *channel) tidy() {
	ch.unacked.shrink()
	ch.confirms.shrink()
	for _, consumer := range ch.consumers {
		if len(consumer.pending) == 0 {
			consumer.pending = nil
		}
		if s := consumer.source; s != nil && len(s.settled) == 0 {
			s.settled = nil
		}
	}
}
