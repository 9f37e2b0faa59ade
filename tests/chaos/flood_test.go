package chaos

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// BenchmarkFalseFailovers counts the peerings and leases that healthy nodes give up while clients
// publish and consume through all three as fast as they can. A round is one second.
func BenchmarkFalseFailovers(b *testing.B) {
	c := start(b, 3)
	connect(b, c.Node(0)).declare(spread...)
	c.awaitReplicas()
	suspicions := func() (n int) {
		for _, node := range c.Nodes() {
			n += strings.Count(node.Log(), "peer is unreachable") + strings.Count(node.Log(), "has no lease")
		}
		return n
	}
	before := suspicions()

	var stop atomic.Bool
	var confirms atomic.Int64
	var publishers sync.WaitGroup
	for i, queue := range spread {
		deliveries, err := connect(b, c.Node((i+1)%3)).Consume(queue, "", true, false, false, false, nil)
		must(b, err)
		go func() {
			for range deliveries { // Reading them is the load.
			}
		}()
		publisher := connect(b, c.Node(i%3))
		publishers.Go(func() { publisher.flood(queue, &stop, &confirms) })
	}
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(confirms.Load())/b.Elapsed().Seconds(), "confirms/s")
	b.ReportMetric(float64(suspicions()-before), "false-failovers")
	stop.Store(true)
	publishers.Wait()
}

func (c *client) flood(queue string, stop *atomic.Bool, confirms *atomic.Int64) {
	message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, 1<<10)}
	window := make([]*amqp.DeferredConfirmation, 1000)
	for n := 0; !stop.Load(); n = (n + 1) % len(window) {
		var err error
		if oldest := window[n]; oldest != nil && oldest.Wait() {
			confirms.Add(1)
		}
		if window[n], err = c.PublishWithDeferredConfirm("", queue, false, false, message); err != nil {
			c.t.Errorf("a publish to %s failed: %v", queue, err)
			return
		}
	}
}
