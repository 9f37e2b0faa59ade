package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/gossip"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// deaf drops every packet about the table.
type deaf struct{}

func (deaf) Receive([]byte)  {}
func (deaf) Summary() []byte { return nil }

// tap passes on the packets that its filter lets through.
type tap struct {
	gossip.Receiver
	filter func(*clusterpb.Packet) bool
}

func (t tap) Receive(data []byte) {
	if packet := new(clusterpb.Packet); proto.Unmarshal(data, packet) == nil && t.filter(packet) {
		t.Receiver.Receive(data)
	}
}

func bind(queue, key string) topology.Bind {
	return topology.Bind{Binding: topology.Binding{VHost: "/", Source: "amq.direct", Destination: queue, Key: key}}
}

func (n *node) routes(key string) bool {
	queues, _ := n.table.Route("/", &topology.Routable{Exchange: []byte("amq.direct"), Key: []byte(key)}, nil)
	return len(queues) > 0
}

func TestEveryLeaseHolderRoutesByAnAnsweredBind(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	nodes := []*node{a, b, c, joined(t, "fourth", b)}
	a.must(durable("q"))
	var binders sync.WaitGroup
	for _, binder := range nodes {
		binders.Go(func() {
			// All bind the same keys, so some find that their bind changes nothing.
			for round := range 250 {
				key := fmt.Sprint(round)
				if _, err := binder.try(bind("q", key)); err != nil {
					t.Error(err)
					return
				}
				for _, n := range nodes {
					if n.Leased() && !n.routes(key) {
						t.Errorf("%s has a lease and lacks binding %s, which %s has answered", n.name, key, binder.name)
					}
				}
			}
		})
	}
	binders.Wait()
	awaitSameTables(t, nodes...)
	equal(t, "voters known to the fourth node's catalog", len(nodes[3].seats()), 0)
}

func TestOneOfConflictingDeclarationsWins(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	types := []string{"direct", "fanout", "topic"}
	for round := range 30 {
		name := fmt.Sprint("x", round)
		var failures [3]error
		var declarers sync.WaitGroup
		for i, n := range []*node{a, b, c} {
			declarers.Go(func() {
				_, failures[i] = n.try(topology.DeclareExchange{Exchange: topology.Exchange{VHost: "/", Name: name, Type: types[i]}})
			})
		}
		declarers.Wait()
		awaitSameTables(t, a, b, c)
		for i, err := range failures {
			if won := a.table.Exchange("/", name).Type == types[i]; won && err != nil || !won && code(err) != errs.Invalid {
				t.Fatalf("%s as %s: won is %v, and the answer %v", name, types[i], won, err)
			}
		}
	}
}

func TestSubmitAppliesOnceAcrossTheLeadersDeath(t *testing.T) {
	t.Parallel()
	leader, b, c := trio(t)
	d := joined(t, "d", b)
	lives := senders(b, c, d)

	// While d hears nothing the leader cannot answer, so it dies between the commit and the answer.
	d.gossip.SetReceiver(deaf{})
	answered := make(chan topology.Result, 1)
	go func() {
		result, err := b.try(durable("q"))
		if err != nil {
			t.Error(err)
		}
		answered <- result
	}()
	eventually(t, "the declaration is committed", func() bool { return c.queue("q") != nil })
	id := c.queue("q").ID
	leader.kill()
	d.gossip.SetReceiver(d.feed)
	c.must(topology.DeleteQueue{ID: id})

	result := <-answered
	equal(t, "the first outcome", result.Changed && result.Queue == id, true)
	equal(t, "a queue that a repeat would declare again", b.queue("q"), nil)
	equal(t, "incarnations", senders(b, c, d), lives)
}

func TestSubmitWaitsForAMajority(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	b.kill(c)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := a.Submit(ctx, durable("q")); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Submit without a majority: %v", err)
	}
	equal(t, "the queue", a.queue("q"), nil)
	b.start()
	a.must(durable("q"))
}

func TestSubmitLeavesIncarnationsToTheCluster(t *testing.T) {
	t.Parallel()
	n := newNode(t, "alone").start()
	awaitLeases(t, n)
	for _, change := range []topology.Change{
		topology.BeginIncarnation{Node: n.id()}, topology.EndIncarnation{Sender: n.Sender()}, topology.ColdStart{},
	} {
		_, err := n.try(change)
		equal(t, fmt.Sprintf("%T", change), code(err), errs.NotAllowed)
	}
}

func TestNonVoterFetchesWhatItMissed(t *testing.T) {
	t.Parallel()
	a, _, _ := trio(t)
	d := joined(t, "d", a)
	var fetched atomic.Int32
	d.gossip.SetReceiver(tap{d.feed, func(packet *clusterpb.Packet) bool {
		if packet.Answers != 0 && len(packet.Changes) > 0 {
			fetched.Add(1)
		}
		return packet.Answers != 0 || packet.First%3 != 0
	}})
	for i := range 12 {
		a.must(durable(fmt.Sprint(i)))
		if d.Leased() {
			d.has(fmt.Sprint(i))
		}
	}
	awaitSameTables(t, a, d)
	equal(t, "gaps were fetched", fetched.Load() > 0, true)
}

func TestNonVoterGetsALargeTableInChunks(t *testing.T) {
	t.Parallel()
	a, b, c := trio(t)
	for i := range 50 { // 1.5 MB, in changes that fit no datagram
		declare := durable(fmt.Sprint(i))
		declare.Arguments = amqp.Table{"padding": strings.Repeat("x", 30_000)}
		b.must(declare)
	}
	d := joined(t, "d", c)
	d.has("0", "49")
	equal(t, "version of its own catalog", d.catalog.Table().Version(), 0)
	awaitSameTables(t, a, b, c, d)
}
