package raftq

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// A backup reads a copy of a queue's state, while the queue goes on. The replica that gave the copy pins
// its bodies: its snapshots count them as live, so they stay on disk though clients consume them.

const (
	// pinTime is how long a pin outlasts its latest renewal, so that a backup which has died frees the disk.
	pinTime = time.Minute
	// captureWait is how long a replica may take to apply what the capture must include, before the next is asked.
	captureWait = 250 * time.Millisecond
	// maxRead bounds the messages of one read, however small they are.
	maxRead = 16 << 10
)

var errNotCaptured = errors.New("no replica has applied all that the queue has confirmed")

// capture implements queue.Capture.
type capture struct {
	host    *Host
	sender  sender.ID
	state   *machine.Machine
	term    uint64
	takenAt int64
	unpin   func()
}

// Capture returns the queue as of a moment after this call.
func (h *Host) Capture(ctx context.Context, id ids.Queue, as ids.Incarnation) (queue.Capture, error) {
	for pause := (backoff{}); ; {
		s, flushed := h.senders.pool.Sender(id, ids.Sender{Node: h.self, Incarnation: as}), make(chan error, 1)
		s.Flush(func(err error) { flushed <- err })
		select {
		case err := <-flushed:
			if err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if c := h.captureAfter(ctx, s.ID(), s.Sequence()); c != nil {
			return c, nil
		}
		if !pause.wait(ctx, nil) {
			return nil, errors.Join(errNotCaptured, ctx.Err())
		}
	}
}

// captureAfter asks for a state that includes one of the sender's batches, first where reading is cheapest.
func (h *Host) captureAfter(ctx context.Context, id sender.ID, sequence uint64) *capture {
	q := h.table.QueueByID(id.Queue)
	if q == nil || q.Epoch != id.Epoch {
		return nil
	}
	sources := slices.Clone(q.Replicas)
	if i := slices.IndexFunc(sources, func(r topology.Replica) bool { return r.Node == h.self }); i > 0 {
		sources[0], sources[i] = sources[i], sources[0]
	}
	for _, source := range sources {
		request := &queuepb.Capture{Pin: rand.Uint64(), Incarnation: uint64(id.Sender.Incarnation), Sequence: sequence}
		reply, blobs, err := h.peers.requestBulk(ctx, q.ID, source, &queuepb.Envelope{Body: &queuepb.Envelope_Capture{Capture: request}})
		if err != nil || len(blobs) != 1 {
			continue
		}
		c := &capture{host: h, sender: id, term: reply.Term, takenAt: h.dateOf(h.now()), unpin: func() {}}
		if reply.Ok {
			c.unpin = h.keepPinned(q.ID, source, request.Pin)
		}
		if c.state, err = machine.Restore(blobs[0]); err == nil {
			return c
		}
		c.Close()
	}
	return nil
}

// keepPinned renews a pin until it is told to release it.
func (h *Host) keepPinned(id ids.Queue, source topology.Replica, pin uint64) (release func()) {
	pinning, release := context.WithCancel(h.ctx)
	h.tasks.Go(func() {
		for held := true; held; {
			held = wake.Sleep(pinning, pinTime/4, nil)
			ctx, cancel := context.WithTimeout(h.ctx, pinTime/4)
			_, _, _ = h.peers.requestBulk(ctx, id, source, &queuepb.Envelope{Body: &queuepb.Envelope_Pin{Pin: &queuepb.Pin{Pin: pin, Keep: held}}})
			cancel() // Read finds out if the pin has lapsed.
		}
	})
	return release
}

func (c *capture) TakenAt() int64 { return c.takenAt }

func (c *capture) Close() { c.unpin() }

func (c *capture) Names(which stream.Question) []stream.Named { return c.state.Names(which) }

func (c *capture) Keys() []queue.Accepted {
	keys := c.state.Accepted()
	for i := range keys {
		keys[i].At = c.host.dateOf(keys[i].At)
	}
	return keys
}

func (c *capture) Read(ctx context.Context, visit func(queue.Saved, []byte) error) error {
	if c.state.Settings().Stream {
		return c.readStream(ctx, visit)
	}
	var portion []queue.Saved
	size := 0
	for saved := range c.state.Saved() {
		portion = append(portion, saved)
		if size += int(saved.Size); size >= portionBytes || len(portion) == maxRead {
			if err := c.read(ctx, portion, visit); err != nil {
				return err
			}
			portion, size = portion[:0], 0
		}
	}
	return c.read(ctx, portion, visit)
}

// readStream pins nothing: what retention drops meanwhile is left out.
func (c *capture) readStream(ctx context.Context, visit func(queue.Saved, []byte) error) (err error) {
	reader, end := c.host.ReadStream(c.sender.Queue, c.sender.Sender.Incarnation, stream.At(0)), c.state.Extent().Next()
	for saved := (stream.Saved{}); err == nil && saved.Chunk.End() < end; {
		if saved.Chunk, err = reader.Next(ctx, end); err == nil && saved.Chunk.First < end {
			err = visit(queue.Saved{Records: saved.Chunk.Records}, saved.Append(nil))
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, which := range [...]stream.Question{stream.Sequence, stream.StoredOffset} {
		for _, named := range c.state.Names(which) {
			if err := visit(queue.Saved{}, (&stream.Saved{Question: which, Named: named}).Append(nil)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *capture) read(ctx context.Context, portion []queue.Saved, visit func(queue.Saved, []byte) error) error {
	if len(portion) == 0 {
		return nil
	}
	deliveries := make([]queue.Delivery, len(portion))
	for i, saved := range portion {
		deliveries[i] = queue.Delivery{ID: saved.ID, Size: saved.Size, Term: c.term, Annotations: saved.Annotations}
	}
	payloads, err := c.host.senders.Peek(ctx, c.sender, deliveries)
	for i := 0; err == nil && i < len(portion); i++ {
		if payloads[i] == nil {
			return queue.ErrCaptureLost
		}
		saved := portion[i]
		saved.DueAt, saved.ExpiresAt = c.host.dateOf(saved.DueAt), c.host.dateOf(saved.ExpiresAt)
		err = visit(saved, payloads[i])
	}
	return err
}

// pin is the bodies that a replica keeps for one capture.
type pin struct {
	spans []wal.Span
	lapse *time.Timer
	// used means that a snapshot has kept them, so that it takes another to free them.
	used bool
}

// serveCapture is ok if there is anything to pin.
func (r *replica) serveCapture(ctx context.Context, from ids.Node, c *queuepb.Capture) (reply *queuepb.Reply, blobs [][]byte, err error) {
	if !r.progress.AwaitFor(ctx, captureWait, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.filled() || r.loadMachine() != nil {
			return false
		}
		if p, _ := r.machine.Progress(from); uint64(p.Sender.Incarnation) != c.Incarnation || p.Applied < c.Sequence {
			return false
		}
		spans := liveSpans(r.machine)
		reply, blobs = &queuepb.Reply{Ok: len(spans) > 0, Term: r.appliedTerm}, [][]byte{r.machine.Snapshot()}
		if r.pins == nil && reply.Ok {
			r.pins = map[uint64]*pin{}
		}
		if reply.Ok {
			r.pins[c.Pin] = &pin{spans: spans, lapse: time.AfterFunc(pinTime, func() { r.servePin(&queuepb.Pin{Pin: c.Pin}) })}
		}
		return true
	}) {
		return nil, nil, errBehind
	}
	return reply, blobs, nil
}

func (r *replica) servePin(request *queuepb.Pin) *queuepb.Reply {
	r.mu.Lock()
	p := r.pins[request.Pin]
	if p != nil && request.Keep {
		p.lapse.Reset(pinTime)
	} else if p != nil {
		p.lapse.Stop()
		delete(r.pins, request.Pin)
	}
	stale := p != nil && p.used && !request.Keep
	r.mu.Unlock()
	if stale && r.ctx.Err() == nil {
		r.host.Sender(r.id, r.host.cluster.Sender().Incarnation).Wake() // A queue takes a snapshot when it falls asleep.
	}
	return &queuepb.Reply{}
}

// withPinned adds the pinned spans to the live ones. The caller holds mu.
func (r *replica) withPinned(live []wal.Span) []wal.Span {
	if len(r.pins) == 0 {
		return live
	}
	for _, p := range r.pins {
		live, p.used = append(live, p.spans...), true
	}
	slices.SortFunc(live, func(a, b wal.Span) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Offset, b.Offset)) })
	merged := live[:1]
	for _, span := range live[1:] {
		if last := &merged[len(merged)-1]; last.Index == span.Index && span.Offset <= last.Offset+last.Length {
			last.Length = max(last.Length, span.Offset+span.Length-last.Offset)
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}
