package machine

import (
	"math"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Machine is the state of one queue.
//
// Between commands, no ready message has expired and no delayed one is due, none waits while a
// consumer could take it, no ready one is in a line, and a drop-head queue is within its
// limits. While it is Labelling, only the first holds.
type Machine struct {
	index      uint64       // of the latest entry
	format     format.Level // the highest of any entry so far
	clock      clock
	coldStart  ids.Version
	configured ids.Version
	settings   queue.Settings
	unlabelled unlabelled

	senders   []*sender // by node
	consumers consumers
	ready     backlog
	delayed   delays
	window    window
	held      tally // over all senders
	letters   deadLetters
	parked    parked
	lifetime  lifetime
	totals    totals

	restoration restoration
	stream      *streamLog // nil for a queue, as is store
	store       *store
	once        names // the keys of publishes that may come again, with their times
	// annotated is false only if no message has annotations. It is not part of the replicated state.
	annotated bool
}

// totals count from the queue's declaration. Every message published is either still in the queue
// or in one of acknowledged, forwarded and discarded.
type totals struct {
	published, delivered, redelivered, acknowledged, forwarded uint64
	discarded                                                  [queue.Reasons]uint64
}

// New returns the state before a queue's first entry: empty, with the zero settings.
func New() *Machine {
	return &Machine{format: format.First, consumers: newConsumers(), ready: newBacklog(), delayed: newDelays()}
}

// Format returns the level at which the machine behaves, and writes its snapshots.
func (m *Machine) Format() format.Level { return m.format }

// Configured returns the version of the settings in force, or 0 if none have been applied.
func (m *Machine) Configured() ids.Version { return m.configured }

// Settings returns those in force.
func (m *Machine) Settings() queue.Settings { return m.settings }

// ColdStart returns the latest cold start that the queue has acted on.
func (m *Machine) ColdStart() ids.Version { return m.coldStart }

// Counts describes the queue. A publish that a full queue refused counts as published and overflowed.
func (m *Machine) Counts() queue.Counts {
	c := queue.Counts{
		Ready:               m.ready.messages,
		Unacknowledged:      m.held.messages,
		DeadLetters:         m.letters.messages,
		Parked:              m.parked.count(),
		ParkedBytes:         m.parked.bytes + m.parked.taken.bytes,
		ReadyBytes:          m.ready.bytes,
		UnacknowledgedBytes: m.held.bytes,
		Persistent:          m.ready.persistent + m.delayed.persistent + m.held.persistent,
		Delayed:             m.delayed.messages,
		DelayedBytes:        m.delayed.bytes,
		OldestReadyAt:       m.oldestReadyAt(),
		Consumers:           uint64(m.consumers.count()),
		Waiting:             m.ready.keys.waiting(),
		Keys:                uint64(m.ready.keys.count()),
		Tenants:             uint64(len(m.ready.tenants.all())),
		Labelling:           m.Labelling(),
		Published:           m.totals.published,
		Delivered:           m.totals.delivered,
		Redelivered:         m.totals.redelivered,
		Acknowledged:        m.totals.acknowledged,
		Discarded:           m.totals.discarded,
	}
	if st := m.store; st != nil {
		c.Ready, c.Persistent, c.ReadyBytes = st.messages, st.messages, st.bytes
	}
	if l := m.stream; l != nil {
		c.Ready, c.Persistent, c.ReadyBytes = l.records, l.records, uint64(l.size)
		c.FirstOffset, c.NextOffset, c.Segments = l.extent.First(), l.extent.Next(), uint64(len(l.extent.Closed))+min(l.records, 1)
	}
	return c
}

func (m *Machine) oldestReadyAt() int64 {
	due := m.ready.oldestDue()
	if due == never {
		return 0
	}
	return m.clock.wall - int64(m.clock.now-due)
}

// discard counts a message that is nowhere else out of the queue.
func (m *Machine) discard(msg *message, reason queue.Reason) {
	m.ready.keys.release(msg)
	m.totals.discarded[reason]++
}

// Forwarded returns how many dead letters have left the queue for their destinations.
func (m *Machine) Forwarded() uint64 { return m.totals.forwarded }

// Deadline returns when the leader should next propose an entry, if only an empty one, going by the
// wall clock of the latest entry. It is never late. It can be early, when the message that set it
// has since been delivered; the entry then only corrects it.
func (m *Machine) Deadline() (unixMs int64, ok bool) {
	next := min(m.ready.earliest(), m.delayed.earliest(), m.store.earliest(), m.expiresAt(), m.letters.nextRetry(m.clock.now))
	if unixMs = m.retainedUntil(); next == never {
		return unixMs, unixMs != math.MaxInt64
	}
	return min(unixMs, m.clock.wallAt(next)), true
}

// Trim frees the buffers that a busy queue keeps for reuse. It changes no state, and suits a
// queue that is going to sleep.
func (m *Machine) Trim() {
	if m.ready.trim(); m.stream != nil {
		m.stream.spare = nil
	}
	m.delayed.chunks.trim()
	m.consumers.ranked.trim()
	m.consumers.willing.trim()
	for _, s := range m.senders {
		s.outbox.trim()
		s.held.trim()
	}
}
