package clock

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

const (
	latency = time.Millisecond // each way
	wrong   = 2 * time.Hour
	settle  = 3 * compareEvery
)

// site is machines on fake time, which stands for the true time. The running one with the lowest id decides.
type site struct {
	t        *testing.T
	machines []*machine
	mixed    atomic.Bool

	mu         sync.Mutex
	responders map[ids.Node]peer.Responder
}

type machine struct {
	*Clock
	site       *site
	id         ids.Node
	dir        string
	wall, lost atomic.Int64 // the error of its wall clock, and the time that its monotonic one has missed
}

func inSite(t *testing.T, size int, story func(s *site, m ...*machine)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{t: t, responders: map[ids.Node]peer.Responder{}}
		for i := range size {
			s.machines = append(s.machines, &machine{site: s, id: ids.Node(i + 1), dir: t.TempDir()})
		}
		defer s.stop(s.machines...)
		story(s, s.machines...)
	})
}

func (m *machine) Respond(_ peer.Topic, responder peer.Responder) {
	m.site.mu.Lock()
	defer m.site.mu.Unlock()
	m.site.responders[m.id] = responder
}

func (m *machine) Peers() (peers []ids.Node) {
	m.site.mu.Lock()
	defer m.site.mu.Unlock()
	for _, other := range m.site.machines {
		if other != m && m.site.responders[other.id] != nil {
			peers = append(peers, other.id)
		}
	}
	return peers
}

func (m *machine) Call(ctx context.Context, to ids.Node, _ peer.Topic, request peer.Message) (peer.Message, error) {
	time.Sleep(latency)
	defer time.Sleep(latency)
	m.site.mu.Lock()
	responder := m.site.responders[to]
	m.site.mu.Unlock()
	if responder == nil {
		return peer.Message{}, peer.ErrUnreachable
	}
	return responder(ctx, m.id, request)
}

func (m *machine) role() Role {
	peers, mixed := m.Peers(), m.site.mixed.Load()
	return Role{Decides: !mixed && (len(peers) == 0 || m.id < peers[0]), Alone: len(m.site.machines) == 1, Mixed: mixed}
}

func (m *machine) set(offset time.Duration) { m.wall.Store(int64(offset)) }

func (m *machine) open() {
	booted := time.Now()
	clock, err := Open(Config{
		Dir: m.dir, Self: m.id, Mesh: m, Logger: slog.New(slog.DiscardHandler),
		Wall:    func() time.Time { return time.Now().Add(time.Duration(m.wall.Load())) },
		Elapsed: func() time.Duration { return time.Since(booted) - time.Duration(m.lost.Load()) },
	})
	if err != nil {
		m.site.t.Fatal(err)
	}
	m.Clock = clock
}

