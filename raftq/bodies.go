package raftq

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// appendWait is how long a delivery waits for its entry to reach the local log, before it asks a peer.
	appendWait = 50 * time.Millisecond
	// portionBytes is the size at which a read or a fetch of bodies is cut short.
	portionBytes = 4 << 20
)

var errBehind = errors.New("the replica's log has not reached those messages")

// holds reports whether the local log has the committed entry at an index, given a term whose leader
// knew it for committed. A log that ends in that term or later agrees with that leader's.
func (r *replica) holds(index, term uint64) bool {
	last, lastTerm := r.log().Last()
	snapshot, _, _ := r.log().SnapshotInfo()
	return r.filled() && (max(snapshot, r.applied.Load()) >= index || last >= index && lastTerm >= term)
}

// load implements queue.Sender's Load and, unless the messages are held, its Peek.
func (ss *senders) load(ctx context.Context, id sender.ID, deliveries []queue.Delivery, held bool) ([][]byte, error) {
	records := slices.Clip(deliveries)
	for _, d := range deliveries {
		if d.Annotations.Size > 0 {
			records = append(records, queue.Delivery{ID: d.Annotations.ID, Size: d.Annotations.Size, Term: d.Term})
		}
	}
	payloads, err := ss.loadRecords(ctx, id, records, held)
	if err != nil {
		return nil, err
	}
	for i, annotations := 0, payloads[len(deliveries):]; len(annotations) > 0; i++ {
		if deliveries[i].Annotations.Size > 0 {
			payloads[i], annotations = message.Annotated(payloads[i], annotations[0]), annotations[1:]
		}
	}
	return payloads[:len(deliveries)], nil
}

func (ss *senders) loadRecords(ctx context.Context, id sender.ID, deliveries []queue.Delivery, held bool) ([][]byte, error) {
	q := id.Queue
	if now := ss.table.QueueByID(q); now != nil && now.Epoch != id.Epoch {
		return nil, queue.ErrRestarted // The ids may name other messages by now.
	}
	spans := make([]wal.Span, len(deliveries))
	var index, term uint64
	for i, d := range deliveries {
		spans[i] = wal.Span{Index: d.ID.Index(), Offset: d.ID.Offset(), Length: d.Size}
		index, term = max(index, d.ID.Index()), max(term, d.Term)
	}
	r := ss.replicas.existing(q)
	local := r != nil && r.filled() && r.progress.AwaitFor(ctx, appendWait, func() bool { return r.holds(index, term) })
	var payloads [][]byte
	if local {
		payloads, _ = r.log().Read(spans) // What it cannot give is nil, and is fetched.
	} else {
		payloads = make([][]byte, len(spans))
	}
	var missing []int
	for i := range payloads {
		if payloads[i] = payloadOf(payloads[i]); payloads[i] == nil {
			missing = append(missing, i)
		}
	}
	for pause := (backoff{}); len(missing) > 0; {
		wanted := make([]wal.Span, len(missing))
		for i, at := range missing {
			wanted[i] = spans[at]
		}
		copies, heard := ss.peers.fetch(ctx, q, term, wanted)
		if err := ss.Ended(id); err != nil {
			return nil, err
		}
		if local && held {
			r.repair(wanted, copies)
		}
		for i, at := range missing {
			payloads[at] = payloadOf(copies[i])
		}
		missing = slices.DeleteFunc(missing, func(at int) bool { return payloads[at] != nil })
		if !held && len(heard) > 0 {
			return payloads, nil // Those still missing have left the queue.
		}
		if len(missing) == 0 || ss.allHeard(q, heard) {
			break
		}
		if !pause.wait(ctx, ss.changed.Next()) {
			return nil, ctx.Err()
		}
	}
	for _, at := range missing {
		ss.totals.bodiesLost.Add(1)
		ss.logger.Error("a message is lost: no good copy of it is left", ss.describe(q), "message_id", uint64(deliveries[at].ID), "bytes", deliveries[at].Size)
	}
	return payloads, nil
}

// payloadOf returns nil unless the bytes are one intact record.
func payloadOf(record []byte) []byte {
	if payload, rest, err := machine.OpenRecord(record); err == nil && len(rest) == 0 {
		return payload
	}
	return nil
}

// intact reports whether the bytes are a run of undamaged records.
func intact(run []byte) bool {
	for err := error(nil); err == nil; {
		if _, run, err = machine.OpenRecord(run); err == nil && len(run) == 0 {
			return true
		}
	}
	return false
}

func (e *env) allHeard(id ids.Queue, heard []topology.Replica) bool {
	q := e.table.QueueByID(id)
	return q != nil && !slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return !slices.Contains(heard, r) })
}

