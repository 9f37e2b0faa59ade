package history

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Subject is a queue, a vhost or, as the zero value, the cluster.
type Subject struct {
	Queue ids.Queue
	// VHost is the version at which it was created, plus one.
	VHost ids.Version
}

// OfVHost takes the version at which a vhost was created.
func OfVHost(created ids.Version) Subject { return Subject{VHost: created + 1} }

func (s Subject) compare(other Subject) int {
	return cmp.Or(cmp.Compare(s.Queue, other.Queue), cmp.Compare(s.VHost, other.VHost))
}

func (s Subject) tiers() []tier {
	if s == (Subject{}) {
		return fine
	}
	return coarse
}

// Store holds one node's copy of every series. The zero value is ready, and it is safe for concurrent use.
type Store struct {
	mu      sync.Mutex
	series  map[Subject]*series
	extent  Extent
	scratch []point
}

// Extent says what a store covers.
type Extent struct {
	First, Latest Tick
	// Rounds is how many it has recorded or copied. One that has fewer than another has missed some.
	Rounds int
}

// Extent is zero before the first round.
func (s *Store) Extent() Extent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.extent
}

// Last returns a subject's latest figures.
func (s *Store) Last(subject Subject) (_ Values, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if one := s.series[subject]; one != nil {
		return one.last.Values, true
	}
	return Values{}, false
}

// Record adds a round. Subjects that it does not name are as they were, unless they no longer exist.
func (s *Store) Record(at Tick, round map[Subject]Values, exists func(Subject) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.extent.Rounds == 0 || at < s.extent.First {
		s.extent.First = at
	}
	if at != s.extent.Latest {
		s.extent.Latest = at
		s.extent.Rounds++
	}
	for subject, values := range round {
		s.scratch = s.ensure(subject).add(point{at, values}, subject.tiers(), s.scratch)
	}
	maps.DeleteFunc(s.series, func(subject Subject, _ *series) bool { return !exists(subject) })
}

func (s *Store) ensure(subject Subject) *series {
	if s.series == nil {
		s.series = map[Subject]*series{}
	}
	if s.series[subject] == nil {
		s.series[subject] = new(series)
	}
	return s.series[subject]
}

// Samples adds up some subjects, from the latest round back, newest first. It is nil if none has a series.
func (s *Store) Samples(age, step time.Duration, subjects ...Subject) (sum []Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.extent.Latest.Time()
	// One sample from before the first round shows what that round rose from.
	from := end.Add(-min(age, Span, end.Sub(s.extent.First.Time())+step-time.Millisecond))
	for _, subject := range subjects {
		one := s.series[subject]
		if one == nil {
			continue
		}
		s.scratch = unpack(one.packed, s.scratch[:0])
		if first := s.scratch[0]; first.at <= s.extent.First { // What came before is not known to be zero.
			s.scratch = slices.Insert(s.scratch, 0, point{0, first.Values})
		}
		samples := sample(s.scratch, subject.tiers(), from, end, step)
		for i := range sum {
			samples[i].Add(sum[i].Values)
		}
		sum = samples
	}
	return sum
}

// Recent returns a subject's figures at the latest n rounds, newest first, or nil if they are all the same.
func (s *Store) Recent(subject Subject, n int) []Sample {
	s.mu.Lock()
	one := s.series[subject]
	moved := one != nil && one.last.at > s.extent.Latest-Tick(n-1)
	s.mu.Unlock()
	if !moved {
		return nil
	}
	return s.Samples(time.Duration(n-1)*Step, Step, subject)
}

// Page is a part of a store, for another node.
type Page struct {
	Extent   Extent
	Subjects []Subject
	Packed   [][]byte
	More     bool
}

// maxPageBytes is the size at which a page ends.
const maxPageBytes = 1 << 20

// Page leaves out the subjects before from.
func (s *Store) Page(from Subject) Page {
	s.mu.Lock()
	defer s.mu.Unlock()
	page, size := Page{Extent: s.extent}, 0
	for _, subject := range slices.SortedFunc(maps.Keys(s.series), Subject.compare) {
		if subject.compare(from) < 0 {
			continue
		}
		if page.More = size >= maxPageBytes; page.More {
			break
		}
		packed := s.series[subject].packed // Points are only added behind these bytes.
		page.Subjects, page.Packed, size = append(page.Subjects, subject), append(page.Packed, packed), size+len(packed)
	}
	return page
}

// Adopt replaces series with another node's, and with the last page the extent too.
func (s *Store) Adopt(page Page) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, subject := range page.Subjects[:min(len(page.Subjects), len(page.Packed))] {
		if s.scratch = unpack(page.Packed[i], s.scratch[:0]); len(s.scratch) > 0 {
			s.ensure(subject).set(s.scratch)
		}
	}
	if !page.More {
		s.extent = page.Extent
	}
}
