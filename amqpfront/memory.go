package amqpfront

import (
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker/budget"
)

// memory is a connection's part of the node's budget for publishes in flight.
type memory struct {
	account   *budget.Account
	stalled   time.Duration // how long the client has kept others waiting
	stalledAt uint64        // bytes read when that began
}

// A client that keeps others waiting must send minProgress bytes within stallTimeout, or is closed.
const (
	minProgress  = 64 << 10
	stallTimeout = 10 * time.Second
)

var errStalled = frame.Errorf(frame.ResourceError,
	"other publishers need the memory of a half-sent message or an open transaction that made no progress for %v", stallTimeout)

// arriving is the bytes that only the client can bring to an end.
func (c *connection) arriving() int {
	if c.state != running {
		return 0
	}
	return c.assembler.Announced() + c.txBytes
}

func (c *connection) updateAccount() {
	c.account.Hold(c.arriving(), c.awaitingBytes+c.parkedBytes+c.runningBytes)
}

// reserve stops the reader until the node has room for the bodies that the client has announced.
func (c *connection) reserve() {
	if arriving := c.arriving(); !c.account.Covers(arriving) {
		c.paused = true
		c.forgetMessage()
		c.unlocked(func() { _ = c.account.Reserve(c.ctx, arriving) }) // It fails only when the connection ends.
		c.paused = false
	}
}

// forgetMessage lets go of the last body before the reader waits. The budget counts only the queues' copy.
func (c *connection) forgetMessage() {
	c.assembler.Forget()
	c.publication.Reset()
}

// within reports whether bytes are below one of the connection's bounds. Those shrink to a unit
// while the node is short, so everybody still advances, and a quiet client notices nothing.
func (c *connection) within(bytes, bound int) bool {
	return bytes < budget.Unit || bytes < bound && !c.broker.Budget().Short()
}

func (c *connection) closeIfStalled(elapsed time.Duration) {
	read := c.input.bytes.Load()
	if c.paused || c.operations > 0 || read-c.stalledAt >= minProgress || !c.account.InTheWay() {
		c.stalled, c.stalledAt = 0, read
	} else if c.stalled += elapsed; c.stalled >= stallTimeout {
		c.abort(errStalled, 0)
	}
}
