package node

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

// watch is how long a test looks out for a confirm that must not come.
const watch = 500 * time.Millisecond

// holdSyncs makes the disk's syncs wait until release. Reached is closed when the first one does.
func (m *machine) holdSyncs() (reached <-chan struct{}, release func()) {
	waiting, gate := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(waiting) })
	m.disk.BeforeSync(func() error {
		arrive()
		<-gate
		return nil
	})
	return waiting, sync.OnceFunc(func() { close(gate) })
}

// The one node that can still sync leads some of the queues and follows in the others, so neither
// a leader nor a follower may count a copy that is only written.
func TestNoConfirmUntilAMajorityHasSynced(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			t.Parallel()
			s := startSite(t, size)
			s.declare(nil, spread...)
			for turn := range size {
				inTurn := slices.Concat(s.machines[turn:], s.machines[:turn])
				channel := s.channel(inTurn[size-1])
				s.store(channel, "before", nil, spread...)

				var holds []<-chan struct{}
				var releases []func()
				for _, m := range inTurn[:size/2+1] {
					reached, release := m.holdSyncs()
					defer release()
					holds, releases = append(holds, reached), append(releases, release)
				}
				var confirmations []*client.DeferredConfirmation
				for _, queue := range spread {
					confirmation, err := send(channel, queue, "held", nil)
					must(t, err)
					confirmations = append(confirmations, confirmation)
				}
				for _, reached := range holds {
					receive(t, "a sync", reached)
				}
				time.Sleep(watch)
				for i, confirmation := range confirmations {
					if confirmation.Acked() {
						t.Fatalf("the publish to %s was confirmed while a majority had not synced it", spread[i])
					}
				}

				for _, release := range releases {
					release()
				}
				for i, confirmation := range confirmations {
					if receive(t, "a confirm", confirmation.Done()); !confirmation.Acked() {
						t.Fatalf("the publish to %s was not confirmed after the syncs", spread[i])
					}
				}
			}
		})
	}
}

// A stream is one connection's numbered publishes to one queue.
type stream struct {
	name, queue string
	confirmed   atomic.Int64
}

func (p *stream) body(n int) string {
	return fmt.Sprint(p.name, " ", n, " ", strings.Repeat("x", n*337%3000))
}

// run publishes until the channel fails, a few messages ahead of their confirms.
func (p *stream) run(channel *client.Channel) {
	const ahead = 4
	var waiting []*client.DeferredConfirmation
	for n := 0; ; n++ {
		confirmation, err := send(channel, p.queue, p.body(n), nil)
		if err != nil {
			return
		}
		if waiting = append(waiting, confirmation); n >= ahead {
			if !waiting[n-ahead].Wait() {
				return
			}
			p.confirmed.Add(1)
		}
	}
}

// check wants all that was confirmed, once, in order and intact.
func (p *stream) check(t *testing.T, bodies []string) {
	t.Helper()
	n := 0
	for _, body := range bodies {
		if strings.HasPrefix(body, p.name+" ") {
			if body != p.body(n) {
				t.Fatalf("%s has %.30q where message %d of %s belongs", p.queue, body, n, p.name)
			}
			n++
		}
	}
	if confirmed := int(p.confirmed.Load()); n < confirmed {
		t.Errorf("%s kept %d of the %d confirmed messages of %s", p.queue, n, confirmed, p.name)
	}
}

// Only a bare majority comes back at first, so every confirmed message must be on two disks of three.
func TestPowerCutOfAllNodesLosesNothingConfirmed(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			t.Parallel()
			seed := rand.Uint64()
			t.Log("seed", seed)
			s := startSite(t, size)
			s.declare(nil, spread...)
			for round := range 3 {
				s.awaitReplicas()
				inTurn := slices.Concat(s.machines[round%size:], s.machines[:round%size])
				first, late := inTurn[:size/2+1], inTurn[size/2+1:]
				// Slow disks keep much unsynced, and the node that will be missing is ahead of them.
				for _, m := range first {
					m.disk.BeforeSync(func() error {
						time.Sleep(rand.N(20 * time.Millisecond))
						return nil
					})
				}
				streams, publishers := s.startStreams(round)
				s.cutPower(seed+uint64(round*size), s.machines...)
				publishers.Wait()

				s.switchOn(first...)
				for _, queue := range spread {
					bodies := s.drain(first[0], queue)
					for _, p := range streams[queue] {
						p.check(t, bodies)
					}
				}
				s.switchOn(late...)
			}
		})
	}
}

// startStreams publishes to every queue through every node, and returns when all are under way.
func (s *site) startStreams(round int) (map[string][]*stream, *sync.WaitGroup) {
	streams, publishers := map[string][]*stream{}, new(sync.WaitGroup)
	for _, m := range s.machines {
		for _, queue := range spread {
			p, channel := &stream{name: fmt.Sprint(m.Name(), "/", round), queue: queue}, s.channel(m)
			streams[queue] = append(streams[queue], p)
			publishers.Go(func() { p.run(channel) })
		}
	}
	for _, queue := range spread {
		for _, p := range streams[queue] {
			eventually(s.t, "confirms from "+queue, func() bool { return p.confirmed.Load() >= 30 })
		}
	}
	return streams, publishers
}

func TestFailedSyncStopsOnlyItsNode(t *testing.T) {
	t.Parallel()
	s := startSite(t, 3)
	s.declare(nil, spread...)
	failing, channel := s.machines[0], s.channel(s.machines[1])
	s.store(channel, "before", nil, spread...)

	failing.disk.BeforeSync(func() error { return syscall.EIO })
	s.store(channel, "during", nil, spread...)
	if err := receive(t, "the node to fail", failing.Failures()); !errors.Is(err, syscall.EIO) {
		t.Errorf("the node failed with %v, want the disk's error", err)
	}
	if failing.Ready() == nil {
		t.Error("the node says that it is ready")
	}
	s.cutPower(1, failing)
	s.store(channel, "after", nil, spread...)

	failing.disk.BeforeSync(nil)
	s.switchOn(failing)
	s.cutPower(2, s.machines[1])
	for _, queue := range spread {
		if got, want := s.drain(failing, queue), []string{"before", "during", "after"}; !slices.Equal(got, want) {
			t.Errorf("%s holds %q, want %q", queue, got, want)
		}
	}
}
