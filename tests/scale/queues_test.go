package scale

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

// settleTime lets queues fall asleep.
const settleTime = 12 * time.Second

func queueName(i int) string { return "q" + strconv.Itoa(i) }

// BenchmarkQueues gives each queue a message, lets them sleep, restarts a node, and kills one while
// a hundred are in use.
func BenchmarkQueues(b *testing.B) {
	atSizes(b, func(r rig, queues int) {
		empty := r.sum(residentBytes)
		declaring := r.inParallel(queues, func(c *client, i int) { c.declare(queueName(i)) })
		r.ReportMetric(float64(queues)/declaring.Seconds(), "declares/s")
		waking := r.inParallel(queues, func(c *client, i int) { c.roundTrip(queueName(i)) })
		r.ReportMetric(float64(queues)/waking.Seconds(), "wakes/s")

		time.Sleep(settleTime)
		const watched = 20 * time.Second
		before := r.sum(cpuSeconds)
		time.Sleep(watched)
		r.ReportMetric(100*(r.sum(cpuSeconds)-before)/watched.Seconds(), "idle-%core")
		r.ReportMetric((r.sum(residentBytes)-empty)/1024/float64(queues), "KiB/queue")

		r.reportMillis(r.restart(2, queueName(0)), "restart")
		must(r.Node(2).AwaitReplicas())

		var watches []func() []time.Duration
		for i := range 100 {
			watches = append(watches, r.watch(i%2, queueName(i)))
		}
		r.Node(2).Kill()
		time.Sleep(5 * time.Second) // It covers the end of the node's incarnation.
		var stall time.Duration
		for _, stop := range watches {
			stall = max(stall, slices.Max(stop()))
		}
		r.reportMillis(stall, "stall")
	}, 1000, 10_000)
}

// BenchmarkFairness times a quiet queue's confirms while every node pours into another.
func BenchmarkFairness(b *testing.B) {
	atSizes(b, func(r rig, rounds int) {
		const perRound = 1000
		r.connect(0).declare("busy")
		consumed := make(chan struct{}, 3*perRound)
		for node := range 3 {
			go func() {
				for range get(r.connect(node).Consume("busy", "", true, false, false, false, nil)) {
					consumed <- struct{}{}
				}
			}()
		}
		stop := r.watch(0, "quiet")
		began := time.Now()
		for node := range 3 {
			go func() {
				c := r.connect(node)
				for range rounds {
					c.pour("busy", perRound, 1024)
				}
			}()
		}
		for range 3 * rounds * perRound {
			<-consumed
		}
		r.ReportMetric(float64(3*rounds*perRound)/time.Since(began).Seconds(), "busy-msg/s")
		times := stop()
		r.reportMillis(times[len(times)/2], "quiet-p50")
		r.reportMillis(times[len(times)*99/100], "quiet-p99")
	}, 200)
}
