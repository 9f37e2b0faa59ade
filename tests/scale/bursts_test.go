package scale

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// The benchmarks of this file fail when a burst of load misses its bound.

// BenchmarkBurstOfWakes has one client publish to every sleeping queue without waiting.
func BenchmarkBurstOfWakes(b *testing.B) {
	atSizes(b, func(r rig, queues int) {
		const bound = 15 * time.Second
		r.inParallel(queues, func(c *client, i int) { c.declare(queueName(i)) })
		time.Sleep(settleTime)
		c := r.confirming(0)
		defer r.standBy()()

		ctx, cancel := context.WithTimeout(r.Context(), 4*bound)
		defer cancel()
		began, confirms := time.Now(), make([]*amqp.DeferredConfirmation, queues)
		for i := range confirms {
			confirms[i] = get(c.PublishWithDeferredConfirm("", queueName(i), false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
		}
		r.expectAcks(ctx, confirms)
		r.reportAtMost(time.Since(began), bound, "confirmed")
		time.Sleep(settleTime) // They all fall asleep at once, too.
	}, 10_000)
}

// BenchmarkBurstOfCancels drops a connection that consumes every sleeping queue.
func BenchmarkBurstOfCancels(b *testing.B) {
	atSizes(b, func(r rig, queues int) {
		r.inParallel(queues, func(c *client, i int) { c.declare(queueName(i)) })
		consumer := r.connect(0)
		inParts(queues, 16, func(first, step int) {
			ch := get(consumer.connection.Channel())
			for i := first; i < queues; i += step {
				get(ch.Consume(queueName(i), "", false, false, false, false, nil))
			}
		})
		time.Sleep(settleTime)
		r.awaitQueues(queues, queues)
		defer r.standBy()()

		began := time.Now()
		must(consumer.socket.Close())
		r.awaitQueues(queues+len(r.Nodes()), 0)
		r.reportMillis(time.Since(began), "cancelled")
		time.Sleep(settleTime)
	}, 10_000)
}

// BenchmarkBurstOfReconnects drops clients of one node that each consume an exclusive queue. They
// all come back at once, and declare new ones.
func BenchmarkBurstOfReconnects(b *testing.B) {
	atSizes(b, func(r rig, count int) {
		clients := make([]*client, count)
		arrive := func(i int) {
			c := r.connect(0)
			q := get(c.QueueDeclare("", false, true, true, false, nil))
			must(c.QueueBind(q.Name, q.Name, "amq.direct", false, nil))
			get(c.Consume(q.Name, "", true, false, false, false, nil))
			clients[i] = c
		}
		inParts(count, 48, func(first, step int) {
			for i := first; i < count; i += step {
				arrive(i)
			}
		})
		time.Sleep(settleTime)
		defer r.standBy()()

		began := time.Now()
		for _, c := range clients {
			must(c.socket.Close())
		}
		inParts(count, count, func(i, _ int) { arrive(i) })
		r.reportMillis(time.Since(began), "reconnected")
		r.awaitQueues(count+len(r.Nodes()), count)
		r.reportMillis(time.Since(began), "removed")
	}, 3000)
}

// BenchmarkBurstOfLargeMessages has clients of one node publish two messages of 16 MiB each at once,
// to three queues.
func BenchmarkBurstOfLargeMessages(b *testing.B) {
	atSizes(b, func(r rig, publishers int) {
		const each, queues, boundMiB = 2, 3, 600
		clients := make([]*client, publishers)
		for i := range clients {
			clients[i] = r.confirming(0)
			clients[i].declare(queueName(i % queues))
		}
		defer r.standBy()()

		ctx, cancel := context.WithTimeout(r.Context(), 3*time.Minute)
		defer cancel()
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: make([]byte, 16*mib)}
		began, confirms := time.Now(), make([]*amqp.DeferredConfirmation, publishers*each)
		inParts(publishers, publishers, func(i, _ int) {
			for j := range each {
				confirms[i*each+j] = get(clients[i].PublishWithDeferredConfirm("", queueName(i%queues), false, false, message))
			}
		})
		r.expectAcks(ctx, confirms)
		r.reportMillis(time.Since(began), "confirmed")
		peak := slices.Max(r.each(peakResidentBytes)) / mib
		if r.ReportMetric(peak, "peak-MiB"); peak >= boundMiB {
			r.Errorf("a node took %.0f MiB, and the bound is %d", peak, boundMiB)
		}
	}, 50)
}

// inParts runs so many goroutines, which share the numbers below count by counting from first in steps.
func inParts(count, parts int, do func(first, step int)) {
	var running sync.WaitGroup
	for first := range min(parts, count) {
		running.Go(func() { do(first, parts) })
	}
	running.Wait()
}

func (r rig) expectAcks(ctx context.Context, confirms []*amqp.DeferredConfirmation) {
	acked := 0
	for _, confirm := range confirms {
		if _, _ = confirm.WaitContext(ctx); confirm.Acked() {
			acked++
		}
	}
	if acked < len(confirms) {
		r.Fatalf("%d of %d publishes were confirmed", acked, len(confirms))
	}
}

// awaitQueues waits until the cluster has so many queues, with so many consumers in all.
func (r rig) awaitQueues(queues, consumers int) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Second) {
		var listed []struct{ Consumers int }
		must(json.Unmarshal(fetch(r.Node(1), testbed.HTTP, "/api/queues?columns=consumers"), &listed))
		consuming := 0
		for _, q := range listed {
			consuming += q.Consumers
		}
		if len(listed) == queues && consuming == consumers {
			return
		}
		if time.Now().After(deadline) {
			r.Fatalf("there are %d queues with %d consumers, want %d with %d", len(listed), consuming, queues, consumers)
		}
	}
}

func (r rig) reportAtMost(d, bound time.Duration, name string) {
	if r.reportMillis(d, name); d > bound {
		r.Errorf("%s: %v, and the bound is %v", name, d, bound)
	}
}

// standBy has a client of each node publish to a queue of its own. Its result fails the benchmark if
// one waited over a second or was closed, or if a node was without its lease.
func (r rig) standBy() (check func()) {
	var watches []func() []time.Duration
	for i, node := range r.Nodes() {
		watches = append(watches, r.watch(i, "bystander-"+node.Name()))
	}
	leaseLapses := series("trefoil_leases_lost_total")
	lapses := r.sum(leaseLapses)
	return func() {
		var longest time.Duration
		for _, stop := range watches {
			longest = max(longest, slices.Max(stop()))
		}
		r.reportAtMost(longest, time.Second, "bystander")
		if lost := r.sum(leaseLapses) - lapses; lost > 0 {
			r.Errorf("leases were lost %v times", lost)
		}
	}
}
