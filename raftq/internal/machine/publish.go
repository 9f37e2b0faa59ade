package machine

import "github.com/trefoil-mq/trefoil/internal/queue"

func (m *Machine) publish(s *sender, id queue.MessageID, record []byte) queue.Outcome {
	if m.lifetime.closed {
		return queue.Unroutable
	}
	if m.stream != nil || record[0] == opAppend {
		return m.publishToStream(record)
	}
	var meta queue.Meta
	decodeMeta(record, &meta)
	if meta.Annotates != 0 {
		m.annotate(s, meta.Annotates, queue.Record{ID: id, Size: uint32(len(record))})
		return queue.Stored
	}
	var msg message
	msg.id, msg.size = id, uint32(len(record))
	if m.describe(&meta, &msg); hasLabels(&m.settings) {
		msg.labels = labelsOf(&m.settings, record[payloadAt(record):])
	}
	switch {
	case m.store != nil:
		return m.keep(&msg, &meta, record[payloadAt(record):])
	case meta.Restored != nil:
		return m.restoreMessage(&msg, meta.Restored)
	case m.repeats(meta.Once):
		return queue.Stored
	}
	if meta.OnlyIfRoom && !m.fits(&msg) {
		return queue.Refused
	}
	m.totals.published++
	keyed := m.settings.DeduplicationSize > 0 && meta.Key != queue.Key{}
	if keyed && m.window.has(meta.Key) {
		m.totals.discarded[queue.Duplicate]++
		return queue.Stored
	}
	if !meta.OnlyIfRoom && m.congested(&msg) {
		m.totals.discarded[queue.Overflowed]++
		return queue.Congested
	}
	if m.settings.Overflow != queue.DropHead && !m.fits(&msg) {
		if m.settings.Overflow == queue.RejectPublishDLX {
			m.deadLetter(&msg, queue.Overflowed)
		} else {
			m.totals.discarded[queue.Overflowed]++
		}
		return queue.Refused
	}
	if keyed {
		m.remember(meta.Key)
	}
	m.acceptOnce(meta.Once)
	m.admitMessage(&msg)
	return queue.Stored
}

func (m *Machine) admitMessage(msg *message) {
	if msg.wasDelayed() {
		m.delayed.push(msg)
		return
	}
	// If a consumer has room then nothing can be delivered, so this message passes no other.
	if c := m.nextConsumer(); c != nil && m.ready.passes(msg) {
		m.deliver(c, msg)
		return
	}
	m.ready.push(msg, false)
	m.dropHeads()
	m.expireMessages() // Its TTL may be zero.
	m.followOn()
}

// describe fixes a new message's priority, delay and TTL under the settings in force.
func (m *Machine) describe(meta *queue.Meta, into *message) {
	into.arrived, into.bodySize = m.clock.now, meta.BodySize
	into.persistent, into.redelivered = meta.Persistent, meta.Redelivered

	if !meta.HasPriority {
		meta.Priority = m.settings.DefaultPriority
	}
	into.priority = min(meta.Priority, m.settings.MaxPriority)

	var delay uint64
	if meta.Delay > 0 {
		delay = m.delayOf(meta)
		into.setDelay(delay)
	}
	ttl := m.settings.MessageTTL
	if meta.TTL.Set && (!ttl.Set || meta.TTL.Value < ttl.Value) {
		ttl = meta.TTL
	}
	if ttl.Set {
		into.lifetime = delay + min(ttl.Value, horizon) + 1
	}
}

// fits counts delayed messages too, because they cannot be refused when they fall due. As in
// RabbitMQ, it does not help that a consumer could take the message at once.
func (m *Machine) fits(msg *message) bool {
	return !m.exceedsLimits(m.ready.messages+m.delayed.messages+1, m.ready.bytes+m.delayed.bytes+uint64(msg.bodySize))
}

// congested reports that the messages which cannot leave have reached the length limits, which
// bound them apart from the ready ones. Dead letters count only once a destination has held them
// up, or a mere burst into a short queue would be refused.
func (m *Machine) congested(msg *message) bool {
	full := func(t *tally) bool { return m.exceedsLimits(t.messages+1, t.bytes+uint64(msg.bodySize)) }
	return m.letters.stalled && full(&m.letters.tally) ||
		m.parked.messages > 0 && m.settings.Overflow != queue.DropHead && full(&m.parked.tally)
}

func (m *Machine) exceedsLimits(messages, bytes uint64) bool {
	return exceeds(messages, m.settings.MaxLength) || exceeds(bytes, m.settings.MaxLengthBytes)
}

func exceeds(value uint64, limit queue.Limit) bool { return limit.Set && value > limit.Value }

// dropHeads brings a drop-head queue within its limits. It waits for labels, which say who pays.
func (m *Machine) dropHeads() {
	for m.settings.Overflow == queue.DropHead && m.exceedsLimits(m.ready.messages, m.ready.bytes) && !m.Labelling() {
		var msg message
		m.ready.shed(!exceeds(m.ready.messages, m.settings.MaxLength), &msg)
		m.deadLetter(&msg, queue.Overflowed)
	}
}

// discardWaiting drops the backlog and the delayed and parked messages without reading them, and returns their number.
func (m *Machine) discardWaiting(reason queue.Reason) uint64 {
	count := m.ready.messages + m.delayed.messages + m.parked.messages + m.store.total().messages
	if m.totals.discarded[reason] += count; m.store != nil {
		m.store = newStore()
	}
	m.delayed, m.parked = newDelays(), parked{taken: m.parked.taken}
	m.rearrange(backlog{})
	return count
}
