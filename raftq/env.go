package raftq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/segments"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
	"github.com/trefoil-mq/trefoil/routing"
)

// env is what all the parts of a host work with. Its methods only read the table, the mesh and the clock.
type env struct {
	self          ids.Node
	table         *routing.Table
	mesh          Mesh
	clock         Clock
	cluster       Cluster
	logger        *slog.Logger
	fail          func(error)
	log           *wal.Log
	streams       *segments.Store
	snapshotAfter int // bytes
	crowd         int
	deletions     atomic.Pointer[func(*topology.Queue, queue.Counts)]

	history runHistory
	work    workQueue
	totals  totals
	// stopping has a token for each group that is being put to sleep.
	stopping chan struct{}
	// commits counts the batches that are sent to queues and the entries that they store, for readers to give way to.
	commits atomic.Uint64
	// active is set once the node has a current table and knows which of its copies are intact.
	active atomic.Bool
	// leaving is set when the node is about to stop, and should lead nothing.
	leaving atomic.Bool
	// changed fires when the table, a peer's reachability or active has changed.
	changed wake.Signal

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  wake.Tasks
}

func (e *env) reaches(r topology.Replica) bool { return e.mesh.Reachable(r.Node) }

func (e *env) missesLiveMember() bool {
	return slices.ContainsFunc(e.table.Members(), func(m topology.Member) bool { return m.Live && !e.mesh.Reachable(m.ID) })
}

// submit makes a change that nobody waits for. A failed one is made again by a later review.
func (e *env) submit(ctx context.Context, change topology.Change) {
	if _, err := e.cluster.Submit(ctx, change); err != nil && ctx.Err() == nil {
		e.logger.Debug("a change to the table will be tried again", "change", fmt.Sprintf("%T", change), "error", err)
	}
}

// now is queue time, in Unix milliseconds.
func (e *env) now() int64 { return e.clock.Now().UnixMilli() }

// dateOf turns queue time into the date that people see. Zero, for none, stays.
func (e *env) dateOf(unixMs int64) int64 {
	if unixMs == 0 {
		return 0
	}
	return unixMs + e.clock.Correction().Milliseconds()
}

// describe names a queue for the log.
func (e *env) describe(id ids.Queue) slog.Attr {
	if q := e.table.QueueByID(id); q != nil {
		return slog.Group("", "vhost", q.VHost, "queue", q.Name)
	}
	return slog.Uint64("queue_id", uint64(id))
}

// anyNodes places a queue of which no node has anything. Rebalancing spreads such queues later.
func (e *env) anyNodes(size int) (nodes []ids.Node) {
	for _, m := range e.table.Members() {
		if m.Live && !m.Leaving && len(nodes) < size {
			nodes = append(nodes, m.ID)
		}
	}
	return nodes
}

func (e *env) isMember(node ids.Node) bool {
	_, ok := e.table.Member(node)
	return ok
}

func (e *env) isLive(node ids.Node) bool {
	member, _ := e.table.Member(node)
	return member.Live
}

// orphaned reports whether all of a queue's replicas were on nodes that have been removed.
func (e *env) orphaned(q *topology.Queue) bool {
	return !slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return e.isMember(r.Node) })
}

func (e *env) names(nodes []ids.Node) string {
	var names []string
	for _, node := range nodes {
		member, _ := e.table.Member(node)
		names = append(names, member.Name)
	}
	return strings.Join(names, " and ")
}

// placed returns the version since which the table has had a replica of the queue on this node. That of a relay only names its owner.
func (e *env) placed(q *topology.Queue) (epoch ids.Version, ok bool) {
	if q != nil && !q.Behaviour.Relay {
		if i := slices.IndexFunc(q.Replicas, func(r topology.Replica) bool { return r.Node == e.self }); i >= 0 {
			return q.Replicas[i].Epoch, true
		}
	}
	return 0, false
}

// shouldLead is false for a member that is under maintenance, on its way out, or on a sick disk.
func (e *env) shouldLead(node ids.Node) bool {
	member, ok := e.table.Member(node)
	return ok && !member.Draining && !member.Leaving && !e.mesh.Disk(node).Yields
}

// deleted reports whether the table has seen the queue come and go.
func (e *env) deleted(q ids.Queue) bool {
	return e.table.Version() >= ids.Version(q) && e.table.QueueByID(q) == nil
}
