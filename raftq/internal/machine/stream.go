package machine

import (
	"math"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// streamLog is what a stream has in place of a backlog: where its chunks lie. It packs entries into chunks
// as they are applied, and leaves it to the caller to write those. Its consumers are given nothing; they read the files.
type streamLog struct {
	extent  stream.Extent
	records uint64 // over all segments
	size    int64

	// copied is the offset after the last chunk that a restore has brought, as its source numbers it. Before
	// exact, the stream has those chunks under those offsets, and nothing else.
	copied, exact uint64

	sequences, offsets names
	groups             map[string]*readerGroup

	// These are not part of the replicated state. A chunk is open only while an entry is applied.
	open   stream.Chunk
	openAt int // where it begins in the last write
	writes []stream.Write
	spare  []byte
}

const (
	// A chunk ends before the entry that would take it beyond these. Clients read large ones faster, and expect frames within a MiB.
	maxChunkBytes, maxChunkEntries = 1000 << 10, 8192
	// defaultSegmentBytes is RabbitMQ's.
	defaultSegmentBytes = 500_000_000
	// Unless a size is given, a segment ends after this share of the retention too, so that retention has an effect.
	segmentsPerRetention = 8
	// A segment takes at least this share of the stream, whatever its size is said to be, which bounds their number.
	maxSegmentShare = 1024
	// maxSpareBytes is the largest buffer that is kept for the next chunks.
	maxSpareBytes = 4 << 20
)

const appendHeaderSize = 1 + 4 + 2

// Append adds entries for a stream. They have one outcome.
//
//	| opAppend 1 | length of the command 4 | length of the name 2 | publisher's name | items |
func (b *Batch) Append(publisher string, items stream.Items) {
	size := appendHeaderSize + len(publisher) + len(items)
	b.Grow(size)
	b.encoded = le.AppendUint16(le.AppendUint32(append(b.encoded, opAppend), uint32(size)), uint16(len(publisher)))
	b.encoded = append(append(b.encoded, publisher...), items...)
}

// publishToStream refuses entries for a queue, and a plain publish to a stream.
func (m *Machine) publishToStream(command []byte) queue.Outcome {
	if m.stream == nil {
		return queue.Refused
	}
	if command[0] == opAppend {
		itemsAt := appendHeaderSize + int(le.Uint16(command[5:]))
		m.appendItems(string(command[appendHeaderSize:itemsAt]), command[itemsAt:])
		return queue.Stored
	}
	var meta queue.Meta
	if decodeMeta(command, &meta); meta.Once != (queue.Key{}) {
		if !m.repeats(meta.Once) {
			m.acceptOnce(meta.Once)
			m.appendItems("", command[payloadAt(command):])
		}
		return queue.Stored
	}
	if meta.Restored == nil {
		return queue.Refused
	}
	outcome, next := m.restoration.take(meta.Restored)
	if next {
		m.restoreSaved(command[payloadAt(command):])
	}
	return outcome
}

// appendItems passes over the ids that a named publisher has had stored before.
func (m *Machine) appendItems(name string, items stream.Items) {
	sequence := m.stream.sequences.get(name)
	for item, rest := items.Cut(); item.Entry != nil; item, rest = rest.Cut() {
		records := uint64(item.Entry.Records())
		if m.totals.published += records; sequence.Found && item.ID <= sequence.Value {
			m.totals.discarded[queue.Duplicate] += records
			continue
		}
		sequence = stream.Answer{Value: item.ID, Found: name != ""}
		m.addEntry(item)
	}
	if sequence.Found {
		m.stream.sequences.set(name, sequence.Value, maxPublishers)
	}
}

// addEntry gives a batch a chunk of its own, since some clients can read it in no other.
func (m *Machine) addEntry(item stream.Item) {
	l, c, batch := m.stream, &m.stream.open, item.Entry.IsBatch()
	if c.Entries > 0 && (batch || c.Entries == maxChunkEntries || l.openBytes()+len(item.Entry) > maxChunkBytes || !c.Filter.Has(item.Mark) && c.Filter.Crowded()) {
		l.seal()
	}
	if c.Entries == 0 {
		m.beginChunk(l.extent.Next(), m.clock.wall)
	}
	c.Filter.Add(item.Mark)
	if l.add(item.Entry, 1, item.Entry.Records()); batch {
		l.seal()
	}
}

// beginChunk keeps times from falling, so that they can be searched.
func (m *Machine) beginChunk(first uint64, time int64) {
	l, segment := m.stream, &m.stream.extent.Open
	time = max(time, segment.Written)
	if segment.Size > 0 && m.segmentEnds(time) {
		l.extent.Closed, *segment = append(l.extent.Closed, *segment), stream.Segment{}
	}
	if segment.Size == 0 {
		segment.First, segment.Began = first, time
	}
	if n := len(l.writes); n == 0 || l.writes[n-1].Segment != segment.First {
		l.writes, l.spare = append(l.writes, stream.Write{Segment: segment.First, Position: segment.Size, Chunks: l.spare}), nil
	}
	w := &l.writes[len(l.writes)-1]
	l.open, l.openAt = stream.Chunk{First: first, Time: time}, len(w.Chunks)
	w.Chunks = append(w.Chunks, make([]byte, stream.HeaderSize)...)
}

func (m *Machine) segmentEnds(now int64) bool {
	s, open := &m.settings, &m.stream.extent.Open
	reached := func(value uint64, retention queue.Limit) bool {
		return retention.Set && value >= retention.Value/segmentsPerRetention
	}
	switch size := uint64(open.Size); {
	case open.Size < m.stream.size/maxSegmentShare:
		return false
	case s.SegmentBytes.Set:
		return size >= s.SegmentBytes.Value
	default:
		return size >= defaultSegmentBytes || reached(size, s.MaxLengthBytes) || reached(uint64(now-open.Began), s.MaxAge)
	}
}

func (l *streamLog) openBytes() int { return len(l.writes[len(l.writes)-1].Chunks) - l.openAt }

func (l *streamLog) add(data []byte, entries uint16, records uint32) {
	w := &l.writes[len(l.writes)-1]
	w.Chunks = append(w.Chunks, data...)
	l.open.Entries, l.open.Records = l.open.Entries+entries, l.open.Records+records
}

// seal ends the open chunk, if there is one.
func (l *streamLog) seal() {
	c, segment := &l.open, &l.extent.Open
	if c.Entries == 0 {
		return
	}
	encoded := l.writes[len(l.writes)-1].Chunks[l.openAt:]
	c.Data = encoded[stream.HeaderSize:]
	c.PutHeader(encoded, segment.Size)
	segment.End, segment.Written, l.extent.LastChunk = c.End(), c.Time, c.First
	segment.Records, l.records = segment.Records+uint64(c.Records), l.records+uint64(c.Records)
	segment.Size, l.size = segment.Size+int64(len(encoded)), l.size+int64(len(encoded))
	*c = stream.Chunk{}
}

// retain drops the oldest segments that the settings no longer cover, and never the newest.
func (m *Machine) retain() {
	for l := m.stream; len(l.extent.Closed) > 0; l.extent.Closed = l.extent.Closed[1:] {
		oldest, reason := l.extent.Closed[0], queue.Overflowed
		if !exceeds(uint64(l.size), m.settings.MaxLengthBytes) {
			if reason = queue.Expired; m.retainedUntil() > m.clock.wall {
				return
			}
		}
		l.records, l.size = l.records-oldest.Records, l.size-oldest.Size
		m.totals.discarded[reason] += oldest.Records
	}
}

// retainedUntil is when the oldest segment expires, in Unix milliseconds.
func (m *Machine) retainedUntil() int64 {
	if m.stream == nil || len(m.stream.extent.Closed) == 0 || !m.settings.MaxAge.Set {
		return math.MaxInt64
	}
	return min(m.stream.extent.Closed[0].Written, horizon) + int64(min(m.settings.MaxAge.Value, horizon-1))
}

// restoreSaved keeps a chunk's offsets and time, unless the stream is past them. A stored offset is then lowered,
// so that its reader sees messages twice and misses none.
func (m *Machine) restoreSaved(payload []byte) {
	saved, ok := stream.DecodeSaved(payload)
	switch l, c, name := m.stream, &saved.Chunk, saved.Named.Name; {
	case !ok: // The sender has checked it.
	case saved.Question == stream.Sequence:
		l.sequences.set(name, max(saved.Named.Value, l.sequences.get(name).Value), maxPublishers)
	case saved.Question == stream.StoredOffset:
		if l.exact > 0 {
			l.offsets.set(name, max(min(saved.Named.Value, l.exact-1), l.offsets.get(name).Value), maxOffsets)
		}
	case c.First >= l.copied:
		if l.seal(); l.extent.Next() == l.exact && l.copied == l.exact {
			l.exact = c.End()
		}
		l.copied = c.End()
		m.beginChunk(max(c.First, l.extent.Next()), min(c.Time, m.clock.wall))
		l.open.Filter = c.Filter
		l.add(c.Data, c.Entries, c.Records)
		l.seal()
		m.totals.published += uint64(c.Records)
	}
}

// Extent returns the segments of a stream, as they are once all its writes are done.
func (m *Machine) Extent() *stream.Extent {
	if m.stream == nil {
		return new(stream.Extent)
	}
	return new(m.stream.extent) // Closed changes only beyond its ends.
}

// TakeWrites returns the chunks that a stream has made since the last call. A snapshot counts on them all.
func (m *Machine) TakeWrites() (writes []stream.Write) {
	if m.stream != nil {
		writes, m.stream.writes = m.stream.writes, nil
	}
	return writes
}

// Reuse takes back the buffer of a write that is done.
func (m *Machine) Reuse(w stream.Write) {
	if m.stream != nil && cap(w.Chunks) <= maxSpareBytes {
		m.stream.spare = w.Chunks[:0]
	}
}

func (l *streamLog) messages() uint64 {
	if l == nil {
		return 0
	}
	return l.records + uint64(l.open.Records)
}
