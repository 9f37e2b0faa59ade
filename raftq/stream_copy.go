package raftq

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/latch"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/segments"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

// streamCopy is a replica's files, if its queue is a stream.
//
// A publish is confirmed from the log, like any. Its chunk is then written here, and a snapshot lets the log
// forget the entry only once that is synced. After a crash the replica applies those entries again, which writes the same bytes.
type streamCopy struct {
	files *segments.Files
	// extent is what is committed and written, and so all that readers see. It is nil until the state is loaded.
	extent atomic.Pointer[stream.Extent]
	grown  wake.Signal
	// lags is set while the disk has no room for chunks, and while a leader's copy is being fetched.
	lags atomic.Bool

	snapshotting, trimming atomic.Bool
	trimmed                atomic.Uint64 // no file before this segment is left
	scrubbed               stream.Cursor // the scrub's own
	cleared                bool          // of an earlier epoch's files; changed in the lifecycle turn
	losses                 losses

	// writing keeps chunks in order. It is taken before the replica's mu.
	writing   latch.Latch
	unwritten []stream.Write
}

// maxUnwrittenBytes is what a stream applies beyond what a full disk has taken, so that it can still be deleted or shortened.
const maxUnwrittenBytes = 64 << 20

func (c *streamCopy) publish(extent *stream.Extent) {
	c.extent.Store(extent)
	c.grown.Fire()
}

// writeChunks writes what the machine has made. If the disk is full it keeps up to some bytes for later, and waits
// beyond that. look, unless nil, sees the replica at the moment that the files are to reach. It reports whether they do.
func (r *replica) writeChunks(ctx context.Context, keep int, look func()) bool {
	c := r.stream
	c.writing.Lock()
	defer c.writing.Unlock()
	r.mu.Lock()
	c.unwritten = append(c.unwritten, r.machine.TakeWrites()...)
	extent := r.machine.Extent()
	if look != nil {
		look()
	}
	r.mu.Unlock()

	for pause := (backoff{}); len(c.unwritten) > 0; {
		w := c.unwritten[0]
		var err error
		if w.Segment >= extent.First() {
			err = c.files.Write(w)
		}
		if err == nil {
			c.unwritten = slices.Delete(c.unwritten, 0, 1)
			r.read(func(m *machine.Machine) { m.Reuse(w) })
			continue
		}
		if !vfs.IsFull(err) {
			r.failedToWrite(err)
			return false
		}
		c.lags.Store(true)
		if r.trim(extent); bytesOf(c.unwritten) <= keep || !pause.wait(ctx, nil) {
			return false
		}
	}
	c.lags.Store(false)
	c.publish(extent)
	r.trim(extent)
	return true
}

func bytesOf(writes []stream.Write) (size int) {
	for _, w := range writes {
		size += len(w.Chunks)
	}
	return size
}

// trim removes what retention has dropped, in the background since a large file takes long. It does not wait
// for a snapshot: the drop is committed, so a replica that restarts from before it soon comes to it again.
func (r *replica) trim(extent *stream.Extent) {
	if c, first := r.stream, extent.First(); c.trimmed.Load() < first {
		r.host.tasks.GoOnce(&c.trimming, func() {
			c.trimmed.Store(first)
			if err := c.files.Trim(first); err != nil {
				r.failedToWrite(err)
			}
		})
	}
}

// failedToWrite stops the node, as a failure of the log does.
func (r *replica) failedToWrite(err error) {
	if r.halted.CompareAndSwap(nil, new(err.Error())) {
		r.cancel()
		r.host.fail(fmt.Errorf("writing a stream: %w", err))
	}
}

// syncChunks makes all that the stream has applied durable, and reports whether it could.
func (r *replica) syncChunks(ctx context.Context, keep int, look func()) bool {
	if r.halted.Load() != nil || !r.writeChunks(ctx, keep, look) {
		return false
	}
	if err := r.stream.files.Sync(); err != nil {
		r.failedToWrite(err)
	}
	return r.halted.Load() == nil // Another sync may have failed on what this one counts on.
}

// snapshotStream is snapshotKeeping for a stream, which goes on applying while its files are synced.
func (r *replica) snapshotStream(running context.Context, keepFrom uint64) {
	var s wal.Snapshot
	var meta *queuepb.SnapshotMeta
	if !r.syncChunks(running, maxUnwrittenBytes, func() {
		meta, r.unsnapshotted = r.metaOf(r.machine, r.configuration, r.configurationIndex), 0
		s = wal.Snapshot{Index: r.applied.Load(), Term: r.appliedTerm, Meta: marshal(meta), State: r.machine.Snapshot()}
	}) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if latest, _, _ := r.log().SnapshotInfo(); latest >= s.Index || r.snapshotHolds > 0 || running.Err() != nil {
		return
	}
	s.KeepFrom, r.snapshotBytes = r.trailing(s.Index, keepFrom), len(s.State)
	if _, err := r.log().SaveSnapshot(s); err == nil {
		r.meta.Store(meta)
		r.host.totals.snapshotsTaken.Add(1)
	}
}

// reviewStream does again what a full disk or a removal under way has put off.
func (r *replica) reviewStream(g *group) {
	if extent := r.stream.extent.Load(); extent != nil {
		r.trim(extent)
	}
	if g != nil && r.stream.lags.Load() {
		r.host.tasks.GoOnce(&r.stream.snapshotting, g.takeSnapshot)
	}
}

// shareCommit tells a stream's followers what is committed when no entry is under way that would, since their readers wait for it.
// The caller holds mu.
func (l *leader) shareCommit() {
	g := l.group
	if g.stream == nil || l.inFlight > 0 || l.ended || !l.reporter.established.Load() {
		return
	}
	applied := g.applied.Load()
	for follower, match := range l.matches {
		if match >= applied && l.shared[follower] < applied {
			l.shared[follower] = applied
			g.tellFollower(follower, &queuepb.Envelope{Body: &queuepb.Envelope_Append{Append: &queuepb.Append{
				Term: l.term, LeaderEpoch: uint64(g.epoch), PreviousIndex: applied, PreviousTerm: l.term, CommitIndex: applied,
			}}})
		}
	}
}
