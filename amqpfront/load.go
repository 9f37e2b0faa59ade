package amqpfront

import (
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/broker/budget"
	"github.com/trefoil-mq/trefoil/internal/frame"
)

// load is what a connection holds for its client, in the node's budget. A command that cannot run yet is
// parked on its channel, and reading goes on within a bound, so that other channels, a close or a hang-up
// are still noticed.
type load struct {
	account *budget.Account

	parked, parkedBytes      atomic.Int64
	operations, runningBytes atomic.Int64
	// Only the client can bring these bytes to an end: half-sent messages, and open transactions.
	announced, uncommitted atomic.Int64
}

const (
	// maxParkedBytes is how far we read past commands that cannot run yet.
	maxParkedBytes = 1 << 20
	// maxRunningBytes stops reading while the channels' operations hold this much. Decoded, their
	// tables can take twenty times more.
	maxRunningBytes = 1 << 20
	// commandOverhead is charged for each parked command besides its bytes, so that tiny ones are bounded too.
	commandOverhead = 128
)

// park counts a command with a sign of 1, and takes it off with -1.
func (l *load) park(command *frame.Command, sign int) {
	size := sign * (command.Size() + commandOverhead)
	l.parked.Add(int64(sign))
	l.parkedBytes.Add(int64(size))
	l.account.Add(size)
}

func (l *load) addRunning(bytes int) {
	l.runningBytes.Add(int64(bytes))
	l.account.Add(bytes)
}

func (l *load) addUncommitted(bytes int) {
	l.uncommitted.Add(int64(bytes))
	l.account.Hold(l.arriving(), 0)
}

func (l *load) setAnnounced(bytes int) {
	l.announced.Store(int64(bytes))
	l.account.Hold(l.arriving(), 0)
}

func (l *load) arriving() int { return int(l.announced.Load() + l.uncommitted.Load()) }

// full lets the reader past a single parked message of any size, to see what follows it.
func (l *load) full(node *budget.Budget) bool {
	return l.parked.Load() > 1 && !node.Within(int(l.parkedBytes.Load()), maxParkedBytes) || l.runningBytes.Load() > maxRunningBytes
}
