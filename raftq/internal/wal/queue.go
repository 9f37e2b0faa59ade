package wal

import (
	"fmt"
	"slices"
)

// queue holds the records that have a position but are not durable yet. Log.mu guards it.
type queue struct {
	groups    []*flushGroup // oldest first; the flusher is at work on the first
	open      *flushGroup   // the last, while it still takes records
	unwritten int64         // bytes in groups
	promised  int64         // bytes of room that admitted writers are about to take
	head      *segment      // takes the next record, if that fits
	rows      int           // journal records in head
	end       position      // of the last record
	released  position      // once this is durable the compactor has work; 0 if it knows
	recycled  []queued      // an emptied list of records, for the next group
}

// flushGroup is what one write and one sync make durable. It lies within one segment.
type flushGroup struct {
	segment    *segment
	start, end position
	records    []queued
	done       chan struct{} // closed when it is durable, or never will be
}

type queued struct {
	record
	data []byte
}

// place gives a record its position, queues it and adds it to the writer's holds. It keeps data.
// The caller holds l.mu, has checked l.refusal and has set r.sum.
func (l *Log) place(r *record, data []byte, writer *holds) Ticket {
	q := &l.queue
	r.length = uint32(len(data))
	size := headerBytes + int64(len(data))
	offset := q.end.offset()
	if q.open == nil {
		offset = alignUp(offset) + headerBytes
	}
	if q.head == nil || alignUp(offset+size)+summaryBytes(q.rows+1) > q.head.size {
		offset = blockBytes + headerBytes
		l.startSegment(alignUp(offset+size) + summaryBytes(1))
	}
	r.at = positionOf(q.head.number, offset)
	if q.open == nil {
		q.open = &flushGroup{segment: q.head, start: r.at - headerBytes, records: q.recycled, done: make(chan struct{})}
		q.groups, q.recycled = append(q.groups, q.open), nil
		q.unwritten += headerBytes
		wake(l.work)
	}
	q.end = r.end()
	q.open.end = q.end
	q.open.records = append(q.open.records, queued{*r, data})
	q.unwritten += size
	if r.typ.journal() {
		q.rows++
	}
	if writer != nil {
		writer.extend(q.head, size, r.typ.journal())
	}
	if len(data) > 0 && r.typ != recordVote && r.typ != recordCheckpoint {
		l.cache.add(r.payload().at, data)
	}
	return Ticket(q.end)
}

// startSegment opens the next segment on paper. The flusher makes its file when it gets there.
func (l *Log) startSegment(atLeast int64) {
	q := &l.queue
	q.head = &segment{segmentInfo: segmentInfo{number: q.end.segment() + 1, size: max(l.opts.SegmentBytes, atLeast)}}
	q.open, q.rows = nil, 0
	l.segments[q.head.number] = q.head
}

// write places one record, unless the log refuses writes.
func (l *Log) write(r *record, data []byte, writer *holds) (Ticket, error) {
	if err := checkSize(data); err != nil {
		return 0, err
	}
	r.sum = checksum(data)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return 0, l.refusal
	}
	return l.place(r, data, writer), nil
}

func checkSize(data []byte) error {
	if len(data) > maxRecordBytes {
		return fmt.Errorf("a record of %d bytes exceeds the log's limit of %d", len(data), maxRecordBytes)
	}
	return nil
}

// take returns the oldest batch, closed to further records, or nil.
func (q *queue) take() *flushGroup {
	if len(q.groups) == 0 {
		return nil
	}
	b := q.groups[0]
	if b == q.open {
		q.open = nil
	}
	return b
}

// finish removes the oldest batch, which is durable.
func (q *queue) finish() {
	b := q.groups[0]
	q.groups = slices.Delete(q.groups, 0, 1)
	q.unwritten -= int64(b.end - b.start)
	clear(b.records)
	q.recycled = b.records[:0]
}

// doneOf returns the channel of the batch that reaches p, or nil.
func (q *queue) doneOf(p position) <-chan struct{} {
	for _, b := range q.groups {
		if b.end >= p {
			return b.done
		}
	}
	return nil
}

func (q *queue) abandon() {
	for _, b := range q.groups {
		close(b.done)
	}
	q.groups, q.open = nil, nil
}
