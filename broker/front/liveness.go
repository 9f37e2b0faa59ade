package front

import (
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
)

// Pulse is how the two sides of a connection show that they live. A duration of zero is off.
type Pulse struct {
	// Heartbeat is sent when nothing else has been for Every. It is nil in a protocol that has none.
	Heartbeat []byte
	Every     time.Duration
	// Begun, if set, holds heartbeats back until it is true.
	Begun *atomic.Bool
	// A client that is silent for longer than Patience is hung up on.
	Patience time.Duration
	// Tick, if set, runs four times a second on a goroutine that all connections share, so it must not wait.
	Tick func()
}

// liveness sends a connection's heartbeats, and ends it if its client is silent or stalls. Apart from
// paused, it belongs to the server's ticker.
type liveness struct {
	Pulse
	paused atomic.Bool // the reader waits for us, not for the client

	received, sent uint64        // bytes, as of the last tick
	silent, quiet  time.Duration // since the client last sent anything, and since we did
	stalled        time.Duration // how long the client has kept others waiting
	stalledAt      uint64        // bytes received when that began
}

const (
	tick = 250 * time.Millisecond
	// probeInterval separates the heartbeats sent to a client that we do not read, whatever it
	// negotiated: a failed write is then the only sign that it has hung up.
	probeInterval = time.Second
	// A client that keeps others waiting must send minProgress bytes within stallTimeout, or is closed.
	minProgress  = 64 << 10
	stallTimeout = 10 * time.Second
)

var errStalled = errs.New(errs.Overloaded,
	"other publishers need the memory of a half-sent message or an open transaction that made no progress for %v", stallTimeout)

// Pause runs a function for which the reader stops listening, so that the silence is not held against the client.
func (c *Conn) Pause(wait func()) {
	c.liveness.paused.Store(true)
	defer c.liveness.paused.Store(false)
	wait()
}

func (l *liveness) tick(c *Conn) {
	if !c.Running() {
		return
	}
	received, sent, paused := c.bytes.Received.Load(), c.bytes.Sent.Load(), l.paused.Load()
	if sent != l.sent {
		l.quiet = 0
	}
	if received != l.received || paused && (sent != l.sent || !c.Out.repliesPiledUp()) {
		l.silent = 0 // While we pause, we are the ones who do not listen.
	}
	l.received, l.sent, l.quiet, l.silent = received, sent, l.quiet+tick, l.silent+tick
	if due := l.Every > 0 && l.quiet >= l.Every || paused && l.quiet >= probeInterval; due && l.Heartbeat != nil && (l.Begun == nil || l.Begun.Load()) && c.Out.idle() {
		c.Out.Send(l.Heartbeat)
	}
	if l.Tick != nil {
		l.Tick()
	}
	c.Out.Flush()
	c.Changed.Fire() // The node's budget may have room again.
	if l.Patience > 0 && l.silent > l.Patience+tick && c.ctx.Err() == nil {
		c.Log("closing a connection that missed its heartbeats")
		c.HangUp()
	}
	if paused || c.Load.Operations.Load() > 0 || received-l.stalledAt >= minProgress || !c.Load.account.InTheWay() {
		l.stalled, l.stalledAt = 0, received
	} else if l.stalled += tick; l.stalled >= stallTimeout {
		c.Abort(errStalled)
	}
}
