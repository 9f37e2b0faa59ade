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
	first := m.firstAfter(queue.MessageID(command.consumer), queue.State(command.priority)&queue.AnyState, limit+1)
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
		if msg.id <= after || !wanted(msg.id) {
			return
		}
		if state == queue.Ready && m.ready.keys.waits(msg) {
			state = queue.Waiting
		}
		if state&states != 0 {
			if best.push(found{*msg, state}); best.len() > n {
				best.remove(0)
			}
		}
	}
	type candidate struct {
		*chunk
		state queue.State
	}
	candidates := heap[candidate]{less: func(a, b candidate) bool { return a.lowest < b.lowest }}
	for c, state := range m.chunks(states) {
		if c.highest > after {
			candidates.push(candidate{c, state})
		}
	}
	for ; candidates.len() > 0 && wanted(candidates.top().lowest); candidates.remove(0) {
		for msg := range candidates.top().all() {
			offer(&msg, candidates.top().state)
		}
	}
	if states&(queue.Unacknowledged|queue.Forwarding) != 0 || m.store != nil {
		for msg, holder := range m.loose() {
			offer(msg, holder.State)
		}
	}
	slices.SortFunc(best.items, byID)
	return best.items
}

func (m *Machine) list(s *sender, f *found) {
	dueIn := max(f.due(), m.clock.now) - m.clock.now
	if event := s.emitAbout(&f.message, Listed, byte(f.state), uint64(m.clock.now-f.arrived), uint64(dueIn)); f.state == queue.Parked {
		event.setReason(f.reason)
	}
}

// applySelection acts on the messages that a command names, unless a sender holds them.
func (m *Machine) applySelection(s *sender, command []byte) {
	request, named := decodeSelection(command)
	if m.lifetime.closed {
		s.refuse(request, queue.ErrGone)
		return
	}
	if slices.Sort(named); command[0] == opUnpark {
		s.reply(request, m.unpark(s, named))
		m.rebalance()
		return
	}
	if m.store != nil && command[0] == opRemove {
		s.reply(request, m.removeValues(named))
		return
	}
	extracted := m.extract(named)
	for i := range extracted {
		if command[0] == opRemove {
			m.discard(&extracted[i].message, queue.Removed)
		} else {
			m.take(s, &extracted[i])
		}
	}
	s.reply(request, uint64(len(extracted)))
	m.followOn()
	m.closeIfAbandoned() // Parked messages may have kept it open.
}

// take is not a delivery: it is not counted, and neither is the message's return if s ends.
// The message holds its key, since it may come back.
func (m *Machine) take(s *sender, f *found) {
	m.ready.keys.hold(&f.message)
	s.held.put(&f.message, s.taker())
	if m.holders(&f.message).add(&f.message); f.parked {
		m.awaitConsumer()
	}
	m.list(s, f)
}

// extract takes the messages with these sorted ids from wherever they wait, and returns them by rising id.
// Those of the backlog count as Ready.
func (m *Machine) extract(named []queue.MessageID) (extracted []found) {
	from := func(chunks []*chunk, state queue.State, removeFrom func(*chunk, func(message) bool)) {
		for _, c := range chunks {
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
	from(m.ready.chunks(), queue.Ready, m.ready.removeFrom)
	from(slices.Clone(m.delayed.chunks.items), queue.Delayed, m.delayed.removeFrom)
	from(slices.Clone(m.parked.chunks), queue.Parked, m.parked.removeFrom)
	slices.SortFunc(extracted, byID)
	return extracted
}
