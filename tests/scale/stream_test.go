package scale

import (
	"fmt"
	"math/rand/v2"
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

		p99 := func(beside func()) time.Duration {
			stop := r.watch(1, "q")
			beside()
			times := stop()
			return times[len(times)*99/100]
		}
		const watched = 15 * time.Second
		var replayed int
		r.reportMillis(p99(func() { time.Sleep(watched) }), "p99-alone")
		r.reportMillis(p99(func() {
			for began := time.Now(); time.Since(began) < watched; {
				replayed += r.replay(1, "log", messages, began.Add(watched))
			}
		}), "p99-in-replay")
		r.ReportMetric(float64(replayed)*size/1e6/watched.Seconds(), "replay-MB/s")
		r.ReportMetric(residentBytes(r.Node(1))/mib, "RSS-MiB")
	}, 2, 20)
}

// replay reads from the start as fast as it can, and returns how many messages it got in time.
func (r rig) replay(node int, name string, messages int, deadline time.Time) (read int) {
	source := get(linkclient.DialStream(r.Context(), link.URI{Address: r.Node(node).Address(testbed.Stream), VHost: "/", User: "guest", Password: "guest"}, "replay"))
	defer source.Close()
	must(source.Subscribe(name, 0))
	for read < messages && time.Now().Before(deadline) {
		read += int(get(source.Next()).Records)
	}
	return read
}
