package raftq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// Whoever reads a stream's files fetches from other replicas what is damaged or missing. So a reader, the scrub,
// the filling of a new replica and the rebuilding of a lost group are all one walk.

const (
	// scrubStreamBytes is how much of a stream one pass checks, so that a large one does not keep the scrub from the others.
	scrubStreamBytes = 256 << 20
	// fillSyncBytes is how much a replica that is being filled writes between syncs.
	fillSyncBytes = 64 << 20
)

var (
	errGarbled = errors.New("a peer sent chunks that are not intact")
	errUnheard = errors.New("a stream's chunk is damaged, and a replica that may have a good copy does not answer")
)

// mending says whom a walk asks. The zero value asks all replicas, and takes what it lacks for damage.
type mending struct {
	// leader, if set, is filling this replica, and has the last word.
	leader topology.Replica
	// stale takes what earlier replicas have left too.
	stale bool
}

// nextChunks reads once from a segment, and moves the cursor on. It returns no chunks if it only got closer to its start, or past a loss.
func (r *replica) nextChunks(ctx context.Context, segment stream.Segment, cursor *stream.Cursor, buffer *[]byte, how mending) (stream.Run, error) {
	files := r.stream.files
	if cursor.Segment != segment.First || cursor.Position == 0 || cursor.Position >= segment.Size {
		cursor.Segment, cursor.Position = segment.First, files.Seek(segment, cursor.Start)
	}
	run, err := files.Read(segment, cursor.Position, readBytes, *buffer)
	*buffer = run
	resume := cursor.Position + int64(len(run))
	if err == nil && len(run) == 0 {
		run, resume, err = r.mend(ctx, segment, cursor.Position, how)
	}
	if err != nil {
		return nil, err
	}
	wanted := run
	for rest := run; len(rest) > 0; {
		var c stream.Chunk
		if c, rest = rest.Cut(); cursor.Reached(c.End(), c.Time) {
			cursor.Start = stream.At(c.End())
		} else {
			wanted = rest
		}
	}
	if cursor.Position = resume; resume >= segment.Size {
		cursor.Start = stream.At(segment.End)
	}
	return wanted, nil
}

// mend returns another replica's chunks for a position at which this one has none, or none if they are lost
// or dropped, and the position after.
func (r *replica) mend(ctx context.Context, segment stream.Segment, position int64, how mending) (_ stream.Run, resume int64, _ error) {
	h, c, filling := r.host, r.stream, how.leader != topology.Replica{}
	q := h.table.QueueByID(r.id)
	if extent := c.extent.Load(); q == nil || extent != nil && segment.First < extent.First() {
		return nil, segment.Size, nil
	}
	sources := slices.DeleteFunc(slices.Clone(q.Replicas), func(p topology.Replica) bool { return p.Node == h.self || p == how.leader || !h.isMember(p.Node) })
	if filling {
		sources = slices.Insert(sources, 0, how.leader)
	}
	resume, unheard := segment.Size, false
	for _, source := range sources {
		reply, blobs, err := h.peers.requestBulk(ctx, r.id, source, &queuepb.Envelope{Body: &queuepb.Envelope_FetchChunks{FetchChunks: &queuepb.FetchChunks{
			QueueEpoch: uint64(r.declared.Epoch), Segment: segment.First, Position: position, Size: segment.Size, Stale: how.stale,
		}}})
		switch {
		case reply.GetGone():
			return nil, segment.Size, nil
		case err == nil && len(blobs) == 1 && len(stream.Check(blobs[0], position)) == len(blobs[0]) && len(blobs[0]) > 0:
			return blobs[0], position + int64(len(blobs[0])), r.keepChunks(stream.Write{Segment: segment.First, Position: position, Chunks: blobs[0]}, filling)
		case reply.GetOk() && reply.Cursor.GetPosition() > position:
			resume = min(resume, reply.Cursor.GetPosition())
		case source == how.leader:
			return nil, 0, errLeaderGone
		default:
			unheard = !filling
		}
	}
	if unheard {
		return nil, 0, errUnheard
	}
	resume = min(resume, c.files.Resume(segment, position))
	if !filling && c.losses.add(segment.First, position) {
		h.totals.bodiesLost.Add(1)
		h.logger.Error("messages of a stream are lost: no good copy of them is left, and readers pass over them", h.describe(r.id),
			"segment", segment.First, "position", position, "bytes", resume-position)
	}
	return nil, resume, nil
}

// keepChunks stores what a peer has given. A repair that finds no room is left to the next reader.
func (r *replica) keepChunks(w stream.Write, filling bool) error {
	err := r.stream.files.Write(w)
	if err == nil && !filling {
		err = r.stream.files.Sync()
		r.host.totals.bodiesRepaired.Add(1)
		r.host.logger.Warn("repaired damaged messages from another replica", r.host.describe(r.id), "segment", w.Segment, "position", w.Position)
	}
	if vfs.IsFull(err) && !filling {
		return nil
	}
	if err != nil && !vfs.IsFull(err) {
		r.failedToWrite(err)
	}
	return err
}

