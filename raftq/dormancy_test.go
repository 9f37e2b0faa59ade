package raftq

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

func (w *world) awaitSleep(q ids.Queue, servers ...*server) {
	w.t.Helper()
	for _, s := range servers {
		w.await("the queue to sleep", func() bool { return s.ready().host.replicas.existing(q).awake.Load() == nil })
	}
}

func (s *server) term(q ids.Queue) uint64 { return s.ready().host.log.Group(q).Vote().Term }

func TestWakingTakesNoElection(t *testing.T) {
	story(t, 4, func(w *world, q ids.Queue, s ...*server) {
		w.keepConsuming(q)
		w.expect(s[0].publish(q, 1), "a publish failed")
		w.awaitSleep(q, s[:3]...)
		term := s[0].term(q)
		for _, through := range s { // The last has no replica, and has to search for the leader.
			w.expect(through.publish(q, 3), "a publish failed")
			w.awaitSleep(q, s[:3]...)
		}
		w.expect(s[0].term(q) == term, "there was an election")
		w.checkEnd()
	})
}

func TestADormantLeaderGivesWayToOneElectedMeanwhile(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 1), "a publish failed")
		w.awaitSleep(q, s...)
		old := s[0].ready().host.replicas.existing(q)
		w.expect(old.dormancy.dormant(), "the first replica did not lead")

		heal := w.isolate(s[0])
		time.Sleep(2 * simSilence)
		w.expect(s[1].publish(q, 3), "the majority did not go on")
		heal()
		w.expect(s[0].publish(q, 3), "a publish failed")
		w.keepConsuming(q)
		w.checkEnd()
	})
}

func TestARestartedLeaderIsElectedAnew(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 1), "a publish failed")
		w.awaitSleep(q, s...)
		term := s[0].term(q)
		w.cutPower(s[0])
		s[0].start()
		w.expect(s[1].publish(q, 1), "a publish failed")
		w.expect(s[1].term(q) > term, "a term went on in another process")
	})
}

func TestInACrowdAQueueThatIsSeldomUsedSleepsSooner(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		awakeAfterAPublish := func() bool {
			w.expect(s[0].publish(q, 1), "a publish failed")
			time.Sleep(idleAfter - reviewEvery/2)
			defer w.awaitSleep(q, s...)
			return s[0].ready().host.replicas.existing(q).awake.Load() != nil
		}
		w.expect(awakeAfterAPublish(), "it slept early without a crowd")
		busy, stop := context.WithCancel(w.t.Context())
		defer stop()
		for i := range simCrowd + 1 {
			w.keepPublishing(busy, w.declare(fmt.Sprint("busy", i), 0, 1, 2), reviewEvery)
		}
		time.Sleep(2 * seldomUsed)
		w.expect(!awakeAfterAPublish(), "it stayed awake in a crowd")
		w.expect(awakeAfterAPublish(), "it slept early although it is in use")
	})
}
