package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

func (m *Machine) publish(id queue.MessageID, record []byte) queue.Outcome {
	if m.life.closed {
		return queue.Unroutable
	}
	m.totals.published++
	var msg message
	m.describe(id, record, &msg)

	// RabbitMQ refuses a message that would not fit even if a consumer could take it at once.
	if m.settings.Overflow != queue.DropHead && m.exceedsLimits(m.ready.messages+1, m.ready.bytes+uint64(msg.bodySize)) {
		if m.settings.Overflow == queue.RejectPublishDLX {
			m.kill(&msg, queue.Overflowed)
		} else {
			m.totals.discarded[queue.Overflowed]++
		}
		return queue.Refused
	}
	// If a consumer has room then nothing is ready, so this message passes no other.
	if c := m.nextConsumer(); c != nil {
		m.deliver(c, &msg)
		return queue.Stored
	}
	m.ready.push(&msg, false)
	m.dropHeads()
	m.expireMessages() // Its TTL may be zero.
	return queue.Stored
}

// describe fixes a new message's priority and TTL under the settings in force.
func (m *Machine) describe(id queue.MessageID, record []byte, into *message) {
	var meta queue.Meta
	decodeMeta(record, &meta)
	into.id, into.arrived, into.size, into.bodySize = id, m.clock.now, uint32(len(record)), meta.BodySize
	into.persistent, into.redelivered = meta.Persistent, meta.Redelivered

	if !meta.HasPriority {
		meta.Priority = m.settings.DefaultPriority
	}
	into.priority = min(meta.Priority, m.settings.MaxPriority)

	ttl := m.settings.MessageTTL
	if meta.TTL.Set && (!ttl.Set || meta.TTL.Value < ttl.Value) {
		ttl = meta.TTL
	}
	if ttl.Set {
		into.lifetime = min(ttl.Value, horizon) + 1
	}
}

func (m *Machine) exceedsLimits(messages, bytes uint64) bool {
	return exceeds(messages, m.settings.MaxLength) || exceeds(bytes, m.settings.MaxLengthBytes)
}

func exceeds(value uint64, limit queue.Limit) bool { return limit.Set && value > limit.Value }

// dropHeads brings a drop-head queue within its limits. As in RabbitMQ, the head is the message
// that would be delivered next, so the highest priority goes first.
func (m *Machine) dropHeads() {
	for m.settings.Overflow == queue.DropHead && m.exceedsLimits(m.ready.messages, m.ready.bytes) {
		var msg message
		m.ready.pop(&msg)
		m.kill(&msg, queue.Overflowed)
	}
}

// discardReady empties the backlog without reading it, and returns how many messages it had.
func (m *Machine) discardReady(reason queue.Reason) uint64 {
	count := m.ready.messages
	m.totals.discarded[reason] += count
	m.ready = newBacklog()
	return count
}
