package front

import (
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/budget"
)

// Load is what a connection holds for its client, in the node's budget. A command that cannot run yet is
// parked, and reading goes on within a bound, so that other commands, a close or a hang-up are still noticed.
type Load struct {
	// Parked counts those commands, and Operations the requests that wait for the cluster.
	Parked, Operations atomic.Int64

	account                   *budget.Account
	parkedBytes, runningBytes atomic.Int64
	// Only the client can bring these bytes to an end: half-sent messages, and open transactions.
	announced, uncommitted atomic.Int64
}

const (
	// maxParkedBytes is how far we read past commands that cannot run yet.
	maxParkedBytes = 1 << 20
	// maxRunningBytes stops reading while the operations hold this much. Decoded, their
	// tables can take twenty times more.
	maxRunningBytes = 1 << 20
	// commandOverhead is charged for each parked command besides its bytes, so that tiny ones are bounded too.
	commandOverhead = 128
)

// Park counts a command of so many bytes with a sign of 1, and takes it off with -1.
func (l *Load) Park(bytes, sign int) {
	size := sign * (bytes + commandOverhead)
	l.Parked.Add(int64(sign))
	l.parkedBytes.Add(int64(size))
	l.account.Add(size)
}

// AddRunning changes the bytes that operations hold.
func (l *Load) AddRunning(bytes int) {
	l.runningBytes.Add(int64(bytes))
	l.account.Add(bytes)
}

// Uncommitted is the bytes of open transactions.
func (l *Load) Uncommitted() int { return int(l.uncommitted.Load()) }

// AddUncommitted changes them.
func (l *Load) AddUncommitted(bytes int) {
	l.uncommitted.Add(int64(bytes))
	l.account.Hold(l.arriving(), 0)
}

// SetAnnounced sets the bytes of half-sent messages.
func (l *Load) SetAnnounced(bytes int) {
	l.announced.Store(int64(bytes))
	l.account.Hold(l.arriving(), 0)
}

func (l *Load) arriving() int { return int(l.announced.Load() + l.uncommitted.Load()) }

// full lets the reader past a single parked message of any size, to see what follows it.
func (l *Load) full(node *budget.Budget) bool {
	return l.Parked.Load() > 1 && !node.Within(int(l.parkedBytes.Load()), maxParkedBytes) || l.runningBytes.Load() > maxRunningBytes
}

// BufferLimit bounds a connection's half-sent messages, and separately its open transactions, in bytes.
func (c *Conn) BufferLimit() int {
	const largestMessages = 4
	return largestMessages * max(c.Broker().MaxMessageSize(), broker.DefaultMaxMessageSize)
}

// MayRead reports whether the reader may go on, given the bytes of the messages that the client has half sent.
func (c *Conn) MayRead(announced int) bool {
	c.Load.SetAnnounced(announced)
	return c.Core.HasRoom() && c.holdsLittle() && c.Load.account.Covers(c.Load.arriving())
}

func (c *Conn) holdsLittle() bool {
	return !c.Load.full(c.Broker().Budget()) && !c.Out.repliesPiledUp()
}

// AwaitRoom follows a MayRead that said no. It reports false if the connection ended first.
func (c *Conn) AwaitRoom() (ok bool) {
	c.Pause(func() {
		ok = c.Core.AwaitRoom(c.ctx) && c.Changed.Await(c.ctx, c.holdsLittle) && c.Load.account.Reserve(c.ctx, c.Load.arriving()) == nil
	})
	return ok
}