// fetch asks one replica after another until it has an intact copy of each span, and otherwise
// returns the last copy that it saw, or nil. It also returns those that gave a final answer.
func (p *peers) fetch(ctx context.Context, id ids.Queue, term uint64, spans []wal.Span, first ...topology.Replica) (copies [][]byte, heard []topology.Replica) {
	sources := first
	if q := p.table.QueueByID(id); q != nil {
		sources = slices.Concat(first, slices.DeleteFunc(slices.Clone(q.Replicas), func(r topology.Replica) bool { return slices.Contains(first, r) }))
	}
	copies = make([][]byte, len(spans))
	wanted := make([]int, len(spans))
	for i := range wanted {
		wanted[i] = i
	}
	for _, source := range sources {
		if len(wanted) == 0 {
			break
		}
		asked := make([]wal.Span, len(wanted))
		for i, at := range wanted {
			asked[i] = spans[at]
		}
		blobs, err := p.fetchFrom(ctx, id, source, &queuepb.Fetch{Term: term}, asked)
		if err != nil {
			continue
		}
		heard = append(heard, source)
		for i, at := range wanted {
			if len(blobs[i]) == int(spans[at].Length) {
				copies[at] = blobs[i]
			}
		}
		wanted = slices.DeleteFunc(wanted, func(at int) bool { return intact(copies[at]) })
	}
	return copies, heard
}

// fetchFrom returns one blob for each span, which is empty if the source lacks it.
func (p *peers) fetchFrom(ctx context.Context, id ids.Queue, source topology.Replica, request *queuepb.Fetch, spans []wal.Span) ([][]byte, error) {
	for _, span := range spans {
		request.Starts = append(request.Starts, uint64(queue.MessageAt(span.Index, span.Offset)))
		request.Lengths = append(request.Lengths, span.Length)
	}
	reply, blobs, err := p.requestBulk(ctx, id, source, &queuepb.Envelope{Body: &queuepb.Envelope_Fetch{Fetch: request}})
	if err == nil && (!reply.Ok || len(blobs) != len(spans)) {
		err = errBehind
	}
	return blobs, err
}

func (r *replica) serveFetch(f *queuepb.Fetch) (*queuepb.Reply, [][]byte, error) {
	spans := make([]wal.Span, min(len(f.Starts), len(f.Lengths)))
	var index uint64
	for i := range spans {
		start := queue.MessageID(f.Starts[i])
		spans[i] = wal.Span{Index: start.Index(), Offset: start.Offset(), Length: f.Lengths[i]}
		index = max(index, start.Index())
	}
	if !f.Stale && !r.holds(index, f.Term) {
		return &queuepb.Reply{}, nil, nil
	}
	blobs, err := r.log().Read(spans)
	if last, lastTerm := r.log().Last(); f.Stale && lastTerm < f.Term {
		snapshot, _, _ := r.log().SnapshotInfo()
		for i, span := range spans {
			if snapshot < span.Index && span.Index <= last {
				blobs[i] = nil // The entry may be of another history.
			}
		}
	}
	return &queuepb.Reply{Ok: true}, blobs, err
}

// keep stores the copies that there are, and says how many.
func (r *replica) keep(spans []wal.Span, copies [][]byte) (int, wal.Ticket, error) {
	var found []wal.Span
	var data [][]byte
	for i, body := range copies {
		if body != nil {
			found, data = append(found, spans[i]), append(data, body)
		}
	}
	ticket, err := r.log().PutSpans(found, data)
	return len(found), ticket, err
}

// repair replaces local bytes that are damaged with those copies that are intact, and says how many.
func (r *replica) repair(spans []wal.Span, copies [][]byte) int {
	good := make([][]byte, len(copies))
	for i, body := range copies {
		if intact(body) {
			good[i] = body
		}
	}
	n, ticket, err := r.keep(spans, good)
	if n > 0 && err == nil && r.host.log.Wait(ticket) == nil {
		r.host.totals.bodiesRepaired.Add(uint64(n))
		r.host.logger.Warn("repaired damaged messages from another replica", r.host.describe(r.id), "runs", n)
	}
	return n
}

// portions cuts spans into groups of about portionBytes.
func portions(spans []wal.Span) iter.Seq[[]wal.Span] {
	return func(yield func([]wal.Span) bool) {
		for len(spans) > 0 {
			n := 0
			for size := 0; n < len(spans) && size < portionBytes; n++ {
				size += int(spans[n].Length)
			}
			if !yield(spans[:n]) {
				return
			}
			spans = spans[n:]
		}
	}
}
