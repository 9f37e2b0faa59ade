package machine

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// parked holds the messages that have nowhere to go and that nobody asked to drop, in the order in
// which they came. They are never delivered and never expire. Only the second level has any.
type parked struct {
	tally
	chunks []*chunk
	taken  tally // held by a sender that replays them; they return here
}

func (p *parked) count() uint64 { return p.messages + p.taken.messages }

func (p *parked) push(msg *message) {
	p.add(msg)
	p.chunks = appendToChunks(p.chunks, msg)
}

func (p *parked) takeOldest(into *message) {
	c := p.chunks[0]
	*into = c.head
	if p.remove(into); !c.advance() {
		p.chunks[0], p.chunks = nil, p.chunks[1:]
	}
}

// removeFrom takes from one chunk the messages for which remove is true.
func (p *parked) removeFrom(c *chunk, remove func(message) bool) {
	if !c.remove(remove, &p.tally, (*message).deadline) {
		at := slices.Index(p.chunks, c)
		p.chunks = slices.Delete(p.chunks, at, at+1)
	}
}

// park keeps a message that is nowhere else.
func (m *Machine) park(msg *message, reason queue.Reason) {
	msg.parked, msg.reason, msg.timing, msg.lifetime = true, reason, 0, 0
	m.ready.keys.hold(msg)
	m.parked.push(msg)
}

// unpark returns the named messages to their places, as if nobody had failed at them, and lists them.
// A replay discards nothing, so one for which the queue would drop a message stays.
func (m *Machine) unpark(s *sender, named []queue.MessageID) (count uint64) {
	resume := func(msg message) bool {
		if _, isNamed := slices.BinarySearch(named, msg.id); !isNamed || m.settings.Overflow == queue.DropHead && !m.fits(&msg) {
			return false
		}
		m.list(s, &found{msg, queue.Parked})
		m.awaitConsumer()
		msg.parked, msg.reason, msg.returns, msg.unfailed, msg.redelivered = false, 0, 0, 0, true
		m.ready.push(&msg, true)
		count++
		return true
	}
	for _, c := range slices.Clone(m.parked.chunks) {
		if c.hasAny(named) {
			m.parked.removeFrom(c, resume)
		}
	}
	return count
}

// awaitConsumer keeps the queue open for a parked message that may be replayed into it.
func (m *Machine) awaitConsumer() {
	m.markUsed()
	m.lifetime.hadConsumer = m.consumers.count() > 0
}

// dropParked holds the parked messages of a drop-head queue to its limits, apart from the ready ones.
func (m *Machine) dropParked() {
	for m.parked.messages > 0 && m.settings.Overflow == queue.DropHead && m.exceedsLimits(m.parked.messages, m.parked.bytes) {
		var msg message
		m.parked.takeOldest(&msg)
		m.discard(&msg, queue.Overflowed)
	}
}

// holders returns the tally that a message is in while a sender holds it.
func (m *Machine) holders(msg *message) *tally {
	if msg.parked {
		return &m.parked.taken
	}
	return &m.held
}
