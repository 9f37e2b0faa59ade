package raftq

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

// Here two streams go through the faults beside a queue: one keeps everything, the other only a few segments.
func TestSimulationOfStreams(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds/8; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed, 3+int(seed%4/3), format.Highest, func(w *world) {
				busy := w.declare("busy", 0, 1, 2)
				all, recent := w.declareStream("all", nil, 1, 2, 0), w.declareStream("recent", amqp.Table{"x-max-length-bytes": 40 << 10}, 2, 0, 1)
				publishing, stop := context.WithCancel(w.ctx)
				defer stop()
				w.keepPublishing(publishing, busy, 2*time.Second)
				w.keepConsuming(busy)
				for _, s := range []*simStream{all, recent} {
					w.onEveryNode(publishing, time.Second, func(_ context.Context, p *process) { s.append(p, 1+w.intN(4)) })
					w.onEveryNode(publishing, 3*time.Second, s.readForAWhile)
				}
				w.overlapFaults()
				w.overlapFaults()
				w.awaitReplicated()
				graveFaults[seed%uint64(len(graveFaults))](w, w.shuffled())
				w.overlapFaults()
				stop()
				w.checkEnd()
				all.checkEnd()
				recent.checkEnd()
			})
		})
	}
}

// simStream holds a stream's readers to its promises.
type simStream struct {
	*world
	id ids.Queue

	mu sync.Mutex
	// seen is the message at each offset, for each number of losses that a person has accepted.
	seen map[[2]uint64]int
}

func (w *world) declareStream(name string, arguments amqp.Table, on ...int) *simStream {
	change := topology.DeclareQueue{VHost: "/", Name: name, Durable: true, Arguments: amqp.Table{"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 12 << 10}}
	for key, value := range arguments {
		change.Arguments[key] = value
	}
	for _, i := range on {
		change.Nodes = append(change.Nodes, w.servers[i].id)
	}
	return &simStream{world: w, id: w.commit(change).Queue, seen: map[[2]uint64]int{}}
}

// append sends each message twice, under a name that the stream deduplicates by.
func (s *simStream) append(p *process, count int) {
	to, r := p.publisher(s.id), &s.record
	for range count {
		size := 8 << s.intN(9)
		r.mu.Lock()
		number := len(r.messages)
		r.messages = append(r.messages, &sentMessage{queue: s.id, publisher: to, size: size, delivered: true})
		items := stream.Items{}.AppendRecord(uint64(number), stream.Mark{}, nil, bodyOf(number, size))
		to.own.Append(fmt.Sprint(to.as), items, to, uint64(number))
		to.own.Append(fmt.Sprint(to.as), items, nil, 0)
		r.mu.Unlock()
	}
}

func (s *simStream) readForAWhile(ctx context.Context, p *process) {
	ctx, cancel := context.WithTimeout(ctx, s.upTo(10*time.Second))
	defer cancel()
	s.read(ctx, p, uint64(s.intN(100)), stream.Forever)
}

// read returns the numbers of the messages that it met, and whether it came to the end.
func (s *simStream) read(ctx context.Context, p *process, from, until uint64) (numbers []int, ended bool) {
	q := p.table.QueueByID(s.id)
	reader, next := p.host.ReadStream(s.id, p.Sender().Incarnation, stream.At(from)), from
	if p.table.QueueByID(s.id).Epoch != q.Epoch {
		return nil, false
	}
	for {
		c, err := reader.Next(ctx, until)
		if err != nil || p.ctx.Err() != nil {
			return numbers, errors.Is(err, io.EOF)
		}
		if c.End() <= next || len(numbers) > 0 && c.First < next || c.First > next && !q.Behaviour.Settings.MaxLengthBytes.Set {
			s.t.Errorf("node %d read offsets %d to %d where %d was due", p.id, c.First, c.End(), next)
		}
		next = c.First
		for e := range stream.Entries(c.Data) {
			numbers = append(numbers, s.saw([2]uint64{uint64(len(q.Losses)), next}, e.Record()))
			next++
		}
	}
}

func (s *simStream) saw(at [2]uint64, body []byte) int {
	number := int(binary.BigEndian.Uint64(body))
	s.mu.Lock()
	defer s.mu.Unlock()
	if other, ok := s.seen[at]; ok && other != number || !bytes.Equal(body, bodyOf(number, len(body))) {
		s.t.Errorf("offset %d of stream %d has been message %d and message %d", at[1], s.id, other, number)
	}
	s.seen[at] = number
	return number
}

// checkEnd is for a cluster at rest. What any reader saw must still be there, so it was committed.
func (s *simStream) checkEnd() {
	q := s.catalog.QueueByID(s.id)
	report, _ := s.servers[q.Replicas[0].Node-1].ready().host.Report(s.id)
	var kept []int
	for i, p := range s.processes() {
		numbers, ended := s.read(s.ctx, p, 0, report.Counts.NextOffset)
		if !ended || len(numbers) != int(report.Counts.Ready) || i > 0 && !slices.Equal(numbers, kept) {
			s.t.Errorf("node %d reads %d of %d messages, or other ones than its peers", p.id, len(numbers), report.Counts.Ready)
		}
		kept = numbers
		if files, _ := p.disk.List("streams"); holdsCopy(q, p.id) && len(s.filesAmong(files)) != int(report.Counts.Segments) {
			s.t.Errorf("node %d has the files %q for %d segments", p.id, s.filesAmong(files), report.Counts.Segments)
		}
	}
	for at := range s.seen {
		if at[0] == uint64(len(q.Losses)) && at[1] >= report.Counts.NextOffset {
			s.t.Errorf("offset %d was read, and the stream ends at %d", at[1], report.Counts.NextOffset)
		}
	}
	slices.Sort(kept)
	missing, number := 0, -1
	s.record.count(func(m *sentMessage) bool {
		number++
		if _, found := slices.BinarySearch(kept, number); m.queue == s.id && m.confirmed && !m.excused && !found {
			missing++
		}
		return false
	})
	if dropped := int(report.Counts.Discarded[queue.Overflowed]); missing > dropped || len(slices.Compact(kept)) != int(report.Counts.Ready) {
		s.t.Errorf("%d confirmed messages are missing, of which retention explains %d, or one is there twice", missing, dropped)
	}
}

func (s *simStream) filesAmong(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.HasPrefix(name, fmt.Sprintf("%016x-", uint64(s.id))) || !strings.HasSuffix(name, ".chunks")
	})
}

