package stats

import (
	"context"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Survey is one question that is put to the whole cluster. One round of it runs at a time, and
// serves all who were waiting when it began.
type Survey[T any] struct {
	gather func() T

	asking wake.Turn // taken for a round, which askTimeout bounds

	mu     sync.Mutex
	latest *sample[T]
	// Rates are measured from older. Once newer is a rateWindow old, it takes older's place.
	older, newer *sample[T]
	forget       *time.Timer
}

type sample[T any] struct {
	value T
	began time.Time
	took  time.Duration
}

const (
	// A round that took longer than costlyRound serves later callers too, until it is reuseFor old,
	// so that many pollers cannot load a large cluster. After a cheaper one, callers see their own writes.
	costlyRound = 50 * time.Millisecond
	reuseFor    = 750 * time.Millisecond
	// Under steady polling a rate spans one or two rateWindows. A rarer poll spans the time since
	// the last one, up to keepFor. The first caller after that waits shortestSpan for a second round.
	rateWindow   = 5 * time.Second
	keepFor      = 75 * time.Second
	shortestSpan = 250 * time.Millisecond
)

func newSurvey[T any](gather func() T) *Survey[T] { return &Survey[T]{gather: gather} }

// Now returns the current answer. The caller must not alter it.
func (s *Survey[T]) Now() T {
	now, _ := s.sample(time.Now())
	return now.value
}

// Trend returns the current answer with an earlier one.
func (s *Survey[T]) Trend() Trend[T] {
	now, before := s.sample(time.Now())
	if now.began.Sub(before.began) < shortestSpan {
		due := before.began.Add(shortestSpan)
		time.Sleep(time.Until(due))
		now, _ = s.refresh(func(latest *sample[T]) bool { return latest.began.Before(due) })
	}
	return Trend[T]{Now: now.value, Before: before.value, Span: Span{before.began, now.began}}
}

// narrowTrend is Trend for a caller that can get its part of the current answer more cheaply.
// Whole rounds then only provide the earlier answers, one in each rateWindow.
func (s *Survey[T]) narrowTrend(gatherPart func() T) Trend[T] {
	_, before := s.refresh(func(latest *sample[T]) bool { return time.Since(latest.began) >= rateWindow })
	time.Sleep(time.Until(before.began.Add(shortestSpan)))
	span := Span{before.began, time.Now()}
	return Trend[T]{Now: gatherPart(), Before: before.value, Span: span}
}

func (s *Survey[T]) sample(asked time.Time) (now, before *sample[T]) {
	return s.refresh(func(l *sample[T]) bool {
		return l.began.Before(asked) && (l.took < costlyRound || asked.Sub(l.began) > reuseFor)
	})
}

// refresh runs a round if there is no sample or the latest is stale.
func (s *Survey[T]) refresh(stale func(latest *sample[T]) bool) (now, before *sample[T]) {
	s.asking.Take(context.Background())
	defer s.asking.Release()
	if now, before = s.samples(); now != nil && !stale(now) {
		return now, before
	}
	now = &sample[T]{began: time.Now()}
	now.value = s.gather()
	now.took = time.Since(now.began)
	s.add(now)
	return s.samples()
}

func (s *Survey[T]) samples() (now, before *sample[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest, s.older
}

func (s *Survey[T]) add(next *sample[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.latest == nil:
		s.older, s.newer = next, next
	case next.began.Sub(s.latest.began) >= rateWindow:
		s.older, s.newer = s.latest, next
	case next.began.Sub(s.newer.began) >= rateWindow:
		s.older, s.newer = s.newer, next
	}
	s.latest = next
	if s.forget != nil {
		s.forget.Stop()
	}
	s.forget = time.AfterFunc(keepFor, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.latest == next {
			s.latest, s.older, s.newer = nil, nil, nil
		}
	})
}

// Trend is two answers to a survey.
type Trend[T any] struct {
	Now, Before T
	Span
}

// Span is the time between two answers.
type Span struct{ From, To time.Time }

// Slope is how fast a value changed, per second.
func (s Span) Slope(now, before uint64) float64 {
	return (float64(now) - float64(before)) / s.To.Sub(s.From).Seconds()
}
