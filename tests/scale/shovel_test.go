package scale

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// twoClusters runs a scenario for a shovel on its source's cluster, and for one on its destination's.
func twoClusters(b *testing.B, scenario func(from, to, host rig, shovel func(more string))) {
	for i, way := range []string{"push", "pull"} {
		b.Run(way, func(b *testing.B) {
			rigs := []rig{{b, get(testbed.Start(3))}, {b, get(testbed.Start(3))}}
			uris := []string{rigs[0].Node(0).URL(), rigs[1].Node(0).URL()}
			for _, r := range rigs {
				b.Cleanup(r.Close)
			}
			uris[i] = "amqp://"
			scenario(rigs[0], rigs[1], rigs[i], func(more string) {
				get(rigs[i].Node(0).Ask("links", "set", "shovel", "s", fmt.Sprintf(`{"src-uri":%q,"src-queue":"q","dest-uri":%q,"dest-queue":"q",%s}`, uris[0], uris[1], more)))
			})
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkShovel moves a backlog of 1 KiB messages with a shovel's defaults, and compares that with one-queue in the same run.
func BenchmarkShovel(b *testing.B) {
	const messages = 600_000
	twoClusters(b, func(from, to, _ rig, shovel func(string)) {
		var bench struct {
			Rate float64 `json:"confirmed_per_s"`
		}
		output := get(from.Node(0).Run("bench", "one-queue", "--json", "--url", strings.Join(from.URLs(), ",")))
		_, line, _ := strings.Cut(output, "{")
		must(json.Unmarshal([]byte("{"+line), &bench))
		source, destination := from.connect(0), to.connect(0)
		source.declare("q")
		destination.declare("q")
		source.pour("q", messages, 1024)
		began := time.Now()
		for shovel(`"ack-mode":"on-confirm"`); destination.depth("q") < messages; {
			time.Sleep(50 * time.Millisecond)
		}
		rate := messages / time.Since(began).Seconds()
		from.ReportMetric(rate, "shovelled/s")
		from.ReportMetric(bench.Rate, "one-queue/s")
		from.ReportMetric(rate/bench.Rate, "ratio")
	})
}

// BenchmarkStalledShovel has a gigabyte at the source, all within the prefetch, and a destination that takes none of it.
func BenchmarkStalledShovel(b *testing.B) {
	twoClusters(b, func(from, to, host rig, shovel func(string)) {
		get(to.connect(0).QueueDeclare("q", true, false, false, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"}))
		source := from.connect(0)
		source.declare("q")
		source.pour("q", 10_000, 100<<10)
		before := slices.Max(host.each(residentBytes))
		shovel(`"src-prefetch-count":10000`)
		for wait := 15 * time.Second; wait <= 30*time.Second; wait *= 2 {
			time.Sleep(15 * time.Second)
			host.ReportMetric((slices.Max(host.each(residentBytes))-before)/mib, fmt.Sprintf("MiB-added-after-%v", wait))
		}
	})
}
