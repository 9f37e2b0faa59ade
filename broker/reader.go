package broker

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// reader is a subscription's place in a stream, under its mutex. The stream knows the subscription only
// as a consumer without room. Unless the front reads whole chunks, a goroutine turns them into deliveries.
type reader struct {
	*Reading
	pass   *Chunks // nil while it does not read
	passed uint64  // all before this offset is ready, or done with
	ready  []Delivery
	bytes  int // of those
	// changed fires when any of those has.
	changed wake.Signal
}

const (
	// readAheadBytes is how much may be ready before the next chunk waits.
	readAheadBytes = 64 << 10
	// deliveryOverhead is what a ready delivery counts for beyond its bytes.
	deliveryOverhead = 160
)

func (r *reader) stop() {
	if r.pass != nil {
		r.pass.Stop()
	}
	r.pass, r.ready, r.bytes = nil, nil, 0
	r.changed.Fire()
}

// offset is that of the next message for the client.
func (r *reader) offset() uint64 {
	if len(r.ready) > 0 {
		return r.ready[0].Offset
	}
	return r.passed
}

// beginReading follows a consume.
func (s *Subscription) beginReading(ctx context.Context) error {
	if s.reader == nil || s.reader.Whole {
		return nil
	}
	pass, err := s.Chunks(ctx, s.reader.From)
	if err == nil {
		s.conn.broker.tasks.Go(func() { s.unpack(pass) })
	}
	return err
}

// rewind reads again from a message that the client never saw.
func (s *Subscription) rewind(offset uint64) {
	pass := s.beginPass(stream.At(offset), stream.Forever)
	s.conn.broker.tasks.Go(func() { s.unpack(pass) })
}

func (s *Subscription) unpack(pass *Chunks) {
	r, name := s.reader, []byte(pass.queue.Name)
	for hasRoom := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return r.bytes < readAheadBytes
	}; r.changed.Await(pass.ctx, hasRoom); {
		chunk, err := pass.next()
		if err != nil {
			return
		}
		var found []Delivery
		size := 0
		chunk.Data = bytes.Clone(chunk.Data)
		for offset, record := range s.conn.broker.recordsOf(pass.queue, chunk, pass.from) {
			if m, sections := message.OpenRecord(record, name); r.wants(&sections) {
				if !s.options.AsStored {
					m = m.RecordAs091(offset)
				}
				found, size = append(found, Delivery{Message: m, Offset: offset, InStream: true}), size+m.Size()+deliveryOverhead
			}
		}
		s.mu.Lock()
		if r.pass == pass {
			r.ready, r.bytes, r.passed = append(r.ready, found...), r.bytes+size, max(r.passed, chunk.End())
			s.updateLimit()
		}
		s.mu.Unlock()
		r.changed.Fire()
	}
}

// recordsOf yields those of a chunk from an offset on. It passes over a batch that it cannot unpack.
func (b *Broker) recordsOf(q *topology.Queue, chunk stream.Chunk, from uint64) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		next := chunk.First
		for entry := range stream.Entries(chunk.Data) {
			offset, records := next, []byte(entry)
			if next += uint64(entry.Records()); entry.IsBatch() {
				var err error
				if records, err = entry.Unpack(); err != nil && b.warnings.Allow("unpack "+describe(q)) {
					b.config.Logger.Warn("a batch in a stream cannot be unpacked, so only clients of the stream protocol get it",
						"vhost", q.VHost, "queue", q.Name, "offset", offset, "reason", err)
				}
			}
			for record := range stream.Entries(records) {
				if offset++; offset > from && !yield(offset-1, record.Record()) {
					return
				}
			}
		}
	}
}

// wants cannot see the filter value that a client of the stream protocol gave, and so lets such a message pass.
func (r *Reading) wants(s *amqp10.Sections) bool {
	if len(r.Values) > 0 {
		value := s.Annotations.Get(message.FilterValue).Bytes()
		routed := !s.Annotations.Get(message.KeyAnnotation.Text()).IsNull()
		if value != nil && !slices.Contains(r.Values, string(value)) || value == nil && routed && !r.Unfiltered {
			return false
		}
	}
	return r.Match == nil || r.Match(s)
}

// deliverable is how many of the ready deliveries the client has room for.
func (s *Subscription) deliverable() int {
	f, n := &s.flow, s.flow.allows(len(s.reader.ready))
	if f.prefetch > 0 {
		n = min(n, f.prefetch-s.unacked.Len())
	}
	if f.limit.Set {
		n = min(n, int(f.limit.Value)-s.unacked.Len())
	}
	return max(n, 0)
}

// nextRecords is Next for a stream.
func (s *Subscription) nextRecords(into []Delivery, maxCount, maxBytes int) ([]Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enforceRights()
	r, now, n := s.reader, s.conn.broker.registry.time(), 0
	for most, size := min(maxCount, s.deliverable()), 0; n < most && size < maxBytes; n++ {
		d := r.ready[n]
		s.last++
		s.unacked.Add(uint64(s.last), unacked{queue.MessageID(d.Offset), now, s.deadline()})
		d.ID, size, r.bytes = s.last, size+d.Size(), r.bytes-d.Size()-deliveryOverhead
		into = append(into, d)
	}
	if n > 0 {
		clear(r.ready[:n])
		r.ready = r.ready[n:]
		s.flow.credit.Value -= min(s.flow.credit.Value, uint64(n))
		s.updateLimit()
		s.count(n, 0)
		r.changed.Fire()
	}
	return into, s.err
}

// flushReader waits until a delivery is ready, or the reader has passed all that the stream holds now.
func (s *Subscription) flushReader(flushed chan<- struct{}) {
	b, r := s.conn.broker, s.reader
	s.sender.Ask(stream.NextOffset, "", func(end stream.Answer, err error) {
		if err != nil || !b.tasks.Go(func() {
			r.changed.Await(b.ctx, func() bool {
				s.mu.Lock()
				defer s.mu.Unlock()
				return r.pass == nil || r.Whole || len(r.ready) > 0 || r.passed >= end.Value
			})
			flushed <- struct{}{}
		}) {
			flushed <- struct{}{}
		}
	})
}
