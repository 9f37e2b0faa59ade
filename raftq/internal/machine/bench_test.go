package machine

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// feeder is one sender that puts each of its batches into an entry of its own, a millisecond apart.
type feeder struct {
	t     testing.TB
	m     *Machine
	batch Batch
	entry []byte
	wall  int64

	events []byte
	held   []queue.MessageID
}

var feederID = ids.Sender{Node: 1, Incarnation: 1}

func newFeeder(t testing.TB, settings queue.Settings) *feeder {
	f := &feeder{t: t, m: New(), wall: 1_800_000_000_000}
	mustApply(t, f.m, 1, AppendConfigure(AppendHeader(nil, Header{Format: format.Highest, Now: f.wall}), format.Highest, 1, settings))
	return f
}

// ackAll acknowledges the deliveries of the last entry, and returns their number.
func (f *feeder) ackAll() int {
	var event Event
	f.events, f.held = f.m.AppendEvents(f.events[:0], feederID.Node, 0), f.held[:0]
	for rest := f.events; len(rest) > 0; {
		if rest, _ = NextEvent(rest, &event); event.Kind == Delivered {
			f.held = append(f.held, event.Delivery.ID)
		}
	}
	f.batch.Settle(queue.Ack, f.held)
	return len(f.held)
}

func (f *feeder) commit() {
	progress, _ := f.m.Progress(feederID.Node)
	item := f.batch.Seal(BatchHeader{Sender: feederID, Sequence: progress.Applied + 1, EventsSeen: progress.LastEvent})
	f.wall++
	f.entry = append(AppendHeader(f.entry[:0], Header{Now: f.wall, Leader: feederID}), item...)
	mustApply(f.t, f.m, f.m.index+1, f.entry)
	f.batch.encoded = item[:batchHeaderSize] // Reused, so that the allocations counted are the machine's.
}

// fill publishes messages whose payloads are as long as their bodies.
func (f *feeder) fill(messages, perEntry int, meta func() queue.Meta) {
	body := make([]byte, 1024)
	for i := 1; i <= messages; i++ {
		next := meta()
		if f.batch.Publish(next, nil, body[:next.BodySize]); i%perEntry == 0 || i == messages {
			f.commit()
		}
	}
}

func alike() queue.Meta { return queue.Meta{BodySize: 16, Persistent: true} }

// BenchmarkPublishDeliverAck takes one message through encoding, Apply and its event.
func BenchmarkPublishDeliverAck(b *testing.B) {
	const perEntry = 256
	for _, shape := range []struct {
		name    string
		backlog int
	}{{"empty queue", 0}, {"behind a million", 1_000_000}} {
		b.Run(shape.name, func(b *testing.B) {
			f := newFeeder(b, queue.Settings{})
			f.fill(shape.backlog, perEntry, alike)
			f.batch.Consume(1, 1, queue.ConsumerOptions{Limit: perEntry})
			f.commit()
			body := make([]byte, alike().BodySize)
			b.ReportAllocs()
			b.ResetTimer()
			for done := 0; done < b.N; done += perEntry {
				f.ackAll()
				for range perEntry {
					f.batch.Publish(alike(), nil, body)
				}
				f.commit()
			}
			if c := f.m.Counts(); c.Acknowledged+perEntry < uint64(b.N) {
				b.Fatalf("only %d of %d messages were acknowledged", c.Acknowledged, b.N)
			}
		})
	}
}

// backlogShape is a way to fill a queue.
type backlogShape struct {
	name     string
	settings queue.Settings
	perEntry int
	meta     func() queue.Meta
}

func backlogShapes() []backlogShape {
	random := rand.New(rand.NewPCG(1, 0))
	return []backlogShape{
		{"alike", queue.Settings{}, 256, alike},
		{"one to an entry", queue.Settings{}, 1, alike},
		{"delayed at random", queue.Settings{}, 64, func() queue.Meta {
			return queue.Meta{BodySize: 16, Delay: 3_600_000 + random.Uint64N(3_600_000)}
		}},
		{"fallen due at random", queue.Settings{}, 256, func() queue.Meta {
			return queue.Meta{BodySize: 16, Delay: 1 + random.Uint64N(20)}
		}},
		{"mixed sizes, TTLs and priorities", queue.Settings{MaxPriority: 31}, 64, func() queue.Meta {
			return queue.Meta{
				BodySize: random.Uint32N(1024), TTL: queue.LimitOf(3_600_000 + random.Uint64N(3_600_000)),
				Priority: uint8(random.UintN(32)), HasPriority: true, Persistent: random.UintN(2) == 0,
			}
		}},
	}
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func (s backlogShape) bytesPerMessage(t testing.TB, messages int) float64 {
	before := heapInUse()
	f := newFeeder(t, s.settings)
	f.fill(messages, s.perEntry, s.meta)
	m := f.m
	*f = feeder{}
	used := heapInUse() - before
	runtime.KeepAlive(m)
	return used / float64(messages)
}

func TestAWaitingMessageTakesAtMost16Bytes(t *testing.T) {
	for _, shape := range backlogShapes() {
		if got := shape.bytesPerMessage(t, 200_000); got > 16 {
			t.Errorf("%s: %.1f bytes a message", shape.name, got)
		}
	}
}

func BenchmarkMemoryAtOneMillion(b *testing.B) {
	for _, shape := range backlogShapes() {
		b.Run(shape.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.ReportMetric(shape.bytesPerMessage(b, 1_000_000), "B/message")
			}
		})
	}
}

func BenchmarkTenMillion(b *testing.B) {
	const messages = 10_000_000
	f := newFeeder(b, queue.Settings{})
	f.fill(messages, 256, alike)
	snapshot := f.m.Snapshot()
	measure := func(name string, operation func(b *testing.B)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				operation(b)
			}
		})
	}
	measure("Snapshot", func(b *testing.B) { b.ReportMetric(float64(len(f.m.Snapshot()))/messages, "B/message") })
	measure("Restore", func(b *testing.B) {
		if _, err := Restore(snapshot); err != nil {
			b.Fatal(err)
		}
	})
	measure("Live", func(*testing.B) { liveRuns(f.m) })
	full := f.m.ready // A purge lets go of the backlog without changing it, so it can be put back.
	measure("Purge", func(b *testing.B) {
		purged := f.m.Counts().Discarded[queue.Purged]
		f.m.ready = full
		f.batch.Purge(1)
		if f.commit(); f.m.Counts().Discarded[queue.Purged] != purged+messages {
			b.Fatal("the purge missed messages")
		}
	})
}
