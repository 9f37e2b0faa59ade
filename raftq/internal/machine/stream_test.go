package machine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// streamRun applies batches of one sender to a stream.
type streamRun struct {
	*Machine
	t        *testing.T
	sequence uint64
}

func (r *streamRun) entry(now int64, fill func(*Batch)) []byte {
	b := Batch{Format: format.Highest}
	fill(&b)
	r.sequence++
	entry := AppendHeader(nil, Header{Format: format.Highest, Now: now})
	entry = AppendConfigure(entry, format.Highest, 1, queue.Settings{Stream: true, MaxAge: queue.LimitOf(500), MaxLengthBytes: queue.LimitOf(8 << 20)})
	entry = append(entry, b.Seal(BatchHeader{Sender: ids.Sender{Node: 1, Incarnation: 1}, Sequence: r.sequence})...)
	if err := r.Apply(r.sequence, entry); err != nil {
		r.t.Fatal(err)
	}
	return entry
}

func TestAStreamWritesTheSameChunksWithAndWithoutSnapshots(t *testing.T) {
	for seed := range uint64(20) {
		random, r, other := rand.New(rand.NewPCG(seed, 0)), streamRun{Machine: New(), t: t}, New()
		var want [][]byte
		highest, next := map[string]uint64{}, uint64(0)
		for step := range int64(100) {
			entry := r.entry(step*10, func(b *Batch) {
				for range random.IntN(4) {
					name, items := []string{"", "p", "q"}[random.IntN(3)], stream.Items{}
					for range random.IntN(1 << random.IntN(8)) {
						id, body := uint64(random.Int64N(20*step+1)), bytes.Repeat([]byte{byte(len(want))}, random.IntN(2<<random.IntN(16)))
						items = items.AppendRecord(id, stream.MarkOf(body), nil, body)
						if last, known := highest[name]; name == "" || !known || id > last {
							want, highest[name] = append(want, body), id
						}
					}
					b.Append(name, items)
					consumer := queue.ConsumerID(random.IntN(5))
					b.StoreOffset(stream.Named{Name: fmt.Sprint(consumer), Value: next})
					b.Consume(1, consumer, queue.ConsumerOptions{})
					b.Join(consumer, name+"g", uint32(step))
					b.SetLimit(queue.ConsumerID(random.IntN(5)), 0)
					b.Cancel(1, queue.ConsumerID(random.IntN(9)))
				}
			})
			other, _ = Restore(other.Snapshot())
			writes := r.TakeWrites()
			if other == nil || other.Apply(r.sequence, entry) != nil || !bytes.Equal(other.Snapshot(), r.Snapshot()) || !reflect.DeepEqual(other.TakeWrites(), writes) {
				t.Fatalf("seed %d: the replicas differ at step %d", seed, step)
			}
			for _, w := range writes {
				for c := range stream.Check(w.Chunks, w.Position).Chunks() {
					for e := range stream.Entries(c.Data) {
						if next++; !bytes.Equal(e.Record(), want[next-1]) || !c.Filter.Has(stream.MarkOf(e.Record())) || c.End() < next || len(c.Data) > maxChunkBytes {
							t.Fatalf("seed %d: offset %d is wrong", seed, next-1)
						}
					}
				}
			}
		}
		c := r.Counts()
		if dropped := c.Discarded[queue.Expired] + c.Discarded[queue.Overflowed]; next != uint64(len(want)) || c.Ready+dropped != next || c.FirstOffset != dropped || dropped == 0 {
			t.Errorf("seed %d: %d of %d were written, with the counts %+v", seed, next, len(want), c)
		}
	}
}

func TestARestoredOffsetNeverPassesAMessage(t *testing.T) {
	for name, c := range map[string]struct {
		ownAfter int // so many chunks
		want     []stream.Named
	}{"none of its own": {9, []stream.Named{{Name: "app", Value: 11}}}, "one between": {1, []stream.Named{{Name: "app", Value: 10}}}, "one before": {0, nil}} {
		r := streamRun{Machine: New(), t: t}
		r.entry(0, func(b *Batch) {
			b.Restore(1, queue.RestoreStep{Source: 1, Claim: true})
			chunk := func(first uint64) stream.Saved {
				return stream.Saved{Chunk: stream.Chunk{First: first, Data: []byte{0, 0, 0, 0}}}
			}
			for i, saved := range []stream.Saved{chunk(10), chunk(11), chunk(11), {Question: stream.StoredOffset, Named: stream.Named{Name: "app", Value: 11}}} {
				if i == c.ownAfter {
					b.Append("", stream.Items{}.AppendRecord(0, stream.Mark{}, nil, nil))
				}
				b.Publish(queue.Meta{Restored: &queue.Restored{Source: 1, Position: uint64(i)}}, nil, saved.Append(nil))
			}
		})
		if got, kept := r.Names(stream.StoredOffset), r.Counts().Ready; !slices.Equal(got, c.want) || kept != uint64(3-c.ownAfter/9) {
			t.Errorf("%s: got %v and %d messages", name, got, kept)
		}
	}
}

func TestAStreamForgetsTheNameThatWasUnchangedForLongest(t *testing.T) {
	var n names
	for _, name := range []string{"a", "b", "a", "c"} {
		n.set(name, 1, 2)
	}
	if n.get("b").Found || !n.get("a").Found || !n.get("c").Found {
		t.Errorf("it knows %v", n.all())
	}
}
