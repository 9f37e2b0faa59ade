package history

import (
	"encoding/binary"
	"slices"
	"time"
)

// Step is the time between two rounds, and Span how long they are kept.
const (
	Step = 10 * time.Second
	Span = 24 * time.Hour
)

// Tick counts Steps since 1970.
type Tick int64

// TickOf returns the latest tick that is not after t.
func TickOf(t time.Time) Tick { return Tick(t.UnixMilli() / Step.Milliseconds()) }

// Time is when the tick began.
func (t Tick) Time() time.Time { return time.UnixMilli(int64(t) * Step.Milliseconds()) }

func ticks(d time.Duration) Tick { return Tick(d / Step) }

// Figure is one thing that is recorded.
type Figure int

// The depths come first, and then the totals, which only rise. Their order is on the wire.
const (
	Ready Figure = iota
	Unacknowledged
	Delayed
	Published
	Delivered
	Redelivered
	Acknowledged
	figures
)

// Values has each Figure.
type Values [figures]uint64

// Messages is the whole depth.
func (v *Values) Messages() uint64 { return v[Ready] + v[Unacknowledged] + v[Delayed] }

// Add adds other's figures.
func (v *Values) Add(other Values) {
	for f, n := range other {
		v[f] += n
	}
}

type point struct {
	at Tick
	Values
}

// A tier keeps the points up to an age, two for each stretch of its length.
type tier struct{ age, stretch time.Duration }

// The tiers bound a queue's series at 220 points, and the cluster's at 3,200.
var (
	coarse = []tier{{5 * time.Minute, Step}, {2 * time.Hour, 3 * time.Minute}, {Span, 30 * time.Minute}}
	fine   = []tier{{time.Hour, Step}, {Span, time.Minute}}
)

// thinEvery is how many points are added between two thinnings.
const thinEvery = 12

// stretchAt is zero for an age beyond the span.
func stretchAt(tiers []tier, age Tick) Tick {
	for _, t := range tiers {
		if age <= ticks(t.age) {
			return ticks(t.stretch)
		}
	}
	return 0
}

// series is some points, oldest first. Each holds until the next. They are packed as differences to the
// one before, most of which take a byte:
//
//	| tick | each figure | ...      (signed varints)
type series struct {
	packed []byte
	last   point
	added  int // since the last thinning
}

func pack(dst []byte, p, before *point) []byte {
	dst = binary.AppendVarint(dst, int64(p.at-before.at))
	for f, n := range p.Values {
		dst = binary.AppendVarint(dst, int64(n-before.Values[f]))
	}
	return dst
}

// unpack stops at what is malformed.
func unpack(packed []byte, into []point) []point {
	var p point
	whole := true
	next := func() int64 {
		difference, n := binary.Varint(packed)
		packed, whole = packed[max(n, 0):], whole && n > 0
		return difference
	}
	for len(packed) > 0 {
		p.at += Tick(next())
		for f := range p.Values {
			p.Values[f] += uint64(next())
		}
		if !whole {
			break
		}
		into = append(into, p)
	}
	return into
}

func (s *series) set(points []point) {
	var packed []byte
	s.last, s.added = point{}, 0
	for i := range points {
		packed, s.last = pack(packed, &points[i], &s.last), points[i]
	}
	s.packed = slices.Clone(packed)
}

// add takes scratch space, and returns it.
func (s *series) add(p point, tiers []tier, scratch []point) []point {
	if len(s.packed) > 0 && p.Values == s.last.Values {
		return scratch
	}
	if p.at <= s.last.at || s.added >= thinEvery {
		// Points that are not older than this one come from a clock that has been put back.
		scratch = slices.DeleteFunc(unpack(s.packed, scratch[:0]), func(old point) bool { return old.at >= p.at })
		s.set(thin(scratch, p.at, tiers))
	}
	const spare = 128 // bytes; append would leave a quarter unused
	if cap(s.packed)-len(s.packed) < spare/4 && len(s.packed) > spare {
		s.packed = append(make([]byte, 0, len(s.packed)+spare), s.packed...)
	}
	s.packed, s.last = pack(s.packed, &p, &s.last), p
	s.added++
	return scratch
}

// thin works in place. Of the points beyond the span the last stays, since it holds on into the span.
func thin(points []point, now Tick, tiers []tier) []point {
	stretchOf := func(p point) (length, number Tick) {
		if length = stretchAt(tiers, now-p.at); length > 0 {
			number = p.at / length
		}
		return length, number
	}
	kept := points[:0]
	for first := 0; first < len(points); {
		length, number := stretchOf(points[first])
		last, deepest := first, first
		for ; last+1 < len(points); last++ {
			if l, n := stretchOf(points[last+1]); l != length || n != number {
				break
			}
			if points[last+1].Messages() >= points[deepest].Messages() {
				deepest = last + 1
			}
		}
		if first == 0 && deepest != 0 && length > 0 { // The totals rise from here.
			kept = append(kept, points[0])
		}
		if deepest != last && length > 0 {
			kept = append(kept, points[deepest])
		}
		kept, first = append(kept, points[last]), last+1
	}
	return kept
}

// Sample is the totals at one time, and the greatest depth since the sample before.
type Sample struct {
	At time.Time
	Values
}

// sample goes back from end in steps, newest first, as far as from.
func sample(points []point, tiers []tier, from, end time.Time, step time.Duration) (samples []Sample) {
	next := len(points) // the first point after the sample
	for at := end; !at.Before(from); at = at.Add(-step) {
		for next > 0 && points[next-1].at.Time().After(at) {
			next--
		}
		s := Sample{At: at}
		if next > 0 {
			s.Values = points[next-1].Values
		}
		if next > 0 && next < len(points) {
			s.approach(&points[next-1], &points[next], max(stretchAt(tiers, TickOf(end)-points[next].at), 1))
		}
		for i := next - 1; i >= 0 && points[i].at.Time().After(at.Add(-step)); i-- {
			if points[i].Messages() > s.Messages() {
				copy(s.Values[:Published], points[i].Values[:Published])
			}
		}
		samples = append(samples, s)
	}
	return samples
}

// approach spreads the rise of the totals over the stretch in which it happened.
func (s *Sample) approach(before, after *point, stretch Tick) {
	from := max(before.at, after.at-stretch).Time()
	share := s.At.Sub(from).Seconds() / after.at.Time().Sub(from).Seconds()
	for f := Published; f < figures && share > 0; f++ {
		s.Values[f] += uint64(share * float64(after.Values[f]-min(after.Values[f], before.Values[f])))
	}
}
