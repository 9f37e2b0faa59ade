package stats

import (
	"testing"
	"testing/synctest"
	"time"
)

// ticking is a survey of a counter that rises by 1000 a second, whose rounds take this long.
func ticking(took time.Duration) (s *Survey[uint64], rounds *int) {
	start, rounds := time.Now(), new(int)
	return newSurvey(func() uint64 {
		*rounds++
		value := uint64(time.Since(start).Milliseconds())
		time.Sleep(took)
		return value
	}), rounds
}

func TestTheFirstCallerGetsATrueRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := ticking(time.Millisecond)
		trend := s.Trend()
		if rate := trend.Slope(trend.Now, trend.Before); rate != 1000 {
			t.Errorf("the rate is %v", rate)
		}
	})
}

func TestACheapSurveyIsAlwaysFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := ticking(time.Millisecond)
		if first, second := s.Now(), s.Now(); second <= first {
			t.Errorf("got %d after %d", second, first)
		}
	})
}

func TestACostlySurveyIsSharedButNeverASecondOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s, rounds := ticking(200 * time.Millisecond)
		for time.Since(start) < 10*time.Second {
			if value := s.Now(); time.Since(start)-time.Duration(value)*time.Millisecond > time.Second {
				t.Fatalf("at %v the answer was from %d ms", time.Since(start), value)
			}
			time.Sleep(10 * time.Millisecond)
		}
		if *rounds > 14 {
			t.Errorf("%d rounds in ten seconds", *rounds)
		}
	})
}

func TestTheSpanOfARateFollowsThePolling(t *testing.T) {
	for _, c := range []struct{ every, shortest, longest time.Duration }{
		{time.Second, rateWindow, 2 * rateWindow},
		{30 * time.Second, 30 * time.Second, 30 * time.Second},
		{10 * time.Minute, shortestSpan, shortestSpan},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := ticking(0)
			for poll := range 30 {
				trend := s.Trend()
				if span := trend.To.Sub(trend.From); poll > 10 && (span < c.shortest || span > c.longest) {
					t.Errorf("polling every %v gave a span of %v", c.every, span)
				}
				time.Sleep(c.every)
			}
		})
	}
}

func TestASurveyRestsAndForgetsWhileNobodyAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, rounds := ticking(0)
		s.Now()
		time.Sleep(time.Hour)
		s.mu.Lock()
		defer s.mu.Unlock()
		if *rounds != 1 || s.latest != nil || s.older != nil {
			t.Errorf("%d rounds, and it keeps %v and %v", *rounds, s.latest, s.older)
		}
	})
}

func TestPollingAPartSeldomRunsAWholeRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s, rounds := ticking(0)
		for time.Since(start) < time.Minute {
			trend := s.narrowTrend(func() uint64 { return uint64(time.Since(start).Milliseconds()) })
			if rate := trend.Slope(trend.Now, trend.Before); rate < 999 || rate > 1001 || trend.To.Sub(trend.From) > 3*rateWindow {
				t.Fatalf("the rate is %v over %v", rate, trend.To.Sub(trend.From))
			}
			time.Sleep(100 * time.Millisecond)
		}
		if *rounds > int(time.Minute/rateWindow)+1 {
			t.Errorf("%d rounds in a minute", *rounds)
		}
	})
}