func (s *site) start(machines ...*machine) {
	for _, m := range machines {
		m.open()
	}
	for _, m := range machines {
		m.Start(m.role)
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	for _, m := range machines {
		if err := m.Await(ctx); err != nil {
			s.t.Fatalf("node %d got no time: %v", m.id, err)
		}
	}
}

func (s *site) stop(machines ...*machine) {
	for _, m := range machines {
		if m.Clock != nil {
			m.Respond(peer.Clock, nil)
			_ = m.Close()
			m.Clock = nil
		}
	}
}

// near allows for a few round trips.
func (s *site) near(what string, node ids.Node, got, want time.Duration) {
	s.t.Helper()
	if (got - want).Abs() > 10*latency {
		s.t.Fatalf("node %d: %s is %s, want %s", node, what, got, want)
	}
}

// expect checks that each running node's queue time is this far from the true time, and never further ahead.
func (s *site) expect(ahead time.Duration) {
	s.t.Helper()
	for _, m := range s.machines {
		if m.Clock == nil {
			continue
		}
		got := time.Until(m.Now())
		if s.near("the lead of queue time", m.id, got, ahead); got > ahead {
			s.t.Fatalf("node %d is %s early", m.id, got-ahead)
		}
	}
}

// expectDate checks how far each running node's date is from the true one.
func (s *site) expectDate(ahead time.Duration) {
	s.t.Helper()
	for _, m := range s.machines {
		if m.Clock != nil {
			s.near("the lead of the date", m.id, time.Until(m.Now().Add(m.Correction())), ahead)
		}
	}
}

func eitherWay(t *testing.T, test func(t *testing.T, off time.Duration)) {
	t.Run("ahead", func(t *testing.T) { test(t, wrong) })
	t.Run("behind", func(t *testing.T) { test(t, -wrong) })
}

func TestRightClocksAreFollowedExactly(t *testing.T) {
	inSite(t, 3, func(s *site, m ...*machine) {
		s.start(m...)
		time.Sleep(time.Minute)
		for _, m := range m {
			if !m.Now().Equal(time.Now()) || m.Correction() != 0 {
				s.t.Errorf("node %d is ahead by %s, and corrects by %s", m.id, time.Until(m.Now()), m.Correction())
			}
		}
	})
}

func TestOneClockThatJumpsIsNamedAndIgnored(t *testing.T) {
	eitherWay(t, func(t *testing.T, off time.Duration) {
		for size := 1; size <= 3; size++ {
			inSite(t, size, func(s *site, m ...*machine) {
				s.start(m...)
				for _, off := range []time.Duration{off, 0} {
					m[0].set(off)
					time.Sleep(settle)
					s.expect(0)
					s.expectDate(0)
					s.near("the offset of node 1", m[size-1].id, m[size-1].Offset(1), off)
					s.near("the offset of node 2", 1, m[0].Offset(2), 0)
				}
			})
		}
	})
}

func TestNodeThatStartsWithAWrongClockTakesTheClustersTime(t *testing.T) {
	eitherWay(t, func(t *testing.T, off time.Duration) {
		inSite(t, 3, func(s *site, m ...*machine) {
			s.start(m[1], m[2])
			s.stop(m[2])
			m[0].set(off)
			s.start(m[0])
			s.expect(0)
			time.Sleep(settle)
			s.expect(0)
			s.expectDate(0)
			s.near("the offset of node 1", 2, m[1].Offset(1), off)
		})
	})
}

func TestColdStartCountsTheTimeStoppedDespiteOneWrongClock(t *testing.T) {
	eitherWay(t, func(t *testing.T, off time.Duration) {
		for back := 2; back <= 3; back++ {
			for victim := range back {
				inSite(t, 3, func(s *site, m ...*machine) {
					s.start(m...)
					s.stop(m...)
					time.Sleep(time.Hour)
					m[victim].set(off)
					s.start(m[:back]...)
					s.expect(0)
					s.expectDate(0)
				})
			}
		}
	})
}

func TestOneNodeOfAClusterNeverDecidesAlone(t *testing.T) {
	inSite(t, 2, func(s *site, m ...*machine) {
		m[0].set(wrong)
		m[0].open()
		m[0].Start(m[0].role)
		ctx, cancel := context.WithTimeout(s.t.Context(), settle)
		defer cancel()
		if err := m[0].Await(ctx); !errors.Is(err, context.DeadlineExceeded) {
			s.t.Fatal("a node went by its own clock:", err)
		}
		s.start(m[1])
		s.expect(0)
	})
}

func TestSingleNodeCountsTheTimeStoppedButNoJumpBeforeIt(t *testing.T) {
	for _, story := range []struct {
		name             string
		running, stopped time.Duration // the clock's error at the stop and at the start
		want             time.Duration
	}{
		{"right", 0, 0, 0},
		{"stays ahead", wrong, wrong, 0},
		{"behind, and put right", -wrong, 0, 0},
		// In these the clock shows a time before the stop, so the hour cannot be known.
		{"stays behind", -wrong, -wrong, -time.Hour},
		{"ahead, and put right", wrong, 0, -time.Hour},
	} {
		t.Run(story.name, func(t *testing.T) {
			inSite(t, 1, func(s *site, m ...*machine) {
				s.start(m...)
				m[0].set(story.running)
				s.stop(m...)
				time.Sleep(time.Hour)
				m[0].set(story.stopped)
				s.start(m...)
				s.expect(story.want)
			})
		})
	}
}

func TestSingleNodeThatBootsInThePastLosesNothingWhenItsClockIsSet(t *testing.T) {
	inSite(t, 1, func(s *site, m ...*machine) {
		for _, off := range []time.Duration{0, -wrong, 0} {
			m[0].set(off)
			s.start(m...)
			s.expect(0)
			s.stop(m...)
		}
	})
}

func TestJumpIsStoredBeforeACrash(t *testing.T) {
	inSite(t, 1, func(s *site, m ...*machine) {
		s.start(m...)
		m[0].set(wrong)
		time.Sleep(settle)
		m[0].agreed.Store(false) // Close then stores nothing.
		s.stop(m...)
		s.start(m...)
		s.expect(0)
	})
}

func TestCorrectionOfAllClocksMovesTheDateAndPassesNoTime(t *testing.T) {
	eitherWay(t, func(t *testing.T, off time.Duration) {
		for size, wait := range map[int]time.Duration{1: believeAfter + settle, 2: settle, 3: settle} {
			inSite(t, size, func(s *site, m ...*machine) {
				for _, m := range m {
					m.set(off)
				}
				s.start(m...)
				for _, m := range m {
					m.set(0)
				}
				time.Sleep(wait)
				s.expect(off)
				s.expectDate(0)
				s.near("its own offset", 1, m[0].Offset(1), 0)

				s.stop(m...)
				time.Sleep(time.Hour)
				s.start(m...)
				s.expect(off)
				s.expectDate(0)
			})
		}
	})
}

func TestMonotonicClockThatSlipsIsOutvoted(t *testing.T) {
	eitherWay(t, func(t *testing.T, off time.Duration) {
		inSite(t, 3, func(s *site, m ...*machine) {
			s.start(m...)
			time.Sleep(compareEvery / 2)
			m[0].lost.Store(int64(off))
			time.Sleep(settle)
			s.expect(0)
			s.expectDate(0)
		})
	})
}

func TestBesideTheFirstReleaseNodesGoByTheirOwnClocksUntilTheyCanAgree(t *testing.T) {
	inSite(t, 3, func(s *site, m ...*machine) {
		s.mixed.Store(true)
		m[0].set(wrong)
		s.start(m[0], m[1])
		m[1].set(-wrong)
		time.Sleep(settle)
		s.near("the lead of queue time", 2, time.Until(m[1].Now()), 0)
		m[1].set(0)

		s.start(m[2])
		s.mixed.Store(false)
		time.Sleep(settle)
		s.expect(0)
	})
}

func TestDamagedRecordIsIgnored(t *testing.T) {
	inSite(t, 1, func(s *site, m ...*machine) {
		if err := os.WriteFile(filepath.Join(m[0].dir, recordFile), []byte("twenty bytes of junk"), 0o600); err != nil {
			s.t.Fatal(err)
		}
		s.start(m...)
		s.expect(0)
	})
}
