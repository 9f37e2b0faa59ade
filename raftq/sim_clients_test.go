package raftq

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// record holds the clients to the promises, as things happen and at the end.
type record struct {
	w *world
	// mayInterrupt is set by a story that takes away a majority of some queue's copies.
	mayInterrupt atomic.Bool
	confirms     wake.Signal

	mu       sync.Mutex
	messages []*sentMessage // by number
	leaders  map[[2]uint64]ids.Node
	// ordered are the queues whose deliveries are held to their keys, and their tenants' limit.
	ordered map[ids.Queue]bool
}

type sentMessage struct {
	queue     ids.Queue
	publisher *publisher
	size      int
	key       string // its first letter is the tenant

	answered, confirmed bool
	// excused: a person has accepted a loss that it may be part of.
	excused   bool
	delivered bool
	gone      bool      // its acknowledgement is committed
	acked     bool      // its acknowledgement has been sent
	holder    *consumer // that has it, and has not settled it
}

func (r *record) open(w *world) {
	r.w, r.leaders, r.ordered = w, map[[2]uint64]ids.Node{}, map[ids.Queue]bool{}
}

// sent sees every envelope, and checks that no term has two leaders.
func (r *record) sent(from ids.Node, head []byte) {
	e := new(queuepb.Envelope)
	if proto.Unmarshal(head, e) != nil || e.GetAppend() == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	term := [2]uint64{e.Queue, e.GetAppend().Term}
	if other, ok := r.leaders[term]; ok && other != from {
		r.w.t.Errorf("nodes %d and %d both lead queue %d in term %d", other, from, term[0], term[1])
	}
	r.leaders[term] = from
}

func (r *record) count(wanted func(*sentMessage) bool) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.messages {
		if wanted(m) {
			n++
		}
	}
	return n
}

func (r *record) excuse(q ids.Queue) {
	r.count(func(m *sentMessage) bool {
		m.excused = m.excused || m.queue == q
		return false
	})
}

func bodyOf(number, size int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(number)), size/8)
}

func headOf(key string) []byte {
	var view message.View
	view.SetHeaders(amqp.Table{"tenant": key[:1]})
	m := message.Stored{Message: message.Message{Key: []byte(key)}}
	m.SetView(&view)
	return m.AppendHead(nil)
}

// publisher is one sender's stream of messages.
type publisher struct {
	record  *record
	process *process
	as      ids.Sender
	queue   ids.Queue
	own     queue.Sender
}

func (p *process) publisher(q ids.Queue) *publisher {
	as := p.Sender()
	return &publisher{record: &p.record, process: p, as: as, queue: q, own: p.host.Sender(q, as.Incarnation)}
}

func (p *publisher) publish(size int) {
	p.publishKey([]string{"x1", "x1", "x1", "x2", "x3", "x4", "y1", "z1"}[p.record.w.intN(8)], size)
}

func (p *publisher) publishKey(key string, size int) {
	r := p.record
	r.mu.Lock()
	number := len(r.messages)
	r.messages = append(r.messages, &sentMessage{queue: p.queue, publisher: p, size: size, key: key})
	r.mu.Unlock()
	p.own.Publish(queue.Meta{Persistent: true, BodySize: uint32(size)}, headOf(key), bodyOf(number, size), p, uint64(number))
}

func (p *publisher) alive() bool { return p.process.ctx.Err() == nil && p.process.Sender() == p.as }

func (p *publisher) Published(numbers []uint64, outcome queue.Outcome) {
	r := p.record
	if p.process.ctx.Err() != nil {
		return // No client hears a process that has ended.
	}
	if outcome != queue.Stored && p.alive() && (outcome != queue.Interrupted || !r.mayInterrupt.Load()) {
		r.w.t.Errorf("messages %d had outcome %d, though their node lives", numbers, outcome)
	}
	r.mu.Lock()
	for _, number := range numbers {
		m := r.messages[number]
		if m.answered {
			r.w.t.Errorf("message %d was answered twice", number)
		}
		m.answered, m.confirmed = true, outcome == queue.Stored
	}
	r.mu.Unlock()
	r.confirms.Fire()
}

// consumer takes one sender's deliveries.
type consumer struct {
	*publisher
	deliveries chan []queue.Delivery
	end        context.CancelFunc
	latest     map[*publisher]int // of the first deliveries
}

const simPrefetch = 8

func (c *consumer) Deliver(deliveries []queue.Delivery) { c.deliveries <- slices.Clone(deliveries) }

func (c *consumer) Activated(bool) {}

func (c *consumer) Cancelled(cause error) {
	if c.alive() && (!errors.Is(cause, queue.ErrInterrupted) || !c.record.mayInterrupt.Load()) {
		c.record.w.t.Errorf("a consumer on node %d was cancelled: %v", c.as.Node, cause)
	}
	c.end()
}

