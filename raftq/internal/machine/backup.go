package machine

import (
	"iter"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Accepted lists the deduplication window, oldest first, with times by the latest entry's wall clock.
func (m *Machine) Accepted() []queue.Accepted {
	keys := make([]queue.Accepted, len(m.window.accepted))
	for i, a := range m.window.accepted {
		keys[i] = queue.Accepted{Key: a.key, At: m.clock.wall - int64(m.clock.now-a.at)}
	}
	return keys
}

// Saved yields every message, in the order in which a new queue must get them to deliver them alike.
// It unpacks a chunk only when its turn has come. Apply must not run meanwhile.
func (m *Machine) Saved() iter.Seq[queue.Saved] {
	type packed struct {
		*chunk
		state queue.State
		first place
	}
	return func(yield func(queue.Saved) bool) {
		chunks := heap[packed]{less: func(a, b packed) bool { return a.first.precedes(b.first) }}
		next := heap[found]{less: func(a, b found) bool { return a.joined().precedes(b.joined()) }}
		for c, state := range m.chunks(everywhere) {
			p := packed{c, state, place{due: never}}
			for msg := range c.all() {
				if at := (&found{msg, state}).joined(); at.precedes(p.first) {
					p.first = at
				}
			}
			chunks.push(p)
		}
		for msg, holder := range m.loose() {
			next.push(found{*msg, holder.State})
		}
		for chunks.len()+next.len() > 0 {
			if chunks.len() > 0 && (next.len() == 0 || chunks.top().first.precedes(next.items[0].joined())) {
				for msg := range chunks.top().all() {
					next.push(found{msg, chunks.top().state})
				}
				chunks.remove(0)
				continue
			}
			if !yield(m.save(&next.items[0])) {
				return
			}
			next.remove(0)
		}
	}
}

// joined is where a message stands among those of its key. The timing of a retry or a dead letter says nothing of that.
func (f *found) joined() place {
	if f.state == queue.Delayed || f.state == queue.Forwarding {
		return place{f.arrived, f.id}
	}
	return f.place()
}

func (m *Machine) save(f *found) queue.Saved {
	s := queue.Saved{Delivery: queue.Delivery{ID: f.id, Size: f.size, Returns: f.returns}, State: queue.Ready}
	s.Annotations = queue.Record{ID: f.annotations, Size: f.annotationsSize}
	switch {
	case f.parked:
		s.State, s.Reason = queue.Parked, f.reason
	case f.state == queue.Forwarding:
		s.State, s.Reason = queue.Forwarding, f.reason
	case f.due() > m.clock.now:
		s.State, s.DueAt = queue.Delayed, m.clock.wallAt(f.due())
	}
	if f.deadline() != never {
		s.ExpiresAt = m.clock.wallAt(f.deadline())
	}
	return s
}

// restoration is how far the queue has been filled from a backup. A purge forgets it.
type restoration struct{ source, next uint64 }

const (
	restoreHeaderSize = 1 + 8 + 4 + 8 + 8 + 1
	acceptedSize      = keySize + 8
	restoredSize      = 8 + 8 + 1 + 1 + 4
)

// Restore adds a step of a restore.
//
//	| opRestore 1 | request 8 | count 4 | source 8 | position 8 | claim 1 | count × (key 16 | accepted at 8) |
func (b *Batch) Restore(r Request, step queue.RestoreStep) {
	b.Grow(restoreHeaderSize + acceptedSize*len(step.Keys))
	b.encoded = le.AppendUint32(le.AppendUint64(append(b.encoded, opRestore), uint64(r)), uint32(len(step.Keys)))
	b.encoded = append(le.AppendUint64(le.AppendUint64(b.encoded, step.Source), step.Position), flagIf(step.Claim, 1))
	for _, a := range step.Keys {
		b.encoded = le.AppendUint64(append(b.encoded, a.Key[:]...), uint64(a.At))
	}
}

// appendRestored encodes the value of optionRestored.
//
//	| source 8 | position 8 | state 1 | reason 1 | returns 4 |
func appendRestored(dst []byte, r *queue.Restored) []byte {
	dst = le.AppendUint64(le.AppendUint64(dst, r.Source), r.Position)
	return le.AppendUint32(append(dst, byte(r.State), byte(r.Reason)), r.Returns)
}

func decodeRestored(value []byte) *queue.Restored {
	return &queue.Restored{
		Source: le.Uint64(value), Position: le.Uint64(value[8:]), State: queue.State(value[16]),
		Reason: min(queue.Reason(value[17]), queue.OverDeliveryLimit), Returns: le.Uint32(value[18:]),
	}
}

// applyRestore replies with one more than the next position, or zero if the source has no claim.
func (m *Machine) applyRestore(s *sender, command []byte) {
	request, source, position := Request(le.Uint64(command[1:])), le.Uint64(command[13:]), le.Uint64(command[21:])
	if m.lifetime.closed {
		s.refuse(request, queue.ErrGone)
		return
	}
	if command[restoreHeaderSize-1] != 0 && m.restoration.source != source {
		if m.restoration = (restoration{source: source}); m.stream != nil {
			m.stream.copied, m.stream.exact = 0, 0
		}
	}
	for keys := command[restoreHeaderSize:]; len(keys) > 0; keys, position = keys[acceptedSize:], position+1 {
		if m.restoration == (restoration{source, position}) {
			m.restoration.next++
			m.restoreKey(queue.Key(keys), int64(le.Uint64(keys[keySize:])))
		}
	}
	var answer uint64
	if m.restoration.source == source {
		answer = m.restoration.next + 1
		m.markUsed()
	}
	s.reply(request, answer).setConsumers(int(m.messages()))
}

func (m *Machine) messages() uint64 {
	return m.ready.messages + m.delayed.messages + m.held.messages + m.parked.count() + m.letters.messages + m.kept()
}

// kept counts the messages of a stream or a store.
func (m *Machine) kept() uint64 { return m.stream.messages() + m.store.total().messages }

// restoreKey remembers a key for what is left of its time. A new queue's clock is too young to
// express that, so an empty one, in which nothing else depends on the clock, moves it on.
func (m *Machine) restoreKey(key queue.Key, acceptedAt int64) {
	if m.settings.DeduplicationSize == 0 || m.window.has(key) {
		return
	}
	age := instant(min(uint64(m.clock.wall)-uint64(min(acceptedAt, m.clock.wall)), maxBackoff))
	earlier := m.window.accepted
	if len(earlier) == 0 && m.messages() == 0 {
		m.clock.now = max(m.clock.now, age)
	}
	at := m.clock.now - min(age, m.clock.now)
	if len(earlier) > 0 {
		at = max(at, earlier[len(earlier)-1].at)
	}
	m.window.add(acceptance{key, at})
	m.forgetKeys()
}

// take reports whether an item is the next, and then counts it.
func (r *restoration) take(item *queue.Restored) (_ queue.Outcome, next bool) {
	if item.Source != r.source || item.Position > r.next {
		return queue.Refused, false
	}
	if next = item.Position == r.next; next {
		r.next++
	}
	return queue.Stored, next
}

// restoreMessage puts a message where it was. Like a returned one, it is never refused for its length.
func (m *Machine) restoreMessage(msg *message, from *queue.Restored) queue.Outcome {
	if outcome, next := m.restoration.take(from); !next {
		return outcome
	}
	m.totals.published++
	m.markUsed()
	switch msg.returns = from.Returns; {
	case from.State == queue.Forwarding && m.settings.DeadLetters:
		if failed(from.Reason) {
			m.ready.keys.hold(msg)
		}
		m.deadLetter(msg, from.Reason)
	case from.State == queue.Forwarding || from.State == queue.Parked:
		m.park(msg, from.Reason)
		m.dropParked()
	default:
		if msg.wasDelayed() && msg.returns > 0 { // It pauses before a retry, and holds its key meanwhile.
			m.ready.keys.hold(msg)
		}
		m.admitMessage(msg)
	}
	return queue.Stored
}
