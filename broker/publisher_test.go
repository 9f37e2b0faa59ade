package broker_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

func TestEveryPublishHasOneOutcome(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.declare("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
		var wakes atomic.Int32
		p := f.Publisher(func() { wakes.Add(1) })
		for token, key := range []string{"q", "full", "nowhere", "nowhere"} {
			f.must(p.Send(to(key, key), broker.SendOptions{Token: uint64(10 - token), Mandatory: token == 3}))
		}
		if err := p.Send(&message.Message{Exchange: []byte("missing")}, broker.SendOptions{}); errs.KindOf(err) != errs.NotFound {
			t.Errorf("a publish to a missing exchange gave %v", err)
		}
		settleDown()
		got := p.Outcomes(nil)
		want := []broker.Outcome{
			{Token: 10, Result: queue.Stored}, {Token: 9, Result: queue.Refused}, {Token: 8, Result: queue.Unroutable},
			{Token: 7, Result: queue.Unroutable, Returned: &message.Message{Key: []byte("nowhere"), Body: []byte("nowhere")}},
		}
		if !reflect.DeepEqual(got, want) || wakes.Load() == 0 || len(p.Outcomes(nil)) > 0 {
			t.Errorf("after %d wakes the outcomes are %+v", wakes.Load(), got)
		}
	})
}

func TestNothingIsConfirmedBeforeItsSync(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("first")
		synced := make(chan struct{})
		f.node.Disk.BeforeSync(func() error { <-synced; return nil })
		p := f.another().Publisher(nil)
		f.must(p.Send(to("q", "m"), broker.SendOptions{}))
		settleDown()
		early := p.Outcomes(nil)
		close(synced)
		settleDown()
		if late := p.Outcomes(nil); len(early) != 0 || len(late) != 1 {
			t.Errorf("outcomes before the sync: %v; after it: %v", early, late)
		}
	})
}

func TestAlarmsAndLostLeasesBlockPublishers(t *testing.T) {
	for reason, block := range map[string]func(*fakenode.Node, bool){
		"low on memory": func(n *fakenode.Node, on bool) { n.Alarms.SetMemory(on) },
		"cut off from the majority of the cluster": func(n *fakenode.Node, on bool) { n.SetLeased(!on) },
	} {
		t.Run(reason, func(t *testing.T) {
			onCore(t, func(t *testing.T, f front) {
				var wakes atomic.Int32
				p := f.Publisher(func() { wakes.Add(1) })
				block(f.node, true)
				time.Sleep(2 * time.Second)
				if err := p.Send(to("q", "m"), broker.SendOptions{}); !errors.Is(err, broker.ErrBlocked) || f.conn.Blocked() != reason {
					t.Fatalf("a publish gave %v, and the reason is %q", err, f.conn.Blocked())
				}
				synctest.Wait()
				p.Ready()
				wakes.Store(0)
				block(f.node, false)
				if synctest.Wait(); wakes.Load() == 0 || f.conn.Blocked() != "" {
					t.Fatalf("after %d wakes the reason is %q", wakes.Load(), f.conn.Blocked())
				}
				f.must(p.Send(to("q", "m"), broker.SendOptions{}))
				f.expectReady(1)
			})
		})
	}
}

func TestOutcomesThatNobodyTakesBlockOnlyTheirConnection(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		p, sent := f.Publisher(nil), 0
		for ; p.Send(to("nowhere", strings.Repeat("x", 1<<20)), broker.SendOptions{Mandatory: true}) == nil; sent++ {
			if sent > 16 {
				t.Fatal("nothing bounds the returns that wait")
			}
		}
		f.another().fill("bystander")
		if len(p.Outcomes(nil)) != sent || !p.Ready() {
			t.Error("taking the outcomes made no room")
		}
	})
}

func TestCopiesOfALargeMessageWaitForRoom(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		const queues = 24
		for i := range queues {
			f.declare(fmt.Sprint(i), nil)
			f.must(f.conn.Bind(t.Context(), topology.Binding{Source: "amq.fanout", Destination: fmt.Sprint(i)}))
		}
		synced := make(chan struct{})
		f.node.Disk.BeforeSync(func() error { <-synced; return nil })
		p := f.Publisher(nil)
		f.must(p.Send(&message.Message{Exchange: []byte("amq.fanout"), Body: make([]byte, 1<<20)}, broker.SendOptions{}))
		settleDown()
		unsent, ready := p.Unsent(), p.Ready()
		close(synced)
		time.Sleep(time.Minute)
		if outcomes := p.Outcomes(nil); unsent != queues-16 || ready || len(outcomes) != 1 || outcomes[0].Result != queue.Stored {
			t.Errorf("%d copies waited, ready was %v, and the outcomes are %v", unsent, ready, outcomes)
		}
	})
}

func TestAPublishInDoubtEndsItsConnection(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		f.fill("first")
		synced := make(chan struct{})
		defer close(synced)
		f.node.Disk.BeforeSync(func() error { <-synced; return nil })
		time.AfterFunc(time.Second, func() { f.node.Resign(0) })
		if outcome, err := f.Publish(t.Context(), to("q", "m")); outcome != queue.Unknown || err != nil || !errors.Is(f.conn.Err(), broker.ErrIncarnationEnded) {
			t.Errorf("got %v, %v, and the connection has %v", outcome, err, f.conn.Err())
		}
	})
}

func TestWhatCouldNotBeDeliveredIsRefused(t *testing.T) {
	onCore(t, func(t *testing.T, f front) {
		for words, m := range map[string]*message.Message{
			"routing_key has 256 bytes":       to(strings.Repeat("k", 256), ""),
			"larger than configured max size": {Body: make([]byte, broker.DefaultMaxMessageSize+1)},
			"cannot decode":                   {Properties: []byte{0xff}},
		} {
			if _, err := f.Publish(t.Context(), m); err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v, want %q", err, words)
			}
		}
	})
}
