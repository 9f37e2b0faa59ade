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

func (p *parked) dropOldest() {
	c := p.chunks[0]
	if p.remove(&c.head); !c.advance() {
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
	m.parked.push(msg)
}

// dropParked holds the parked messages of a drop-head queue to its limits, apart from the ready ones.
func (m *Machine) dropParked() {
	for m.parked.messages > 0 && m.settings.Overflow == queue.DropHead && m.exceedsLimits(m.parked.messages, m.parked.bytes) {
		m.parked.dropOldest()
		m.totals.discarded[queue.Overflowed]++
	}
}

// holders returns the tally that a message is in while a sender holds it.
func (m *Machine) holders(msg *message) *tally {
	if msg.parked {
		return &m.parked.taken
	}
	return &m.held
}
