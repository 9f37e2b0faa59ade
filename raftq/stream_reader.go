package raftq

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
)

// streamReader implements stream.Reader. It reads this node's replica or, without a usable one, a peer's.
type streamReader struct {
	host   *Host
	id     sender.ID
	cursor stream.Cursor
	unread stream.Run
	buffer *[]byte // nil while it waits
	newest uint64
	asked  int // picks the peer, and moves on when that has nothing

	courtesy courtesy
	lastRead int // bytes
}

const (
	// readBytes is where a read ends, with the chunk that reaches it. A reader holds no more than one read.
	readBytes = 256 << 10
	// readWait is how long a reader waits at one replica, before it looks whether that is still the one to ask.
	readWait = 5 * time.Second
)

var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// ReadStream returns a reader, which holds nothing that must be closed.
func (h *Host) ReadStream(id ids.Queue, as ids.Incarnation, from stream.Start) stream.Reader {
	if from.Time != stream.At(0).Time {
		from.Time -= h.clock.Correction().Milliseconds()
	}
	return &streamReader{host: h, cursor: stream.Cursor{Start: from}, id: sender.ID{Queue: id, Sender: ids.Sender{Node: h.self, Incarnation: as}, Epoch: h.senders.Epoch(id)}}
}

func (s *streamReader) Next(ctx context.Context, until uint64) (c stream.Chunk, err error) {
	for pause := (backoff{}); len(s.unread) == 0; {
		if err := cmp.Or(ctx.Err(), s.host.senders.Ended(s.id)); err != nil {
			return c, err
		}
		switch err = s.read(ctx, until); {
		case errors.Is(err, io.EOF):
			return c, err
		case err != nil:
			pause.wait(ctx, s.host.changed.Next())
		}
	}
	c, s.unread = s.unread.Cut()
	c.Time = s.host.dateOf(c.Time)
	return c, nil
}

func (s *streamReader) Newest() uint64 { return s.newest }

func (s *streamReader) read(ctx context.Context, until uint64) (err error) {
	h := s.host
	q := h.table.QueueByID(s.id.Queue)
	if q == nil {
		return queue.ErrGone
	}
	s.release()
	s.courtesy.giveWay(ctx, s.lastRead, &h.commits)
	defer func() { s.lastRead = len(s.unread) }()
	if r := h.replicas.existing(q.ID); r.readable(s.id.Epoch, len(q.Replicas) == 1) {
		s.unread, err = r.readChunks(ctx, &s.cursor, until, s.take)
		s.newest = r.stream.extent.Load().LastChunk
		return err
	}
	var sources []topology.Replica
	for _, r := range q.Replicas {
		if h.reaches(r) {
			sources = append(sources, r)
		}
	}
	if len(sources) == 0 {
		return errNoReplica
	}
	reply, blobs, err := h.peers.requestBulk(ctx, q.ID, sources[s.asked%len(sources)], &queuepb.Envelope{Body: &queuepb.Envelope_ReadStream{
		ReadStream: &queuepb.ReadStream{QueueEpoch: uint64(s.id.Epoch), Cursor: encodeCursor(s.cursor), Until: until},
	}})
	if reply.GetOk() {
		return io.EOF
	}
	if err != nil || len(blobs) == 0 {
		s.asked++
		return err
	}
	cursor := decodeCursor(reply.Cursor)
	if len(stream.Check(blobs[0], cursor.Position-int64(len(blobs[0])))) != len(blobs[0]) {
		s.asked++
		return errGarbled
	}
	s.cursor, s.unread, s.newest = cursor, blobs[0], reply.LastIndex
	return nil
}

func (s *streamReader) take() *[]byte {
	if s.buffer == nil {
		s.buffer = readBuffers.Get().(*[]byte)
	}
	return s.buffer
}

func (s *streamReader) release() {
	if s.buffer != nil && cap(*s.buffer) <= 8*readBytes {
		readBuffers.Put(s.buffer)
	}
	s.buffer = nil
}

func encodeCursor(c stream.Cursor) *queuepb.Cursor {
	return &queuepb.Cursor{Offset: c.Offset, Time: c.Time, Segment: c.Segment, Position: c.Position}
}

func decodeCursor(c *queuepb.Cursor) stream.Cursor {
	return stream.Cursor{Start: stream.Start{Offset: c.GetOffset(), Time: c.GetTime()}, Segment: c.GetSegment(), Position: max(c.GetPosition(), 0)}
}

// readable reports whether the replica, which may be nil, has a copy of this epoch of a stream. One that lags counts only as a last resort.
func (r *replica) readable(epoch ids.Version, lastResort bool) bool {
	if r == nil || r.stream == nil || r.declared.Epoch != epoch || !r.filled() || r.ctx.Err() != nil || r.stream.lags.Load() && !lastResort {
		return false
	}
	if r.stream.extent.Load() != nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.loadMachine() == nil
}

// readChunks moves a cursor past the chunks that it returns. It returns none if none came within readWait.
func (r *replica) readChunks(ctx context.Context, cursor *stream.Cursor, until uint64, buffer func() *[]byte) (stream.Run, error) {
	var timeout <-chan time.Time
	for {
		grown, extent := r.stream.grown.Next(), r.stream.extent.Load()
		if segment, ok := extent.Find(cursor.Start); ok {
			if run, err := r.nextChunks(ctx, segment, cursor, buffer(), mending{}); len(run) > 0 || err != nil {
				return run, err
			}
			continue
		}
		if extent.Next() >= until {
			return nil, io.EOF
		}
		if timeout == nil {
			timeout = time.After(readWait)
		}
		select {
		case <-grown:
			continue
		case <-timeout:
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
		return nil, nil
	}
}

func (r *replica) serveRead(ctx context.Context, request *queuepb.ReadStream) (*queuepb.Reply, [][]byte, error) {
	if !r.readable(ids.Version(request.QueueEpoch), true) {
		return nil, nil, errUnfilled
	}
	cursor := decodeCursor(request.Cursor)
	run, err := r.readChunks(ctx, &cursor, request.Until, func() *[]byte { return new([]byte) })
	if errors.Is(err, io.EOF) {
		return &queuepb.Reply{Ok: true}, nil, nil
	}
	if len(run) == 0 {
		return &queuepb.Reply{}, nil, err
	}
	return &queuepb.Reply{Cursor: encodeCursor(cursor), LastIndex: r.stream.extent.Load().LastChunk}, [][]byte{run}, nil
}
