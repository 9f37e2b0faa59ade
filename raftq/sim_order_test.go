package raftq

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const simShareLimit = 3

// Here every queue is ordered and shared. One becomes so in the middle of the faults, with a backlog.
func TestSimulationOfKeysAndTenants(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds/4; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed, 3+int(seed%4/3), format.Highest, func(w *world) {
				busy, backlog, sleepy := w.declare("busy", 0, 1, 2), w.declare("backlog", 1, 2, 0), w.declare("sleepy", 2, 0, 1)
				w.order(busy)
				w.order(sleepy)
				publishing, stop := context.WithCancel(w.ctx)
				defer stop()
				w.keepPublishing(publishing, busy, 800*time.Millisecond)
				w.keepPublishing(publishing, backlog, 1500*time.Millisecond)
				w.keepPublishing(publishing, sleepy, 20*time.Second)
				w.keepConsuming(busy)
				w.keepConsuming(sleepy)

				w.overlapFaults()
				later := time.AfterFunc(w.upTo(time.Second), func() { w.order(backlog) })
				defer later.Stop()
				w.overlapFaults()
				time.Sleep(time.Second)
				w.awaitReplicated()
				w.keepConsuming(backlog)
				graveFaults[seed%uint64(len(graveFaults))](w, w.shuffled())
				w.overlapFaults()
				stop()
				w.checkEnd()
				w.checkShares(backlog)
			})
		})
	}
}

// checkShares is for an empty queue with consumers. It kills a node, and floods the queue.
func (w *world) checkShares(q ids.Queue) {
	const flood = 100
	p, s := w.processes()[0].publisher(q), w.servers[1+w.intN(len(w.servers)-1)]
	s.kill()
	w.await("the node's consumer to be gone", func() bool { return !p.process.host.isLive(s.id) })
	for i := range flood {
		p.publishKey(fmt.Sprint("x-", i), 8)
	}
	p.publishKey("y-", 8)
	delivered := func(tenant byte) int {
		return w.record.count(func(m *sentMessage) bool { return m.publisher == p && m.key[0] == tenant && m.delivered })
	}
	for deadline := time.Now().Add(simPatience); delivered('y') == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if delivered('y') == 0 || delivered('x') > flood/4 {
		w.t.Errorf("the second tenant has had %d messages, and the first %d", delivered('y'), delivered('x'))
	}
}

func (w *world) order(q ids.Queue) {
	name := w.catalog.QueueByID(q).Name
	w.commit(topology.PutPolicy{Policy: topology.Policy{
		VHost: "/", Name: name, Pattern: name, ApplyTo: "queues",
		Definition: amqp.Table{"order-by": "routing-key", "share-by": "header:tenant", "share-limit": simShareLimit},
	}})
	w.record.mu.Lock()
	defer w.record.mu.Unlock()
	w.record.ordered[q] = true
}

func (c *consumer) isOrdered() bool {
	c.record.mu.Lock()
	defer c.record.mu.Unlock()
	return c.record.ordered[c.queue]
}

// checkKey is called with the record's mutex held.
func (c *consumer) checkKey(number int) {
	r, t := c.record, c.record.w.t
	m, ofTenant := r.messages[number], 1
	for n, other := range r.messages {
		if n == number || other.queue != m.queue || other.excused || m.excused || other.key[0] != m.key[0] {
			continue
		}
		held := other.holder != nil && other.holder.alive()
		switch {
		case other.key != m.key:
		case held:
			t.Errorf("message %d came while a consumer had message %d, of the same key", number, n)
		case other.publisher == m.publisher && n < number && other.confirmed && !other.acked:
			t.Errorf("message %d came before message %d, of the same key, was acknowledged", number, n)
		case other.publisher == m.publisher && n > number && other.delivered:
			t.Errorf("message %d came after message %d, of the same key", number, n)
		}
		if held {
			ofTenant++
		}
	}
	if ofTenant > simShareLimit {
		t.Errorf("with message %d consumers have %d of one tenant", number, ofTenant)
	}
}
