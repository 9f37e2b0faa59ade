package wake

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestReusedGoroutinesRunEveryTaskAtOnceAndEndWithWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tasks Tasks
		var done atomic.Int32
		for round := range int32(3) {
			for range 2 * maxSpare {
				tasks.GoOften(func() { time.Sleep(time.Second); done.Add(1) })
			}
			time.Sleep(time.Second)
			if synctest.Wait(); done.Load() != (round+1)*2*maxSpare || tasks.spare.Load() != maxSpare {
				t.Fatalf("after round %d, %d tasks are done and %d goroutines wait", round, done.Load(), tasks.spare.Load())
			}
		}
		tasks.Wait()
		tasks.GoOften(func() { t.Error("a task ran after Wait") })
	})
}

func TestTicksOfDifferentPeriodsMeet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		time.Sleep(930 * time.Millisecond)
		time.Sleep(UntilTick(125 * time.Millisecond))
		if time.Since(start) != time.Second || UntilTick(time.Second) != time.Second {
			t.Errorf("a tick came after %v, and the next second is %v away", time.Since(start), UntilTick(time.Second))
		}
	})
}
