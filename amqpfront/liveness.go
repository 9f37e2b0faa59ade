package amqpfront

import (
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/frame"
)

// liveness sends a connection's heartbeats, and ends it if its client is silent or stalls. Apart from
// paused, it belongs to the server's ticker.
type liveness struct {
	paused atomic.Bool // the reader waits for us, not for the client

	received, sent uint64        // bytes, as of the last tick
	silent, quiet  time.Duration // since the client last sent anything, and since we did
	stalled        time.Duration // how long the client has kept others waiting
	stalledAt      uint64        // bytes received when that began
}

const (
	tick = 250 * time.Millisecond
	// missedHeartbeats is how many intervals of silence end a connection.
	missedHeartbeats = 2
	// probeInterval separates the heartbeats sent to a client that we do not read, whatever it
	// negotiated: a failed write is then the only sign that it has hung up.
	probeInterval = time.Second
	// A client that keeps others waiting must send minProgress bytes within stallTimeout, or is closed.
	minProgress  = 64 << 10
	stallTimeout = 10 * time.Second
)

var errStalled = frame.Errorf(frame.ResourceError,
	"other publishers need the memory of a half-sent message or an open transaction that made no progress for %v", stallTimeout)

func (l *liveness) tick(c *connection) {
	if !c.running() {
		return
	}
	received, sent, paused, heartbeat := c.bytes.Received.Load(), c.bytes.Sent.Load(), l.paused.Load(), c.terms.heartbeat
	if sent != l.sent {
		l.quiet = 0
	}
	if received != l.received || paused && (sent != l.sent || !c.out.repliesPiledUp()) {
		l.silent = 0 // While we pause, we are the ones who do not listen.
	}
	l.received, l.sent, l.quiet, l.silent = received, sent, l.quiet+tick, l.silent+tick
	if due := heartbeat > 0 && l.quiet >= heartbeat/2 || paused && l.quiet >= probeInterval; due && c.out.idle() {
		c.out.send(frame.Heartbeat())
	}
	c.out.flush()
	c.changed.Fire() // The node's budget may have room again.
	if heartbeat > 0 && l.silent > missedHeartbeats*heartbeat+tick && c.ctx.Err() == nil {
		c.log("closing a connection that missed its heartbeats")
		c.hangUp()
	}
	if paused || c.load.operations.Load() > 0 || received-l.stalledAt >= minProgress || !c.load.account.InTheWay() {
		l.stalled, l.stalledAt = 0, received
	} else if l.stalled += tick; l.stalled >= stallTimeout {
		c.abort(errStalled, 0)
	}
}
