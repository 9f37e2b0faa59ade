package machine

import (
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// What else opAsk does, beside the questions. The values are stored.
const (
	askToStore = 0x80 + iota
	askToJoin
	askToMatch
	askToForget
)

const askHeaderSize = 1 + 1 + 8 + 8 + 2

// Ask has a stream reply with a number.
func (b *Batch) Ask(r Request, question stream.Question, name string) {
	b.ask(byte(question), uint64(r), 0, name)
}

// StoreOffset has no reply.
func (b *Batch) StoreOffset(offset stream.Named) { b.ask(askToStore, 0, offset.Value, offset.Name) }

// Join adds a consumer of a stream to a group, of which one member is active.
func (b *Batch) Join(consumer queue.ConsumerID, group string, partition uint32) {
	b.ask(askToJoin, uint64(consumer), uint64(partition), group)
}

// Match lists a store's messages whose keys match a pattern and whose ids are above after, as Browse would.
func (b *Batch) Match(r Request, pattern string, after queue.MessageID) {
	b.ask(askToMatch, uint64(r), uint64(after), pattern)
}

// Forget says that the publish with this key will not come again. It has no reply.
func (b *Batch) Forget(once queue.Key) { b.ask(askToForget, 0, 0, string(once[:])) }

// ask encodes a command that carries a name.
//
//	| opAsk 1 | kind 1 | request or consumer 8 | value 8 | length of the name 2 | name |
func (b *Batch) ask(kind byte, subject, value uint64, name string) {
	b.Grow(askHeaderSize + len(name))
	b.encoded = le.AppendUint64(le.AppendUint64(append(b.encoded, opAsk, kind), subject), value)
	b.encoded = append(le.AppendUint16(b.encoded, uint16(len(name))), name...)
}

func knownAsk(kind byte) bool {
	return stream.Question(kind) < stream.Questions || askToStore <= kind && kind <= askToForget
}

func (m *Machine) applyAsk(s *sender, command []byte) {
	kind, subject, value, name := command[1], le.Uint64(command[2:]), le.Uint64(command[10:]), string(command[askHeaderSize:])
	switch l := m.stream; {
	case kind == askToForget:
		m.once.delete(name)
	case kind == askToMatch && m.store != nil && !m.lifetime.closed:
		m.match(s, Request(subject), name, queue.MessageID(value))
	case l == nil || m.lifetime.closed || kind == askToMatch:
		if kind < askToStore || kind == askToMatch {
			s.refuse(Request(subject), queue.ErrGone)
		}
	case kind == askToStore:
		l.offsets.set(name, value, maxOffsets)
	case kind == askToJoin:
		l.join(s.consumers[queue.ConsumerID(subject)], name, uint32(value))
	default:
		l.seal()
		answer := l.answer(stream.Question(kind), name)
		s.reply(Request(subject), answer.Value).setConsumers(int(flagIf(answer.Found, 1)))
	}
}

func (l *streamLog) answer(question stream.Question, name string) stream.Answer {
	switch question {
	case stream.FirstOffset:
		return stream.Answer{Value: l.extent.First(), Found: l.size > 0}
	case stream.LastChunk:
		return stream.Answer{Value: l.extent.LastChunk, Found: l.size > 0}
	case stream.StoredOffset:
		return l.offsets.get(name)
	case stream.Copied:
		return stream.Answer{Value: l.copied, Found: true}
	case stream.Sequence:
		return l.sequences.get(name)
	}
	return stream.Answer{Value: l.extent.Next(), Found: true}
}
