package chaos

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

const (
	// settling lets the leaders spread again, so that each victim leads some queues.
	settling = 3 * time.Second
	// aftermath outlasts the victim's lease and incarnation, whose end could cause a second pause.
	aftermath = 4 * time.Second
)

func BenchmarkPauseOnKill(b *testing.B) {
	c := start(b, 3)
	measurePauses(b, c, (*testbed.Node).Kill, func(victim *testbed.Node) { must(b, victim.Start()) })
}

func BenchmarkPauseOnFreeze(b *testing.B) {
	measurePauses(b, start(b, 3), (*testbed.Node).Freeze, (*testbed.Node).Thaw)
}

func BenchmarkPauseOnCut(b *testing.B) {
	c, lab := startInLab(b)
	measurePauses(b, c, func(victim *testbed.Node) {
		i := victim.Index()
		must(b, lab.Drop(netlab.Between(100, i, (i+1)%3, (i+2)%3)...))
	}, func(*testbed.Node) { must(b, lab.Drop()) })
}

// measurePauses harms each node in turn. A round's pause is the longest wait for a confirm among
// publishers on both other nodes, to queues that all three lead.
func measurePauses(b *testing.B, c *cluster, harm, heal func(*testbed.Node)) {
	connect(b, c.Node(0)).declare(spread...)
	var pauses []time.Duration
	for b.Loop() {
		victim := c.Node(len(pauses) % 3)
		var stop atomic.Bool
		var publishers sync.WaitGroup
		longest := make(chan time.Duration, 2*len(spread))
		for _, node := range slices.Delete(c.Nodes(), victim.Index(), victim.Index()+1) {
			for _, queue := range spread {
				publisher := connect(b, node)
				publishers.Go(func() { longest <- publisher.longestWait(queue, &stop) })
			}
		}
		time.Sleep(settling)
		harm(victim)
		time.Sleep(aftermath)
		stop.Store(true)
		publishers.Wait()
		var pause time.Duration
		for len(longest) > 0 {
			pause = max(pause, <-longest)
		}
		pauses = append(pauses, pause)
		heal(victim)
		must(b, victim.AwaitReady())
		c.awaitReplicas()
	}
	b.Log(pauses)
	slices.Sort(pauses)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(pauses[len(pauses)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(slices.Max(pauses).Seconds()*1000, "worst-ms")
}

// longestWait publishes one message at a time until stop, and then closes the connection.
func (c *client) longestWait(queue string, stop *atomic.Bool) (longest time.Duration) {
	defer c.connection.Close()
	for ; !stop.Load(); time.Sleep(5 * time.Millisecond) {
		sent := time.Now()
		confirmation, err := c.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
		if err != nil || !confirmation.Wait() {
			c.t.Errorf("a publish to %s on a surviving node failed: %v", queue, err)
			break
		}
		longest = max(longest, time.Since(sent))
	}
	return longest
}

func BenchmarkPauseOnHungDisk(b *testing.B) {
	if err := faults.CanDelaySyncs(); err != nil {
		b.Skip(err)
	}
	var cure func()
	measurePauses(b, start(b, 3), func(victim *testbed.Node) {
		var err error
		cure, err = faults.DelaySyncs(victim, time.Hour)
		must(b, err)
	}, func(*testbed.Node) { cure() })
}
