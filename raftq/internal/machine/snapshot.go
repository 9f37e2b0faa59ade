package machine

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
)

// Who holds a message. The values are stored.
const (
	heldBySender = iota
	heldByConsumer
	heldByTaker
)

// snapshotOverhead is a guess at the bytes of a chunk's header. It only sizes a buffer.
const snapshotOverhead = 64

// Snapshot returns the whole state. Replicas that have applied the same entries return the same
// bytes, whether or not they were restored on the way. Chunks are copied as they stand, so the cost
// follows their bytes and not their messages.
//
//	snapshot: | format 1 | index | now | wall | cold start | configured | behind* | settings | lifetime | totals |
//	          | turns | unlabelled* | tenants* | senders | chunks in the lanes | chunks of the delays | deduplication window | dead letters |
//	          | they are stalled* 1 | chunks of parked messages* | keys* | source and position of a restore* |
//	          | stream or store, if it is one* | once keys, if there are any* |
//	lifetime: | last used | had a consumer 1 | closed 1 | by request 1 |
//	unlabelled: | version | after | up to |
//
// Numbers are varints unless a width is given. A list or a byte string begins with its length.
// A star marks what the second level added.
func (m *Machine) Snapshot() []byte {
	ready := slices.DeleteFunc(m.ready.chunks(), func(c *chunk) bool { return c.inLine })
	slices.SortFunc(ready, deliveryOrder)
	delayed := slices.SortedFunc(slices.Values(m.delayed.chunks.items), func(a, b *chunk) int {
		return cmp.Compare(a.head.id, b.head.id)
	})
	size := len(m.window.accepted)*(keySize+2) + int(m.held.messages)*snapshotOverhead
	for c := range m.chunks(everywhere) {
		size += snapshotOverhead + len(c.tail())
	}
	b := append(make([]byte, 0, size), byte(m.format))
	b = appendUnsigned(b, m.index, uint64(m.clock.now), uint64(m.clock.wall), uint64(m.coldStart), uint64(m.configured))
	if m.format >= format.Second {
		b = appendUnsigned(b, m.clock.behind)
	}
	b = appendBytes(b, encodeSettings(m.format, m.settings))
	b = appendUnsigned(b, uint64(m.lifetime.lastUsed))
	b = append(b, flagIf(m.lifetime.hadConsumer, 1), flagIf(m.lifetime.closed, 1), flagIf(m.lifetime.byRequest, 1))
	b = m.totals.append(b)
	if b = appendUnsigned(b, m.consumers.turns); m.format >= format.Second {
		b = m.ready.tenants.append(appendUnsigned(b, uint64(m.unlabelled.version), uint64(m.unlabelled.after), uint64(m.unlabelled.upTo)))
	}
	b = appendUnsigned(b, uint64(len(m.senders)))
	for _, s := range m.senders {
		b = m.appendSenderState(b, s)
	}
	b = appendUnsigned(b, uint64(len(ready)))
	for _, c := range ready {
		b = appendUnsigned(appendChunk(b, c), uint64(c.lane&1), uint64(c.earliest))
	}
	b = m.letters.append(m.window.append(appendChunks(b, delayed)))
	if m.format >= format.Second {
		b = appendChunks(append(b, flagIf(m.letters.stalled, 1)), m.parked.chunks)
		b = appendUnsigned(m.ready.keys.append(b), m.restoration.source, m.restoration.next)
	}
	if m.stream != nil {
		b = m.stream.append(b)
	}
	if m.store != nil {
		b = m.store.append(b)
	}
	if len(m.once.byName) > 0 {
		b = m.once.append(b)
	}
	return b
}

// append encodes the tenants of a queue that has them. What they hold follows from the messages.
//
//	| turns | tenants, each: digest, served, since |
func (ts *tenants) append(b []byte) []byte {
	if ts == nil {
		return b
	}
	b = appendUnsigned(b, ts.turns, uint64(len(ts.all())))
	for _, d := range slices.Sorted(maps.Keys(ts.byDigest)) {
		b = appendUnsigned(b, uint64(d), ts.byDigest[d].served, uint64(ts.byDigest[d].since))
	}
	return b
}

// append encodes what does not follow from the messages, for the keys that have any of it.
//
//	| digest | held since | gaps, each: from, to | chunks of its line, each followed by its earliest |
func (ks *keys) append(b []byte) []byte {
	if ks == nil {
		return b
	}
	var listed []digest
	for d, k := range ks.byDigest {
		if k.heldSince != 0 || k.gaps != nil || k.line != nil {
			listed = append(listed, d)
		}
	}
	slices.Sort(listed)
	b = appendUnsigned(b, uint64(len(listed)))
	for _, d := range listed {
		b = ks.byDigest[d].append(appendUnsigned(b, uint64(d)))
	}
	return b
}

