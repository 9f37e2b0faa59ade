package scale

import (
	"os"
	"slices"
	"testing"
	"time"
)

// BenchmarkBacklog fills one queue with messages of 16 bytes, restarts a node, refills an emptied
// one and purges. Another queue is in use during the last two.
func BenchmarkBacklog(b *testing.B) {
	atSizes(b, func(r rig, messages int) {
		c := r.connect(0)
		c.declare("deep")
		empty := r.each(residentBytes)
		var rates []float64
		for range 10 {
			began := time.Now()
			c.pour("deep", messages/10, 16)
			rates = append(rates, float64(messages/10)/time.Since(began).Seconds())
		}
		if depth := c.depth("deep"); depth != messages {
			r.Fatalf("the queue holds %d messages", depth)
		}
		r.ReportMetric(rates[0], "first-tenth-msg/s")
		r.ReportMetric(rates[9], "last-tenth-msg/s")
		time.Sleep(settleTime)
		var added float64
		for node, now := range r.each(residentBytes) {
			added = max(added, now-empty[node])
		}
		r.ReportMetric(added/float64(messages), "B/msg")
		r.reportMillis(r.restart(2, "deep"), "restart")

		stop := r.watch(0, "other")
		r.Node(2).Kill()
		must(os.RemoveAll(r.Node(2).DataDir()))
		began := time.Now()
		must(r.Node(2).Start())
		must(r.Node(2).AwaitReplicas())
		r.reportMillis(time.Since(began), "catch-up")
		r.reportMillis(slices.Max(stop()), "catch-up-stall")

		stop = r.watch(0, "other")
		began = time.Now()
		if purged := get(c.QueuePurge("deep", false)); purged != messages+1 {
			r.Fatalf("purged %d messages", purged)
		}
		r.reportMillis(time.Since(began), "purge")
		time.Sleep(2 * time.Second)
		r.reportMillis(slices.Max(stop()), "purge-stall")
	}, 1_000_000, 10_000_000)
}

// BenchmarkDisk passes so many megabytes through a queue. Along the way it leaves a few messages
// unacknowledged there, and parks a few in queues that then sleep.
func BenchmarkDisk(b *testing.B) {
	atSizes(b, func(r rig, megabytes int) {
		const size, perRound, kept = 50_000, 200, 20
		rounds := megabytes * 1_000_000 / (size * perRound)
		publisher, consumer, parker := r.connect(0), r.connect(1), r.confirming(2)
		publisher.declare("passing")
		deliveries := get(consumer.Consume("passing", "", false, false, false, false, nil))
		var peak float64
		for round := range rounds {
			publisher.pour("passing", perRound, size)
			keep := round%(rounds/kept) == 0
			for i := range perRound {
				if d := <-deliveries; i > 0 || !keep {
					must(d.Ack(false))
				}
			}
			if keep {
				parker.declare(queueName(round))
				parker.roundTrip(queueName(round))
			}
			peak = max(peak, slices.Max(r.each(diskBytes)))
		}
		r.ReportMetric(peak/mib, "peak-MiB")
		time.Sleep(settleTime)
		r.ReportMetric(slices.Max(r.each(diskBytes))/mib, "final-MiB")
		must(consumer.Close())
		if depth := publisher.depth("passing"); depth != kept {
			r.Fatalf("%d of %d unacknowledged messages came back", depth, kept)
		}
	}, 1000, 10_000)
}
