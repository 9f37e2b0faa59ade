package machine

import (
	"iter"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

const (
	// everywhere is the states of all the messages that a queue has, and queued of those in its backlog.
	everywhere = queue.AnyState | queue.Forwarding
	queued     = queue.Ready | queue.Waiting
)

// chunks yields those that may have messages in these states, in no particular order. The backlog's count as Ready.
func (m *Machine) chunks(states queue.State) iter.Seq2[*chunk, queue.State] {
	return func(yield func(*chunk, queue.State) bool) {
		if states&queue.Ready != 0 || states&queue.Waiting != 0 && m.ready.keys != nil {
			for _, c := range m.ready.chunks() {
				if (!c.inLine || states&queue.Waiting != 0) && !yield(c, queue.Ready) {
					return
				}
			}
		}
		others := []struct {
			chunks []*chunk
			state  queue.State
		}{{m.delayed.chunks.items, queue.Delayed}, {m.parked.chunks, queue.Parked}, {m.letters.waiting, queue.Forwarding}}
		for _, list := range others {
			for i := 0; list.state&states != 0 && i < len(list.chunks); i++ {
				if !yield(list.chunks[i], list.state) {
					return
				}
			}
		}
	}
}

// loose yields the messages that are in no chunk: the held ones, the oldest dead letters, and those of a store.
func (m *Machine) loose() iter.Seq2[*message, queue.Holder] {
	return func(yield func(*message, queue.Holder) bool) {
		for _, s := range m.senders {
			for i := range s.held.slots {
				h, by := &s.held.slots[i], queue.Holder{State: queue.Unacknowledged, Consumer: queue.Consumer{Sender: s.Sender}}
				if h.consumer != nil && h.consumer.sender != nil {
					by.Consumer.ID = h.consumer.id
				}
				if h.id != 0 && !yield(&h.message, by) {
					return
				}
			}
		}
		for i := range m.letters.window {
			if !yield(&m.letters.window[i].message, queue.Holder{State: queue.Forwarding}) {
				return
			}
		}
		for v := range m.store.all() {
			if !yield(&v.message, queue.Holder{State: queue.Ready}) {
				return
			}
		}
	}
}

// outside yields the messages that are not in the backlog, for reading.
func (m *Machine) outside() iter.Seq2[*message, queue.Holder] {
	return func(yield func(*message, queue.Holder) bool) {
		shown := new(message)
		for c, state := range m.chunks(everywhere &^ queued) {
			for *shown = range c.all() {
				if !yield(shown, queue.Holder{State: state}) {
					return
				}
			}
		}
		m.loose()(yield)
	}
}

// rewrite changes the messages in a range of ids and in these states, which must not part ready
// from waiting. The change must not bear on a message's place, size or times.
func (m *Machine) rewrite(after, upTo queue.MessageID, states queue.State, change func(*message)) {
	within := func(msg *message) {
		if after < msg.id && msg.id <= upTo {
			change(msg)
		}
	}
	for c := range m.chunks(states) {
		if after < c.highest && c.lowest <= upTo {
			c.rewrite(within)
		}
	}
	for msg, holder := range m.loose() {
		if holder.State&states != 0 {
			within(msg)
		}
	}
}