// consume returns when the sender or ctx ends.
func (p *process) consume(ctx context.Context, q ids.Queue) {
	c := &consumer{publisher: p.publisher(q), deliveries: make(chan []queue.Delivery, 2*simPrefetch), latest: map[*publisher]int{}}
	ctx, c.end = context.WithCancel(ctx)
	defer c.end()
	c.own.Consume(queue.ConsumerOptions{Limit: simPrefetch}, c, func(err error) {
		if err != nil {
			c.end()
		}
	})
	for {
		select {
		case deliveries := <-c.deliveries:
			if bodies, err := c.own.Load(ctx, deliveries); err == nil && c.alive() {
				c.handle(deliveries, bodies)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (c *consumer) handle(deliveries []queue.Delivery, bodies [][]byte) {
	r := c.record
	var acked []*sentMessage
	messages := make([]*sentMessage, len(deliveries))
	for i, d := range deliveries {
		var m message.Stored
		_ = m.Decode(bodies[i]) // A bad one has no body.
		messages[i] = c.check(d, m.Body)
	}
	if c.isOrdered() {
		time.Sleep(r.w.upTo(20 * time.Millisecond)) // Long enough for another consumer to get one of these keys.
	}
	for i, d := range deliveries {
		if m := messages[i]; m != nil && c.letGo(m, r.w.intN(10) > 0) {
			c.own.Settle(queue.Ack, []queue.MessageID{d.ID})
			acked = append(acked, m)
		} else {
			c.own.Settle(queue.Requeue, []queue.MessageID{d.ID})
		}
	}
	c.own.Flush(func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, m := range acked {
			m.gone = m.gone || err == nil && c.alive()
		}
	})
}

func (c *consumer) letGo(m *sentMessage, acked bool) bool {
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	if m.acked = m.acked || acked; m.holder == c {
		m.holder = nil
	}
	return acked
}

func (c *consumer) check(d queue.Delivery, body []byte) *sentMessage {
	r, t := c.record, c.record.w.t
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(body) < 8 || binary.BigEndian.Uint64(body) >= uint64(len(r.messages)) {
		t.Errorf("delivery %+v has the body %.20q", d, body)
		return nil
	}
	number := int(binary.BigEndian.Uint64(body))
	m := r.messages[number]
	switch last, seen := c.latest[m.publisher]; {
	case m.queue != c.queue || !bytes.Equal(body, bodyOf(number, m.size)):
		t.Errorf("message %d came with another body, or from another queue", number)
	case m.gone && !m.excused:
		t.Errorf("message %d came again after its acknowledgement", number)
	case m.delivered && !d.Redelivered:
		t.Errorf("message %d came again without the mark", number)
	case r.ordered[c.queue]:
		c.checkKey(number)
	case !d.Redelivered && seen && number < last:
		t.Errorf("message %d came after message %d", number, last)
	case !d.Redelivered:
		c.latest[m.publisher] = number
	}
	m.delivered, m.holder = true, c
	return m
}

// onEveryNode runs a client on each machine, again whenever it returns, until ctx ends.
func (w *world) onEveryNode(ctx context.Context, pause time.Duration, client func(context.Context, *process)) {
	for _, s := range w.servers {
		w.tasks.Go(func() {
			for sleep(ctx, w.upTo(pause)) {
				if p := s.running.Load(); p != nil && p.Leased() && p.Sender().Incarnation != 0 && p.table.Version() == w.catalog.Version() {
					life, cancel := context.WithCancel(ctx)
					stop := context.AfterFunc(p.ctx, cancel)
					client(life, p)
					stop()
					cancel()
				}
			}
		})
	}
}

// keepPublishing sends a few messages from every node, after each pause of up to this length.
func (w *world) keepPublishing(ctx context.Context, q ids.Queue, pause time.Duration) {
	var streams sync.Map // queue.Sender to *publisher
	w.onEveryNode(ctx, pause, func(_ context.Context, p *process) {
		fresh := p.publisher(q)
		stream, _ := streams.LoadOrStore(fresh.own, fresh)
		for range 1 + w.intN(4) {
			stream.(*publisher).publish(8 << w.intN(9))
		}
	})
}

func (w *world) keepConsuming(q ids.Queue) {
	w.onEveryNode(w.ctx, 500*time.Millisecond, func(ctx context.Context, p *process) { p.consume(ctx, q) })
}

// checkEnd is for a healed cluster whose publishers have stopped, and whose queues all have consumers.
func (w *world) checkEnd() {
	r := &w.record
	w.await("an answer to every publish", func() bool {
		return r.count(func(m *sentMessage) bool { return !m.answered && m.publisher.alive() }) == 0
	})
	w.awaitReplicated()
	w.await("the queues to be empty, and their replicas to agree", w.restsInAgreement)
	if lost := r.count(func(m *sentMessage) bool { return m.confirmed && !m.delivered && !m.excused }); lost > 0 {
		w.t.Errorf("%d confirmed messages were never delivered", lost)
	}
	if r.count(func(m *sentMessage) bool { return m.confirmed }) == 0 {
		w.t.Error("nothing was confirmed")
	}
}

// restsInAgreement waits for the groups to sleep, which brings every replica to the same entry.
func (w *world) restsInAgreement() bool {
	states := map[ids.Queue][]byte{}
	for _, p := range w.processes() {
		for _, report := range p.host.Reports() {
			r := p.host.replicas.existing(report.Queue)
			if r == nil || !report.Asleep || !report.Filled || report.Counts.Messages() > 0 && r.stream == nil {
				return false
			}
			r.mu.Lock()
			state := r.machine.Snapshot()
			r.mu.Unlock()
			if other, ok := states[r.id]; ok && !bytes.Equal(state, other) {
				return false
			}
			states[r.id] = state
		}
	}
	return true
}
