package lease

import (
	"testing"
	"time"
)

func TestASuspensionUsesUpTheLeaseAndAJumpOfTheWallClockDoesNot(t *testing.T) {
	var awake, wall, suspended time.Duration
	suspend := func(d time.Duration) { wall, suspended = wall+d, suspended+d }
	h := NewHolder(1)
	h.clock.read = func() (time.Duration, time.Duration) { return awake, wall + awake }
	h.clock.suspended = func() time.Duration { return suspended }
	h.Begin(7)
	defer h.End(7)
	want := func(leased bool, when string) {
		t.Helper()
		if h.Leased() != leased {
			t.Fatalf("Leased is %t %s", !leased, when)
		}
	}

	h.Extend(7, h.Now())
	for _, jump := range []time.Duration{time.Hour, -2 * time.Hour} {
		wall += jump
		want(true, "after a jump of the wall clock")
	}
	suspend(Duration / 2)
	want(true, "after a short suspension")
	suspend(Duration / 2)
	want(false, "after suspensions as long as the lease")

	asked := h.Now()
	suspend(time.Minute)
	h.Extend(7, asked)
	want(false, "by an answer that was on its way during a suspension")
	h.Extend(7, h.Now())
	want(true, "after a renewal")
	awake += Duration
	want(false, "after its time")
}
