package machine

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// found is a message and its place in the queue.
type found struct {
	message
	state queue.State
}

func byID(a, b found) int { return cmp.Compare(a.id, b.id) }

// browse lists messages by rising id. It changes nothing, and is not a use of the queue.
func (m *Machine) browse(s *sender, command control) {
	limit := int(min(command.limit, queue.MaxListed))
	first := m.firstAfter(queue.MessageID(command.consumer), queue.State(command.priority), limit+1)
	for i := range min(len(first), limit) {
		m.list(s, &first[i])
	}
	var end queue.MessageID
	if len(first) > limit {
		end = queue.MessageAt(m.index+1, 0)
	}
	s.reply(command.request, uint64(end))
}

// firstAfter returns the n messages with the lowest ids above after. It unpacks only the chunks
// whose range of ids could hold one of them.
func (m *Machine) firstAfter(after queue.MessageID, states queue.State, n int) []found {
	best := heap[found]{less: func(a, b found) bool { return a.id > b.id }}
	wanted := func(id queue.MessageID) bool { return best.len() < n || id < best.items[0].id }
	offer := func(msg *message, state queue.State) {
		if msg.id > after && wanted(msg.id) {
			if best.push(found{*msg, state}); best.len() > n {
				best.remove(0)
			}
		}
	}
	search := func(chunks []*chunk, state queue.State) {
		candidates := heap[*chunk]{less: func(a, b *chunk) bool { return a.lowest < b.lowest }}
		for _, c := range chunks {
			if c.highest > after {
				candidates.push(c)
			}
		}
		for ; candidates.len() > 0 && wanted(candidates.top().lowest); candidates.remove(0) {
			for msg := range candidates.top().all() {
				offer(&msg, state)
			}
		}
	}
	if states&queue.Ready != 0 {
		search(m.ready.order.items, queue.Ready)
	}
	if states&queue.Delayed != 0 {
		search(m.delayed.chunks.items, queue.Delayed)
	}
	if states&queue.Parked != 0 {
		search(m.parked.chunks, queue.Parked)
	}
	if states&queue.Unacknowledged != 0 {
		for _, s := range m.senders {
			for i := range s.held.slots {
				offer(&s.held.slots[i].message, queue.Unacknowledged) // A free slot has id 0.
			}
		}
	}
	slices.SortFunc(best.items, byID)
	return best.items
}

func (m *Machine) list(s *sender, f *found) {
	dueIn := max(f.due(), m.clock.now) - m.clock.now
	event := s.emit(Listed, byte(f.state), uint64(m.clock.now-f.arrived), uint64(dueIn))
	if event.setMessage(&f.message); f.state == queue.Parked {
		event.setReason(f.reason)
	}
}

// applySelection removes or takes the ready, delayed and parked messages that a command names.
func (m *Machine) applySelection(s *sender, command []byte) {
	request, named := decodeSelection(command)
	if m.lifetime.closed {
		s.refuse(request, queue.ErrGone)
		return
	}
	extracted := m.extract(named)
	if command[0] == opRemove {
		m.totals.discarded[queue.Removed] += uint64(len(extracted))
	} else {
		for i := range extracted {
			m.take(s, &extracted[i])
		}
	}
	s.reply(request, uint64(len(extracted)))
	m.closeIfAbandoned() // Parked messages may have kept it open.
}

// take is not a delivery: it is not counted, and neither is the message's return if s ends.
func (m *Machine) take(s *sender, f *found) {
	s.held.put(&f.message, s.taker())
	m.holders(&f.message).add(&f.message)
	if f.parked { // It is about to be replayed, perhaps into this queue, which must then wait for a consumer.
		m.markUsed()
		m.lifetime.hadConsumer = m.consumers.count() > 0
	}
	m.list(s, f)
}

// extract takes the named messages from wherever they wait, and returns them by rising id.
func (m *Machine) extract(named []queue.MessageID) (extracted []found) {
	slices.Sort(named)
	from := func(chunks []*chunk, state queue.State, removeFrom func(*chunk, func(message) bool)) {
		for _, c := range slices.Clone(chunks) {
			if !c.hasAny(named) {
				continue
			}
			removeFrom(c, func(msg message) bool {
				_, isNamed := slices.BinarySearch(named, msg.id)
				if isNamed {
					extracted = append(extracted, found{msg, state})
				}
				return isNamed
			})
		}
	}
	from(m.ready.order.items, queue.Ready, m.ready.removeFrom)
	from(m.delayed.chunks.items, queue.Delayed, m.delayed.removeFrom)
	from(m.parked.chunks, queue.Parked, m.parked.removeFrom)
	slices.SortFunc(extracted, byID)
	return extracted
}