func (k *key) append(b []byte) []byte {
	starts := slices.DeleteFunc(slices.Sorted(maps.Keys(k.gaps)), func(end uint64) bool { return k.gaps[end] < end })
	b = appendUnsigned(b, uint64(k.heldSince), uint64(len(starts)))
	for _, from := range starts {
		b = appendUnsigned(b, from, k.gaps[from])
	}
	var chunks []*chunk
	if k.line != nil {
		chunks = slices.SortedFunc(slices.Values(k.line.order.items), func(a, b *chunk) int { return cmp.Compare(a.head.turn, b.head.turn) })
	}
	b = appendUnsigned(b, uint64(len(chunks)))
	for _, c := range chunks {
		b = appendUnsigned(appendChunk(b, c), uint64(c.earliest))
	}
	return b
}

// append encodes the deduplication window as a list.
//
//	| key 16 | milliseconds after the previous one |
func (w *window) append(b []byte) []byte {
	b = appendUnsigned(b, uint64(len(w.accepted)))
	var previous instant
	for _, a := range w.accepted {
		b, previous = binary.AppendUvarint(append(b, a.key[:]...), uint64(a.at-previous)), a.at
	}
	return b
}

// append encodes the totals. The discards are a list, so that reasons can be added.
//
//	| published | delivered | redelivered | acknowledged | forwarded | discards by reason |
func (t *totals) append(b []byte) []byte {
	b = appendUnsigned(b, t.published, t.delivered, t.redelivered, t.acknowledged, t.forwarded, uint64(len(t.discarded)))
	return appendUnsigned(b, t.discarded[:]...)
}

// appendSenderState encodes a sender. An ended one stops after its flag.
//
//	sender:   | node | incarnation | ended 1 | is the forwarder 1 | applied | events seen | events | consumers | held |
//	consumer: | id | joined | served | limit | priority | exclusive 1 | got the latest delivery 1 |
//	held:     | message, after the previous one | holder 1 | the consumer's id, if that is the holder |
func (m *Machine) appendSenderState(b []byte, s *sender) []byte {
	b = append(appendUnsigned(b, uint64(s.Node), uint64(s.Incarnation)), flagIf(s.ended, 1))
	if s.ended {
		return b
	}
	b = appendUnsigned(append(b, flagIf(m.letters.forwarder == s, 1)), s.applied, s.outbox.seen)
	b = appendUnsigned(appendBytes(b, s.outbox.pending()), uint64(len(s.consumers)))
	for _, c := range s.sortedConsumers() {
		b = appendUnsigned(b, uint64(c.id), c.joined, c.served, uint64(c.limit))
		b = append(binary.AppendVarint(b, int64(c.priority)), flagIf(c.exclusive, 1), flagIf(m.consumers.latest == c, 1))
	}
	b = appendUnsigned(b, uint64(s.held.len()))
	var previous message
	for _, h := range s.held.sorted() {
		b, previous = h.appendAfter(b, &previous), h.message
		switch c := h.consumer; {
		case s.took(&h):
			b = append(b, heldByTaker)
		case c != nil && c.sender != nil:
			b = appendUnsigned(append(b, heldByConsumer), uint64(c.id))
		default:
			b = append(b, heldBySender)
		}
	}
	return b
}

// appendChunk encodes a chunk. The last two fields are the backlog's, which adds them.
//
//	| head, after the zero message | the other messages, packed | room | holds returned messages | earliest |
func appendChunk(b []byte, c *chunk) []byte {
	return appendUnsigned(appendBytes(c.head.appendAfter(b, &message{}), c.tail()), uint64(c.room))
}

func appendChunks(b []byte, chunks []*chunk) []byte {
	b = appendUnsigned(b, uint64(len(chunks)))
	for _, c := range chunks {
		b = appendChunk(b, c)
	}
	return b
}

// append encodes the dead letters.
//
//	| retry at | window, each: message after the previous one, carried 1 | waiting chunks |
func (d *deadLetters) append(b []byte) []byte {
	b = appendUnsigned(b, uint64(d.retryAt), uint64(len(d.window)))
	var previous message
	for _, l := range d.window {
		b, previous = append(l.appendAfter(b, &previous), flagIf(l.carried, 1)), l.message
	}
	return appendChunks(b, d.waiting)
}
