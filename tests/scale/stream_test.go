package scale

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/internal/link"
	linkclient "github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// BenchmarkStream keeps so many gigabytes in a stream of 64 KiB messages. Memory, start and seek must not grow with them.
// It needs three times that much disk.
func BenchmarkStream(b *testing.B) {
	const size, seeks = 64 << 10, 100
	atSizes(b, func(r rig, gigabytes int) {
		c, messages := r.connect(0), gigabytes*1e9/size
		get(c.QueueDeclare("log", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
		if depth := c.pour("log", messages, size); depth != messages {
			r.Fatalf("the stream has %d messages of %d", depth, messages)
		}
		r.reportMillis(r.restart(1, "log"), "start")

		reader, times := r.connect(1), []time.Duration{}
		must(reader.Qos(1, 0, false))
		for i := range seeks {
			offset, began := rand.Int64N(int64(messages)), time.Now()
			d := <-get(reader.Consume("log", fmt.Sprint(i), false, false, false, false, amqp.Table{"x-stream-offset": offset}))
			if times = append(times, time.Since(began)); d.Headers["x-stream-offset"] != offset {
				r.Fatalf("a seek to %d gave %v", offset, d.Headers)
			}
			must(reader.Cancel(fmt.Sprint(i), false))
		}
		slices.Sort(times)
		r.reportMillis(times[seeks/2], "seek")

		defer debug.SetGCPercent(debug.SetGCPercent(4000)) // The reader's garbage would hold up the publisher, who shares this process.
		const rounds, turn = 5, 4 * time.Second            // They take turns, so that the machine's moods fall on both.
		var alone, beside []time.Duration
		var replayed int
		time.Sleep(10 * time.Second) // The disk is still busy with what was poured.
		for range rounds {
			stop := r.watch(1, "q")
			time.Sleep(turn)
			alone, stop = append(alone, stop()...), r.watch(1, "q")
			for began := time.Now(); time.Since(began) < turn; {
				replayed += r.replay(1, "log", replayed%messages, messages, began.Add(turn))
			}
			beside = append(beside, stop()...)
		}
		for name, times := range map[string][]time.Duration{"alone": alone, "in-replay": beside} {
			slices.Sort(times)
			r.reportMillis(times[len(times)/2], "p50-"+name)
			r.reportMillis(times[len(times)*99/100], "p99-"+name)
		}
		r.ReportMetric(float64(replayed)*size/1e6/(rounds*turn).Seconds(), "replay-MB/s")
		r.ReportMetric(residentBytes(r.Node(1))/mib, "RSS-MiB")
	}, 2, 20)
}

// replay reads from an offset to the end as fast as it can, and returns how many messages it got in time.
func (r rig) replay(node int, name string, from, end int, deadline time.Time) (read int) {
	source := get(linkclient.DialStream(r.Context(), link.URI{Address: r.Node(node).Address(testbed.Stream), VHost: "/", User: "guest", Password: "guest"}, "replay"))
	defer source.Close()
	must(source.Subscribe(name, uint64(from)))
	for from+read < end && time.Now().Before(deadline) {
		read += int(get(source.Next()).Records)
	}
	return read
}