// serveChunks never asks another replica in turn.
func (r *replica) serveChunks(f *queuepb.FetchChunks) (*queuepb.Reply, [][]byte, error) {
	segment := stream.Segment{First: f.Segment, Size: f.Size}
	if r.stream == nil || f.Position < 0 || f.Position >= f.Size {
		return nil, nil, errUnknownRequest
	}
	if !f.Stale {
		if !r.readable(ids.Version(f.QueueEpoch), true) {
			return &queuepb.Reply{Ok: !r.filled(), Cursor: &queuepb.Cursor{Position: f.Size}}, nil, nil
		}
		extent := r.stream.extent.Load()
		if f.Segment < extent.First() {
			return &queuepb.Reply{Ok: true, Gone: true}, nil, nil
		}
		own, _ := extent.Find(stream.At(f.Segment))
		if own.First != f.Segment || own.Size <= f.Position {
			return &queuepb.Reply{}, nil, nil // It has yet to apply that.
		}
		segment.Size = min(own.Size, f.Size)
	}
	run, err := r.stream.files.Read(segment, f.Position, portionBytes, nil)
	if len(run) > 0 || err != nil {
		return &queuepb.Reply{Ok: true}, [][]byte{run}, err
	}
	if extent := r.stream.extent.Load(); extent != nil && f.Segment < extent.First() {
		return &queuepb.Reply{Ok: true, Gone: true}, nil, nil
	}
	return &queuepb.Reply{Ok: true, Cursor: &queuepb.Cursor{Position: r.stream.files.Resume(segment, f.Position)}}, nil, nil
}

// walk makes sure of the chunks from a cursor to the end of an extent, for as long as pace agrees.
func (r *replica) walk(ctx context.Context, extent *stream.Extent, cursor *stream.Cursor, how mending, pace func(bytes int) bool) error {
	var buffer []byte
	for ctx.Err() == nil {
		segment, ok := extent.Find(cursor.Start)
		if !ok {
			return nil
		}
		if run, err := r.nextChunks(ctx, segment, cursor, &buffer, how); err != nil || !pace(len(run)) {
			return err
		}
	}
	return ctx.Err()
}

// fill brings the files up to a state that is about to become the replica's. The caller has the lifecycle turn, and the group is stopped.
func (r *replica) fill(ctx context.Context, m *machine.Machine, how mending) error {
	c, extent, cursor := r.stream, m.Extent(), stream.Cursor{Start: stream.At(0)}
	if r.readable(r.declared.Epoch, true) {
		own := c.extent.Load().Open
		cursor = stream.Cursor{Start: stream.At(own.End), Segment: own.First, Position: own.Size}
	}
	c.lags.Store(true)
	defer c.lags.Store(false)
	err, unsynced := c.files.Trim(extent.First()), 0
	for _, w := range m.TakeWrites() {
		err = cmp.Or(err, r.keepChunks(w, true))
	}
	sync := func() bool {
		if failure := c.files.Sync(); failure != nil {
			r.failedToWrite(failure)
		}
		unsynced = 0
		return r.halted.Load() == nil
	}
	if err == nil {
		err = r.walk(ctx, extent, &cursor, how, func(bytes int) bool {
			unsynced += bytes
			return unsynced < fillSyncBytes || sync()
		})
	}
	if !sync() {
		return errNoReplica
	}
	return err
}

// clearStaleChunks removes files that may be of a history which the stream has given up. Within the
// first epoch there is only one, so what an earlier replica left spares this one the transfer.
func (r *replica) clearStaleChunks() error {
	if r.stream == nil || r.declared.Epoch == 0 || r.stream.cleared {
		return nil
	}
	err := r.stream.files.Clear()
	r.stream.cleared = err == nil
	return err
}

// scrubStream reports 1 if it has met damage that stays for now.
func (r *replica) scrubStream(pace func(bytes int) bool) int {
	snapshot, _, _ := r.log().SnapshotInfo()
	// Until a restarted replica has applied its log, it may look for segments that it has dropped.
	if last, _ := r.log().Last(); !r.readable(r.declared.Epoch, false) || last > snapshot && r.applied.Load() == snapshot {
		return 0
	}
	c, checked := r.stream, 0
	err := r.walk(r.ctx, c.extent.Load(), &c.scrubbed, mending{}, func(bytes int) bool {
		checked += bytes
		return pace(bytes) && checked < scrubStreamBytes
	})
	if checked < scrubStreamBytes {
		c.scrubbed = stream.Cursor{Start: stream.At(0)}
	}
	if errors.Is(err, errUnheard) {
		return 1
	}
	return 0
}

// losses remembers where chunks are lost, so that each is counted and logged once.
type losses struct {
	mu    sync.Mutex
	known map[stream.Cursor]struct{}
}

// maxLosses bounds them. Beyond it all are forgotten, and reported again.
const maxLosses = 4096

func (l *losses) add(segment uint64, position int64) (isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.known == nil || len(l.known) > maxLosses {
		l.known = map[stream.Cursor]struct{}{}
	}
	before := len(l.known)
	l.known[stream.Cursor{Segment: segment, Position: position}] = struct{}{}
	return len(l.known) > before
}
