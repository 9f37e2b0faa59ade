package bench

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Latency is a distribution in milliseconds. Each figure is at most 1% above the true one.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// precisionBits is how many bits of a duration count after its first.
const precisionBits = 7

// histogram counts durations in microseconds, in buckets laid out like floating-point numbers.
type histogram [64 << precisionBits]atomic.Int64

func (h *histogram) add(d time.Duration) {
	micros := uint64(max(0, d.Microseconds()))
	shift := max(0, bits.Len64(micros)-precisionBits-1)
	h[shift<<precisionBits+int(micros>>shift)].Add(1)
}

// ceiling is the highest duration of a bucket, in milliseconds.
func ceiling(bucket int) float64 {
	shift := max(0, bucket>>precisionBits-1)
	return float64(uint64(bucket-shift<<precisionBits+1)<<shift-1) / 1000
}

// summary is nil if nothing was counted.
func (h *histogram) summary() *Latency {
	var total int64
	for i := range h {
		total += h[i].Load()
	}
	if total == 0 {
		return nil
	}
	quantile := func(q float64) float64 {
		bucket := -1
		for rank := int64(math.Ceil(q * float64(total))); rank > 0; rank -= h[bucket].Load() {
			bucket++
		}
		return ceiling(bucket)
	}
	return &Latency{P50: quantile(0.5), P90: quantile(0.9), P99: quantile(0.99), P999: quantile(0.999), Max: quantile(1)}
}
