package raftq

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

// simSilence is how long the ends of a peering take to notice that it carries nothing.
const simSilence = 750 * time.Millisecond

// endpoint is a process's end of the mesh. Like the real one, a peering keeps order until it goes down,
// and whatever is on its way then is lost.
type endpoint struct {
	handler   peer.Handler
	responder peer.Responder
	onPeer    func(ids.Node, bool)
	wires     sync.Map // ids.Node to *wire
}

// wire is one direction of a peering.
type wire struct {
	ctx      context.Context // ends with the peering
	from, to *process
	longest  time.Duration // delay
	queued   chan delayed
	broken   func()
}

type delayed struct {
	peer.Message
	due time.Time
}

// cut drops what one node sends to others, until heal is called. Node 0 is the catalog.
func (w *world) cut(from ids.Node, to ...ids.Node) (heal func()) {
	change := func(step int) {
		w.mu.Lock()
		for _, node := range to {
			w.cuts[[2]ids.Node{from, node}] += step
		}
		w.mu.Unlock()
		w.changed.Fire()
	}
	w.note("node %d is cut from %d", from, to)
	change(+1)
	return func() {
		w.note("node %d reaches %d again", from, to)
		change(-1)
	}
}

func (w *world) isolate(s *server) (heal func()) {
	others := []ids.Node{0}
	for _, other := range w.servers {
		others = append(others, other.id)
	}
	return w.cut(s.id, others...)
}

func (w *world) isCut(from, to ids.Node) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cuts[[2]ids.Node{from, to}] > 0
}

// keepConnected makes one peering after another between two machines.
func (w *world) keepConnected(a, b *server) {
	open := func() bool { return !w.isCut(a.id, b.id) && !w.isCut(b.id, a.id) }
	for w.changed.Await(w.ctx, func() bool { return a.running.Load() != nil && b.running.Load() != nil && open() }) {
		sleep(w.ctx, w.upTo(100*time.Millisecond))
		if p, q := a.running.Load(), b.running.Load(); p != nil && q != nil && open() {
			w.runLink(p, q, open)
		}
	}
}

func (w *world) runLink(p, q *process, open func() bool) {
	ctx, down := context.WithCancel(w.ctx)
	defer down()
	failed, fail := context.WithCancel(ctx)
	defer fail()
	longest := []time.Duration{time.Millisecond, 3 * time.Millisecond, 20 * time.Millisecond, 120 * time.Millisecond}[w.intN(13)/4]
	wires := []*wire{{from: p, to: q}, {from: q, to: p}}
	var carriers sync.WaitGroup
	for _, wire := range wires {
		wire.ctx, wire.longest, wire.queued, wire.broken = ctx, longest, make(chan delayed, 1024), fail
		wire.from.wires.Store(wire.to.id, wire)
	}
	for _, wire := range wires {
		wire.from.onPeer(wire.to.id, true)
	}
	for _, wire := range wires {
		carriers.Go(wire.carry)
	}
	w.changed.Await(failed, func() bool { return p.ctx.Err() != nil || q.ctx.Err() != nil || !open() })
	sleep(ctx, w.upTo(simSilence))
	down()
	carriers.Wait()
	for _, wire := range wires {
		wire.from.wires.Delete(wire.to.id)
		wire.from.onPeer(wire.to.id, false)
		sleep(w.ctx, w.upTo(20*time.Millisecond))
	}
}

// passes reports whether something sent earlier arrives now.
func (c *wire) passes() bool {
	if c.ctx.Err() != nil || c.to.ctx.Err() != nil || c.to.isCut(c.from.id, c.to.id) {
		c.broken()
		return false
	}
	return true
}

func (c *wire) carry() {
	for {
		select {
		case m := <-c.queued:
			if !sleep(c.ctx, time.Until(m.due)) || !c.passes() {
				return
			}
			c.to.handler(c.from.id, m.Message)
		case <-c.ctx.Done():
			return
		}
	}
}

func (p *process) wireTo(node ids.Node) *wire {
	if c, ok := p.wires.Load(node); ok {
		return c.(*wire)
	}
	return nil
}

func (p *process) Handle(_ peer.Topic, handler peer.Handler)      { p.handler = handler }
func (p *process) Respond(_ peer.Topic, responder peer.Responder) { p.responder = responder }
func (p *process) Watch(watcher func(ids.Node, bool))             { p.onPeer = watcher }
func (p *process) Reachable(node ids.Node) bool                   { return node == p.id || p.wireTo(node) != nil }
func (p *process) Disk(ids.Node) peer.Disk                        { return peer.Disk{} }

func (p *process) Peers() (nodes []ids.Node) {
	for node := range p.wires.Range {
		nodes = append(nodes, node.(ids.Node))
	}
	slices.Sort(nodes)
	return nodes
}

func (p *process) Send(to ids.Node, _ peer.Topic, message peer.Message) bool {
	c := p.wireTo(to)
	if c == nil || p.ctx.Err() != nil {
		return false
	}
	p.record.sent(p.id, message.Head)
	select {
	case c.queued <- delayed{copyOf(message), time.Now().Add(p.upTo(c.longest))}:
	default:
		c.broken()
	}
	return true
}

func (p *process) Call(ctx context.Context, to ids.Node, _ peer.Topic, request peer.Message) (peer.Message, error) {
	if to == p.id {
		return p.responder(ctx, p.id, request)
	}
	c := p.wireTo(to)
	if c == nil {
		return peer.Message{}, peer.ErrUnreachable
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	var answer peer.Message
	var err error
	answered := make(chan struct{})
	p.tasks.Go(func() {
		if sleep(ctx, p.upTo(c.longest)) && p.ctx.Err() == nil && c.passes() {
			answer, err = c.to.responder(ctx, p.id, copyOf(request))
			if c.to.ctx.Err() == nil && sleep(ctx, p.upTo(c.longest)) && !p.isCut(to, p.id) {
				close(answered)
			}
		}
	})
	select {
	case <-answered:
		return copyOf(answer), err
	case <-ctx.Done():
		return peer.Message{}, peer.ErrUnreachable
	}
}

func copyOf(m peer.Message) peer.Message {
	copied := peer.Message{Head: bytes.Clone(m.Head)}
	for _, blob := range m.Blobs {
		copied.Blobs = append(copied.Blobs, bytes.Clone(blob))
	}
	return copied
}
