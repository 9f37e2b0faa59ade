package bench

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h histogram
		micros := make([]int64, 1+random.IntN(3000))
		for i := range micros {
			micros[i] = random.Int64N(1 << random.IntN(40))
			h.add(time.Duration(micros[i]) * time.Microsecond)
		}
		slices.Sort(micros)
		got := h.summary()
		for q, figure := range map[float64]float64{0.5: got.P50, 0.9: got.P90, 0.99: got.P99, 0.999: got.P999, 1: got.Max} {
			want := float64(micros[int(math.Ceil(q*float64(len(micros))))-1]) / 1000
			if figure < want || figure > want*1.01 {
				t.Fatalf("quantile %v of %d durations is %v ms, want %v", q, len(micros), figure, want)
			}
		}
	}
}

func TestEachMessageIsConfirmedOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var tags confirmedTags
		seen := map[uint64]bool{}
		for range 40 {
			tag, multiple, before := 1+random.Uint64N(30), random.IntN(8) == 0, len(seen)
			seen[tag] = true
			for earlier := uint64(1); multiple && earlier < tag; earlier++ {
				seen[earlier] = true
			}
			if fresh := tags.add(tag, multiple); fresh != len(seen)-before {
				t.Fatalf("tag %d (multiple: %t) confirmed %d, want %d", tag, multiple, fresh, len(seen)-before)
			}
		}
	}
}

func TestURLs(t *testing.T) {
	for raw, want := range map[string]target{
		"amqp://host":                       {address: "host:5672", user: "guest", password: "guest", vhost: "/"},
		"  amqp://a:p%40ss@[::1]:1/%2F\r\n": {address: "[::1]:1", user: "a", password: "p@ss", vhost: "/"},
		"amqps://a:b@host/a%2Fb":            {address: "host:5671", user: "a", password: "b", vhost: "a/b", tls: true},
		"host:5672":                         {},
		"http://host":                       {},
	} {
		if got, err := parseTarget(raw); got != want || (err != nil) != (want == target{}) {
			t.Errorf("%q gives %+v (%v), want %+v", raw, got, err, want)
		}
	}
}
