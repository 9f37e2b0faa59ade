package logging

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAThrottleCountsEachSubjectInEachInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := Throttle[int]{Burst: 2, Interval: time.Minute}
		allowed := func(subjects, times int) (lines int) {
			for i := range subjects * times {
				if throttle.Allow(i % subjects) {
					lines++
				}
			}
			return lines
		}
		if got := allowed(3, 10); got != 6 {
			t.Errorf("3 subjects got %d lines, want 6", got)
		}
		time.Sleep(time.Minute)
		if got := allowed(10*maxSubjects, 1); got != maxSubjects {
			t.Errorf("a flood of subjects got %d lines, want %d", got, maxSubjects)
		}
	})
}
