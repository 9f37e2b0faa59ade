package frame

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/input"
)

var benchBodySizes = []int{16, 1 << 10, 1 << 20}

func BenchmarkReadPublish(b *testing.B) {
	for _, size := range benchBodySizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			stream := string(AppendContent([]byte(publishFrame(1)), 1, []byte(persistent), make([]byte, size), MaxSize))
			socket := &trickle{chunk: math.MaxInt}
			r, a := NewReader(input.New(socket), MaxSize), &Assembler{MaxBody: size, MaxPartial: size + MinSize}
			handle := func(c *Command) {
				if _, err := DecodePublish(c.Arguments); err != nil {
					b.Fatal(err)
				}
			}
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				socket.data = stream
				if err := pump(r, a, handle); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkWriteDelivery(b *testing.B) {
	for _, size := range benchBodySizes {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			exchange, key, properties := []byte("exchange"), []byte("routing.key"), []byte(persistent)
			consumer, body := strings.Repeat("c", 30), make([]byte, size)
			out := slices.Grow([]byte(nil), size+MinSize)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				out = AppendContent(AppendDeliver(out[:0], 1, consumer, 1, false, exchange, key), 1, properties, body, MaxSize)
			}
		})
	}
}
