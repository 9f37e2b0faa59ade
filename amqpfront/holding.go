package amqpfront

import (
	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
)

// holding is how a connection slows its client down. A command that cannot run yet is parked on its
// channel, and reading goes on within a bound, so that other channels, a close or a hang-up are still noticed.
type holding struct {
	parked, parkedBytes     int // commands, on all channels
	awaiting, awaitingBytes int // copies of publishes that have no outcome yet
	runningBytes            int // of the commands whose operations run
	copiesSpread            int // only ever grows, to show progress

	publisher bool // the client has published
	cutOff    bool // the node has been without a lease for blockAfter
	blocked   bool // publishes are held for longer than a moment
}

const (
	// Reading stops while this many copies of publishes, or this many bytes, await their outcome.
	maxAwaiting      = 32 << 10
	maxAwaitingBytes = 16 << 20
	// maxParkedBytes is how far we read past commands that cannot run yet.
	maxParkedBytes = 1 << 20
	// maxRunningBytes stops reading while the channels' operations hold this much. Decoded, their
	// tables can take twenty times more.
	maxRunningBytes = 1 << 20
	// commandOverhead is charged for each stored command besides its bytes, so that tiny ones are bounded too.
	commandOverhead = 128
)

func (c *connection) hasCredit() bool {
	return c.awaiting < maxAwaiting && c.within(c.awaitingBytes, maxAwaitingBytes)
}

// mustPause lets the reader past a single parked message of any size, to see what follows it.
func (c *connection) mustPause() bool {
	full := c.parked > 1 && !c.within(c.parkedBytes, maxParkedBytes) || c.runningBytes > maxRunningBytes
	return (full || !c.hasCredit() || c.repliesPiledUp()) && c.state == running
}

// mayPublish must be asked after the publish was read: only then does the lease vouch for every
// change that its sender can know of.
func (c *connection) mayPublish() bool {
	return c.hasCredit() && c.broker.Alarm() == "" && c.broker.Leased()
}

// updateBlocked tells the client when blocking begins and ends. As in RabbitMQ, an alarm does not
// concern a connection that never publishes.
func (c *connection) updateBlocked(alarm string) {
	var reason string
	if c.cutOff {
		reason = "cut off from the majority of the cluster"
	} else if c.publisher {
		reason = alarm
	}
	if c.blocked == (reason != "") {
		return
	}
	c.blocked = !c.blocked
	switch {
	case !c.hearsBlocked:
	case c.blocked:
		c.send(frame.Blocked(reason))
	default:
		c.send(frame.Reply(0, frame.ConnectionUnblocked))
	}
}

// mustWait reports whether earlier commands of the channel stand in the next one's way. Not even an
// ack passes a held publish: that may be the only other copy of the message.
func (ch *channel) mustWait() bool { return ch.busy() || len(ch.backlog) > 0 }

// givesUp reports whether the client is blocked and has chosen to close rather than wait.
func (ch *channel) givesUp() bool { return ch.conn.blocked && (ch.closeParked || ch.conn.leaving) }

func (ch *channel) park(command *frame.Command, owned bool) {
	if !owned {
		ch.anticipate(command)
		command = command.Clone()
	}
	ch.backlog = append(ch.backlog, command)
	ch.conn.parked++
	ch.conn.parkedBytes += command.Size() + commandOverhead
	if command.Method == frame.ChannelClose && !ch.closeParked {
		ch.closeParked = true
		ch.resume()
	}
}

func (c *connection) resumeHeld() {
	if c.parked > 0 {
		for _, ch := range c.channels {
			ch.resume()
		}
	}
}

func (ch *channel) resume() {
	if !ch.busy() && len(ch.backlog) > 0 && (ch.givesUp() || ch.conn.mayPublish()) {
		ch.replay()
	}
}

// replay dispatches the parked commands again. Those that still cannot run park anew.
func (ch *channel) replay() {
	c, backlog := ch.conn, ch.backlog
	ch.backlog = nil
	for i, command := range backlog {
		if ch.busy() && ch.state == channelOpen && c.state == running && len(ch.backlog) == 0 {
			ch.backlog = backlog[i:]
			return
		}
		c.parked--
		c.parkedBytes -= command.Size() + commandOverhead
		backlog[i] = nil
		c.dispatch(command, true)
	}
}
