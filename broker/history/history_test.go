package history

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

const start Tick = 180_000_000

var orders = Subject{Queue: 7}

func all(Subject) bool { return true }

// busy records a queue that takes about 1,000 messages a second, and whose depth never rests.
func busy(s *Store, random *rand.Rand, from, to Tick, v *Values) {
	for at := from; at < to; at++ {
		v[Ready], v[Unacknowledged], v[Delayed] = random.Uint64N(5000), random.Uint64N(500), random.Uint64N(50)
		for f := Published; f < figures; f++ {
			v[f] += 9000 + random.Uint64N(2000)
		}
		s.Record(at, map[Subject]Values{orders: *v}, all)
	}
}

func TestASpikeKeepsItsHeightAndItsPlaceForADay(t *testing.T) {
	var s Store
	var v Values
	random, spike := rand.New(rand.NewPCG(1, 1)), start+77
	busy(&s, random, start, spike, &v)
	v[Ready] = 1_000_000
	s.Record(spike, map[Subject]Values{orders: v}, all)
	now := spike + 1
	for _, age := range []time.Duration{time.Minute, time.Hour, 23 * time.Hour, 25 * time.Hour} {
		busy(&s, random, now, spike+ticks(age), &v)
		now = spike + ticks(age)
		samples := s.Samples(Span, time.Minute, orders)
		oldestFirst := slices.Clone(samples)
		slices.Reverse(oldestFirst)
		top := slices.MaxFunc(oldestFirst, func(a, b Sample) int { return int(a.Messages()) - int(b.Messages()) })
		if shown := top.Values[Ready] == 1_000_000 && top.At.Sub(spike.Time()).Abs() <= time.Minute; shown != (age < Span) {
			t.Errorf("after %v the deepest sample is %+v", age, top)
		}
		for i := 2; i < len(samples)-1; i++ {
			if rate := float64(samples[i-1].Values[Published]-samples[i].Values[Published]) / 60; rate < 800 || rate > 1200 {
				t.Fatalf("after %v, sample %d of %d shows %v a second", age, i, len(samples), rate)
			}
		}
	}
}

func TestAnIdleQueueHoldsItsDepthAndShowsNoTraffic(t *testing.T) {
	var s Store
	s.Record(start, map[Subject]Values{orders: {Ready: 5, Published: 5}}, all)
	s.Record(start+300, map[Subject]Values{orders: {Ready: 9, Published: 9}}, all)
	s.Record(start+360, nil, all)
	for _, sample := range s.Samples(time.Hour, time.Minute, orders) {
		if want := map[bool]uint64{true: 5, false: 9}[sample.At.Before((start + 300).Time())]; sample.Values[Ready] != want ||
			sample.Values[Published] != want && (start+300).Time().Sub(sample.At) > 3*time.Minute {
			t.Errorf("%+v, want %d", sample, want)
		}
	}
	if s.Record(start+361, nil, func(Subject) bool { return false }); s.Samples(time.Hour, time.Minute, orders) != nil {
		t.Error("a deleted queue keeps its history")
	}
}

func TestAClockThatIsPutBackDoesNotStopTheHistory(t *testing.T) {
	var s Store
	for i, at := range []Tick{start, start + 1000, start + 1} {
		s.Record(at, map[Subject]Values{orders: {Ready: uint64(i)}}, all)
	}
	if samples := s.Samples(time.Hour, Step, orders); len(samples) != 2 || samples[0].Values[Ready] != 2 {
		t.Errorf("got %+v", samples)
	}
}

func TestTenThousandBusyQueuesTakeUnder50MiB(t *testing.T) {
	var model, s, copied Store
	var v Values
	end := start + ticks(Span+time.Hour)
	busy(&model, rand.New(rand.NewPCG(2, 2)), start, end, &v)
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	before, page, round := heap(), model.Page(Subject{}), map[Subject]Values{}
	for q := range ids.Queue(10_000) {
		page.Subjects[0] = Subject{Queue: q + 1}
		s.Adopt(page)
	}
	for at := end; at < end+thinEvery; at++ { // A series is largest just before it is thinned.
		v[Ready]++
		for q := range ids.Queue(10_000) {
			round[Subject{Queue: q + 1}] = v
		}
		s.Record(at, round, all)
	}
	used := heap() - before
	if t.Logf("%.1f MiB", used); used > 50 {
		t.Errorf("they take %.1f MiB", used)
	}
	for page := (Page{More: true, Subjects: []Subject{{}}}); page.More; copied.Adopt(page) {
		page = s.Page(page.Subjects[len(page.Subjects)-1])
	}
	last := Subject{Queue: 10_000}
	if want := s.Samples(Span, time.Minute, last); len(want) < 1440 || !slices.Equal(copied.Samples(Span, time.Minute, last), want) {
		t.Error("the copy differs")
	}
}
