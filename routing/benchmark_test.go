package routing

import (
	"fmt"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/topology"
)

// atEachSize gives an exchange ever more bindings, whose keys are format filled with a number.
func atEachSize(b *testing.B, exchange, format string, run func(b *testing.B, f fixture, size int)) {
	for _, size := range []int{1, 500, 100_000} {
		b.Run(fmt.Sprint("bindings=", size), func(b *testing.B) {
			f := newFixture(b)
			for i := range size {
				name := fmt.Sprint(i % 10_000)
				f.apply(declareQueue(name), bind(exchange, fmt.Sprintf(format, i), name))
			}
			b.ReportAllocs()
			run(b, f, size)
		})
	}
}

// routeToOne takes turns among 64 messages, each of which matches one binding.
func routeToOne(exchange, format string) func(*testing.B, fixture, int) {
	return func(b *testing.B, f fixture, size int) {
		var messages [64]*topology.Routable
		for i := range messages {
			messages[i] = message(exchange, fmt.Sprintf(format, i*size/len(messages)))
		}
		var queues []*topology.Queue
		for i := 0; b.Loop(); i++ {
			if queues, _ = f.Route("/", messages[i%len(messages)], queues); len(queues) != 1 {
				b.Fatalf("reached %d queues", len(queues))
			}
		}
	}
}

func BenchmarkDirect(b *testing.B) {
	atEachSize(b, "amq.direct", "order.%06d", routeToOne("amq.direct", "order.%06d"))
}

func BenchmarkTopic(b *testing.B) {
	atEachSize(b, "amq.topic", "order.%06d.*.#", routeToOne("amq.topic", "order.%06d.eu.paid"))
}

func BenchmarkBindAndUnbind(b *testing.B) {
	for _, kind := range []string{directType, fanoutType, topicType} {
		b.Run(kind, func(b *testing.B) {
			atEachSize(b, "amq."+kind, "order.%06d", func(b *testing.B, f fixture, _ int) {
				c := bind("amq."+kind, "order.new", "0")
				for b.Loop() {
					f.apply(c, topology.Unbind(c))
				}
			})
		})
	}
}
