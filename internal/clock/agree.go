package clock

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clockpb"
)

// believeAfter is how long a step of the wall clock must last to become the date, on a node that has no
// peer to ask. A time service undoes a mistake sooner.
const believeAfter = 10 * time.Minute

// interval is the bounds of a difference between clocks, in nanoseconds.
type interval struct{ least, most int64 }

// sample is a node's reading, and how far its time is ahead of ours. The round trip blurs that.
type sample struct {
	*clockpb.Reading
	node  ids.Node
	ahead interval
}

// skew is how far the node's wall clock is ahead of our queue time.
func (s sample) skew() int64 { return s.Skew + s.ahead.step() }

// step is the move that brings our time into the interval. A clock that may be right is left exactly as
// it is; one that is not goes to the earliest time that may be.
func (i interval) step() int64 {
	if i.least <= 0 && 0 <= i.most {
		return 0
	}
	return i.least
}

// medians returns the two middle values, which for an odd number are the same.
func medians(samples []sample, value func(sample) int64) (lower, upper int64) {
	var values []int64
	for _, s := range samples {
		values = append(values, value(s))
	}
	slices.Sort(values)
	return values[(len(values)-1)/2], values[len(values)/2]
}

// medianStep is the move to the lower median, which no one node can push forward.
func medianStep(samples []sample) int64 {
	least, _ := medians(samples, func(s sample) int64 { return s.ahead.least })
	most, _ := medians(samples, func(s sample) int64 { return s.ahead.most })
	return interval{least, most}.step()
}

func those(samples []sample, wanted func(sample) bool) []sample {
	return slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return !wanted(s) })
}

// move steps queue time, and keeps the samples true to it.
func (c *Clock) move(step int64, samples []sample) {
	c.origin.Add(step)
	for i := range samples {
		samples[i].ahead.least -= step
		samples[i].ahead.most -= step
	}
}

// join takes the time from peers that have it, or at a cold start decides it. It reports whether it could.
func (c *Clock) join(samples []sample, role Role) bool {
	var correction int64
	if running := those(samples, sample.GetAgreed); len(running) > 0 {
		c.move(medianStep(running), samples)
		correction, _ = medians(running, sample.GetCorrection)
	} else if role.Decides && (role.Alone || len(samples) > 1) {
		c.move(coldStep(samples), samples)
		correction = coldCorrection(samples)
	} else {
		return false
	}
	c.correction.Store(correction)
	c.dated = c.config.Elapsed()
	c.agreed.Store(true)
	return true
}

// coldStep is the move to the median guess. A stale guess has no vote, but the time is at least that.
func coldStep(samples []sample) int64 {
	var steps []int64
	for _, s := range those(samples, sample.GetStale) {
		steps = append(steps, s.ahead.step())
	}
	if voters := those(samples, func(s sample) bool { return !s.Stale }); len(voters) > 0 {
		steps = append(steps, medianStep(voters))
	}
	return slices.Max(steps)
}

// coldCorrection takes the date from the median wall clock. Of two it prefers the nearer to queue time,
// which was the date until some clock was stepped.
func coldCorrection(samples []sample) int64 {
	lower, upper := medians(samples, sample.skew)
	if !slices.ContainsFunc(samples, func(s sample) bool { return !s.Stale }) {
		return max(0, lower) // Clocks that show a time before the stop do not know the date.
	}
	return min(max(0, lower), upper)
}

// follow keeps an agreed clock with its peers, and the date with their wall clocks.
func (c *Clock) follow(samples []sample) {
	c.move(medianStep(those(samples, sample.GetAgreed)), samples)

	// With two wall clocks the date moves only when both have left it on the same side.
	lower, upper := medians(samples, sample.skew)
	was, now := c.correction.Load(), c.config.Elapsed()
	correction := min(max(was, lower), upper)
	if len(samples) > 1 || time.Duration(correction-was).Abs() <= Tolerance || now-c.dated >= believeAfter {
		c.correction.Store(correction)
		c.dated = now
	}
}
