package fakenode

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
)

const (
	self ids.Node = 1
	name          = "node1"
)

// watchers are told of every change.
type watchers struct {
	mu  sync.Mutex
	all []func()
}

// Watch adds a watcher.
func (w *watchers) Watch(watcher func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, watcher)
}

func (w *watchers) tell() {
	w.mu.Lock()
	all := w.all
	w.mu.Unlock()
	for _, watcher := range all {
		watcher()
	}
}

// Catalog stands in for the cluster. It applies each change to the table at once.
type Catalog struct {
	watchers
	Table *routing.Table
	id    string

	applying    sync.Mutex
	incarnation atomic.Uint64
	unleased    atomic.Bool
	changed     wake.Signal
}

func newCatalog() *Catalog {
	c := &Catalog{Table: routing.NewTable(), id: rand.Text()}
	c.Watch(c.changed.Fire)
	c.Apply(topology.RaiseFormat{Level: format.Highest})
	c.Resign(0)
	return c
}

// Apply makes a change that must be valid, with or without a lease.
func (c *Catalog) Apply(change topology.Change) topology.Result {
	result, err := c.apply(change)
	if err != nil {
		panic(err)
	}
	return result
}

func (c *Catalog) apply(change topology.Change) (topology.Result, error) {
	c.applying.Lock()
	defer c.applying.Unlock()
	return c.Table.Apply(placed(change))
}

func placed(change topology.Change) topology.Change {
	switch c := change.(type) {
	case topology.Mandated:
		c.Change = placed(c.Change)
		return c
	case topology.DeclareQueue:
		c.Nodes = []ids.Node{self}
		return c
	}
	return change
}

// Submit waits for the lease, and applies the change.
func (c *Catalog) Submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	if err := c.AwaitLease(ctx); err != nil {
		return topology.Result{}, err
	}
	return c.apply(change)
}

// ID is the cluster's.
func (c *Catalog) ID() string { return c.id }

// Sender is the node's incarnation.
func (c *Catalog) Sender() ids.Sender {
	return ids.Sender{Node: self, Incarnation: ids.Incarnation(c.incarnation.Load())}
}

// Resign begins a new incarnation, as the cluster does with a node that it had given up.
func (c *Catalog) Resign(ids.Incarnation) {
	c.incarnation.Store(uint64(c.Apply(topology.BeginIncarnation{Node: self, Name: name}).Version))
	c.tell()
}

// SetLeased gives the node its lease, or takes it away.
func (c *Catalog) SetLeased(leased bool) {
	c.unleased.Store(!leased)
	c.tell()
}

// Leased says whether the node has its lease.
func (c *Catalog) Leased() bool { return !c.unleased.Load() }

// AwaitLease waits until it has.
func (c *Catalog) AwaitLease(ctx context.Context) error {
	if !c.changed.Await(ctx, c.Leased) {
		return ctx.Err()
	}
	return nil
}

// Status describes a cluster of one.
func (c *Catalog) Status() cluster.Status {
	member, _ := c.Table.Member(self)
	return cluster.Status{
		Cluster: c.id, Self: self, Leader: self, Leased: c.Leased(), Version: c.Table.Version(), Format: c.Table.Format(),
		Members: []cluster.MemberStatus{{Member: member, Voter: true, Reachable: true}},
	}
}

// Alarms stands in for the monitor of memory and disk.
type Alarms struct {
	watchers
	raised atomic.Bool
}

// SetMemory raises or clears the memory alarm.
func (a *Alarms) SetMemory(raised bool) {
	a.raised.Store(raised)
	a.tell()
}

// Reason is what blocked clients are told.
func (a *Alarms) Reason() string {
	if a.raised.Load() {
		return "low on memory"
	}
	return ""
}

// MemoryUsed is the memory that every node reports.
const MemoryUsed = 64 << 20

// Usage shows the alarm.
func (a *Alarms) Usage() alarm.Usage {
	return alarm.Usage{MemoryUsed: MemoryUsed, MemoryAlarm: a.raised.Load()}
}

// mesh has no peers, and answers only calls to the node itself.
type mesh struct{ responders *sync.Map }

func (mesh) Handle(peer.Topic, peer.Handler)              {}
func (mesh) Watch(func(ids.Node, bool))                   {}
func (mesh) Send(ids.Node, peer.Topic, peer.Message) bool { return false }
func (mesh) Backlog(ids.Node) uint64                      { return 0 }
func (mesh) Reachable(node ids.Node) bool                 { return node == self }
func (mesh) Peers() []ids.Node                            { return nil }
func (mesh) Disk(ids.Node) peer.Disk                      { return peer.Disk{} }

func (m mesh) Respond(topic peer.Topic, responder peer.Responder) {
	m.responders.Store(topic, responder)
}

func (m mesh) Call(ctx context.Context, to ids.Node, topic peer.Topic, request peer.Message) (peer.Message, error) {
	if responder, ok := m.responders.Load(topic); ok && to == self {
		return responder.(peer.Responder)(ctx, self, request)
	}
	return peer.Message{}, peer.ErrUnreachable
}

type clock struct{}

func (clock) Now() time.Time              { return time.Now() }
func (clock) Correction() time.Duration   { return 0 }
func (clock) Await(context.Context) error { return nil }
