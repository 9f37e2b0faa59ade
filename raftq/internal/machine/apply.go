package machine

import (
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Apply carries out a committed entry, and keeps no reference to it. Indexes must rise, and may
// skip. After an error, which every replica gets alike, nothing has changed.
func (m *Machine) Apply(index uint64, entry []byte) error {
	if index <= m.index || queue.MessageAt(index, 0).Index() != index {
		return fmt.Errorf("%w: entry %d cannot follow entry %d", ErrMalformed, index, m.index)
	}
	if err := checkEntry(entry); err != nil {
		return err
	}
	header := decodeHeader(entry)
	m.begin(index, header)
	for at := HeaderSize; at < len(entry); {
		item := entry[at : at+itemSize(entry[at:])]
		switch item[0] {
		case itemBatch:
			m.applyBatch(item, at)
		case itemConfigure, itemSettings:
			m.configure(item, at)
		case itemLabels:
			m.applyLabels(item)
		case itemEndSender:
			m.endSender(decodeSender(item[1:]))
		}
		at += len(item)
	}
	m.handOutLetters(header.Leader)
	if m.ready.tidy(); m.stream != nil {
		m.stream.seal()
		m.retain()
	}
	return nil
}

// begin acts on what has happened since the previous entry.
func (m *Machine) begin(index uint64, header Header) {
	if m.index == 0 {
		m.clock.wall = header.Now
	}
	m.index, m.format = index, max(m.format, header.Format)
	m.clock.advance(header.Now, m.format)
	if header.ColdStart > m.coldStart {
		m.startCold(header.ColdStart)
	}
	m.expireMessages()
	if s := m.liveSender(header.Leader.Node); s != nil && s.Incarnation < header.Leader.Incarnation {
		m.end(s)
	}
	m.rebalance()
	m.releaseDue()
	m.forgetKeys()
	m.forgetOldOnceKeys()
}

// rebalance restores the invariants after anything but a publish. As in RabbitMQ, returned messages
// count against the length limits before a consumer can take them.
func (m *Machine) rebalance() {
	m.dropHeads()
	m.dropParked()
	m.dispatch()
	m.closeIfAbandoned()
}

// configure changes the settings. Messages keep the deadline and priority that they arrived with.
func (m *Machine) configure(item []byte, offset int) {
	version := ids.Version(le.Uint64(item[1:]))
	if version <= m.configured {
		return
	}
	settings, _ := decodeConfigure(item) // checkEntry has seen them.
	if settings.Expires != m.settings.Expires {
		m.markUsed()
	}
	before := m.settings
	m.configured, m.settings = version, settings
	if m.settings.Stream = m.stream != nil || settings.Stream; m.settings.Stream && m.stream == nil {
		m.stream = new(streamLog)
	}
	if m.settings.Store = m.store != nil || settings.Store; m.settings.Store && m.store == nil {
		m.store = newStore()
	}
	if settings.OrderBy != before.OrderBy || settings.ShareBy != before.ShareBy {
		m.relabel(hasLabels(&before), queue.MessageAt(m.index, uint32(min(offset, queue.MaxOffset))))
	} else if m.ready.tenants != nil {
		m.ready.tenants.setLimit(settings.ShareLimit)
	}
	m.forgetKeys()
	m.rebalance()
}

// applyBatch carries out the batch that starts at this offset of the current entry.
func (m *Machine) applyBatch(item []byte, offset int) {
	header := decodeBatchHeader(item)
	s := m.admit(header.Sender)
	if s == nil || header.Sequence != s.applied+1 {
		return // A repeat, or a batch after a lost one; the sender resends from Progress.Applied.
	}
	s.applied, s.changed = header.Sequence, true
	s.outbox.forget(header.EventsSeen)
	var publishes uint64
	for at := batchHeaderSize; at < len(item); {
		command := item[at : at+commandSize(item[at:])]
		switch command[0] {
		case opPublish, opPublishOptions, opAppend:
			if outcome := m.publish(s, queue.MessageAt(m.index, uint32(offset+at)), command); outcome != queue.Stored {
				s.emit(NotStored, byte(outcome), header.Sequence, publishes)
			}
			publishes++
		case opSettle:
			m.settle(s, queue.Settlement(command[1]), command[settleHeaderSize:])
			m.rebalance()
		case opRemove, opTake, opUnpark:
			m.applySelection(s, command)
		case opRestore:
			m.applyRestore(s, command)
		case opAsk:
			m.applyAsk(s, command)
		default:
			m.applyControl(s, decodeControl(command))
			m.rebalance()
		}
		at += len(command)
	}
}

func (m *Machine) applyControl(s *sender, c control) {
	switch {
	case c.op == opSetLimit:
		m.setLimit(s, c)
	case m.lifetime.closed:
		s.refuse(c.request, queue.ErrGone)
	case c.op == opConsume:
		m.consume(s, c)
	case c.op == opCancel:
		m.cancel(s, c)
	case c.op == opGet:
		m.get(s, c)
	case c.op == opPurge:
		m.restoration = restoration{}
		s.reply(c.request, m.discardWaiting(queue.Purged))
	case c.op == opInspect:
		m.inspect(s, c)
	case c.op == opClose:
		m.closeByRequest(s, c)
	case c.op == opBrowse:
		m.browse(s, c)
	case c.op == opFlush:
		s.reply(c.request, 0)
	}
}