// filled has a stream of some segments on the first three nodes, at rest.
func filled(t *testing.T, nodes int, tell func(s *simStream, messages uint64)) {
	t.Parallel()
	simulate(t, 1, nodes, format.Highest, func(w *world) {
		const messages = 100
		s := w.declareStream("s", nil, 0, 1, 2)
		for range messages {
			s.append(w.servers[0].ready(), 1)
			time.Sleep(50 * time.Millisecond)
		}
		w.await("the stream to sleep", w.restsInAgreement)
		tell(s, messages)
	})
}

// spoil damages a node's copy of one of the segments.
func (s *simStream) spoil(node, segment int, at int64) {
	disk := s.servers[node].disk
	names, _ := disk.List("streams")
	file, err := disk.Open("streams/"+s.filesAmong(names)[segment], vfs.Existing)
	if err == nil {
		_, err = file.WriteAt([]byte("spoiled"), at)
	}
	s.expect(err == nil, "the disk failed")
}

func (s *simStream) totals(node int) queue.Totals {
	return s.servers[node].running.Load().host.Totals()
}

func TestAReaderRepairsAStreamFromAPeer(t *testing.T) {
	filled(t, 4, func(s *simStream, _ uint64) {
		for node := range 3 {
			s.spoil(node, node, 5) // A header.
			s.spoil(node, 3, int64(1000+4000*node))
		}
		s.checkEnd()
		s.expect(s.totals(0).BodiesRepaired > 0 && s.totals(0).BodiesLost == 0, "nothing was repaired, or something was lost")
	})
}

func TestTheScrubRestoresAMissingSegment(t *testing.T) {
	filled(t, 3, func(s *simStream, messages uint64) {
		names, _ := s.servers[1].disk.List("streams")
		s.expect(s.servers[1].disk.Remove("streams/"+s.filesAmong(names)[1]) == nil, "the disk failed")
		s.await("a repair", func() bool { return s.totals(1).BodiesRepaired > 0 })
		s.servers[0].kill()
		s.servers[2].kill()
		numbers, _ := s.read(s.ctx, s.servers[1].running.Load(), 0, messages)
		s.expect(len(numbers) == int(messages), "the repaired copy is not whole")
	})
}

func TestAChunkThatIsLostEverywhereIsPassedOverAndCounted(t *testing.T) {
	filled(t, 3, func(s *simStream, messages uint64) {
		for node := range 3 {
			s.spoil(node, 1, 5)
		}
		s.servers[2].kill()
		p := s.servers[0].ready()
		count := func(patience time.Duration) (records uint64) {
			ctx, cancel := context.WithTimeout(s.ctx, patience)
			defer cancel()
			reader := p.host.ReadStream(s.id, p.Sender().Incarnation, stream.At(0))
			for c, err := reader.Next(ctx, messages); err == nil; c, err = reader.Next(ctx, messages) {
				records += uint64(c.Records)
			}
			return records
		}
		s.expect(count(10*time.Second) < messages/2 && s.totals(0).BodiesLost == 0, "a reader did not wait for the replica that might have a good copy")
		s.servers[2].start()
		for range 2 { // The second reader must not count the loss again.
			s.expect(count(simPatience) == messages-1, "more than the damaged chunk is missing")
		}
		s.expect(s.totals(0).BodiesLost == 1, "the loss was not counted once")
	})
}

func TestAReaderOnAFollowerSeesALoneMessageAtOnce(t *testing.T) {
	filled(t, 4, func(s *simStream, messages uint64) {
		for i, p := range s.processes() {
			s.append(s.servers[0].ready(), 1)
			ctx, cancel := context.WithTimeout(s.ctx, time.Second)
			numbers, _ := s.read(ctx, p, messages+uint64(i), messages+uint64(i)+1)
			cancel()
			s.expect(len(numbers) == 1, fmt.Sprint("node ", p.id, " did not read it within a second"))
		}
	})
}

func TestADeletedStreamLeavesNoFiles(t *testing.T) {
	filled(t, 3, func(s *simStream, _ uint64) {
		s.servers[2].kill()
		s.commit(topology.DeleteQueue{ID: s.id})
		s.servers[2].start()
		s.await("the files to go", func() bool {
			return !slices.ContainsFunc(s.servers, func(node *server) bool {
				names, _ := node.disk.List("streams")
				return len(names) > 0
			})
		})
	})
}
