package raftq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// story runs a few seeds of a story about one queue, which is on the first three nodes.
func story(t *testing.T, nodes int, tell func(w *world, q ids.Queue, s ...*server)) {
	t.Parallel()
	for seed := range uint64(8) {
		simulate(t, seed, nodes, format.Highest, func(w *world) { tell(w, w.declare("q", 0, 1, 2), w.servers...) })
	}
}

// ready returns the machine's process once that can serve clients.
func (s *server) ready() *process {
	p := s.running.Load()
	s.await("a node to be ready", func() bool {
		return p.host.active.Load() && p.Leased() && p.Sender().Incarnation != 0 && p.table.Version() == s.catalog.Version()
	})
	return p
}

// publish sends messages one at a time, and reports whether all were confirmed.
func (s *server) publish(q ids.Queue, count int) (confirmed bool) {
	publisher := s.ready().publisher(q)
	for range count {
		publisher.publish(512)
		s.await("an answer", func() bool {
			return s.record.count(func(m *sentMessage) bool { return m.publisher == publisher && !m.answered }) == 0
		})
	}
	return s.record.count(func(m *sentMessage) bool { return m.publisher == publisher && m.confirmed }) == count
}

func (w *world) expect(holds bool, otherwise string) {
	w.t.Helper()
	if !holds {
		w.t.Fatal(otherwise)
	}
}

func (w *world) emptyLogs(servers ...*server) {
	w.record.mayInterrupt.Store(true)
	w.cutPower(servers...)
	for _, s := range servers {
		s.disk = crashfs.New()
		s.start()
	}
}

func (s *server) awaitUndecided(q ids.Queue) {
	s.await("the queue to wait for a decision", func() bool { return s.ready().host.recovery.isUndecided(q) })
}

// spoil damages the stored body of a message.
func (s *server) spoil(number int) {
	names, _ := s.disk.List("log")
	for _, name := range names {
		file, _ := s.disk.Open("log/"+name, vfs.Existing)
		content := make([]byte, simSegmentBytes)
		_, _ = file.ReadAt(content, 0) // A manifest is shorter.
		if at := bytes.Index(content, bodyOf(number, 512)); at >= 0 {
			_, err := file.WriteAt([]byte("spoiled"), int64(at+100))
			s.expect(errors.Join(err, file.Sync()) == nil, "the disk failed")
			return
		}
	}
	s.t.Fatalf("node %d does not hold message %d", s.id, number)
}

// Founders are members before they run, so the first node's definitions can name the others.
func TestAQueuePlacedOnNodesBeforeTheirFirstIncarnationIsNoLoss(t *testing.T) {
	t.Parallel()
	simulate(t, 0, 0, format.Highest, func(w *world) {
		for range 3 {
			life := ids.Sender{Node: w.addServer().id, Incarnation: ids.Incarnation(w.catalog.Version() + 1)}
			w.commit(topology.BeginIncarnation{Node: life.Node, Name: fmt.Sprint(life.Node)})
			w.commit(topology.EndIncarnation{Sender: life})
		}
		q := w.declare("q", 0, 1, 2)
		placed := w.catalog.QueueByID(q).Replicas
		for _, s := range w.servers {
			s.start()
		}
		w.expect(w.servers[2].publish(q, 1), "a publish failed")
		w.expect(slices.Equal(w.catalog.QueueByID(q).Replicas, placed), "a replica was replaced")
	})
}

func TestCopiesDamagedInDifferentPlacesAreNoLoss(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 10), "a publish failed")
		time.Sleep(time.Second)
		w.cutPower(s...)
		for i, damaged := range s {
			damaged.spoil(2 + 2*i)
			damaged.start()
		}
		w.record.mayInterrupt.Store(true)
		w.keepConsuming(q)
		w.checkEnd()
		w.expect(len(w.catalog.QueueByID(q).Losses) == 0, "a loss was recorded")
	})
}

// The fourth node has no replica, and its sender knows more of the queue than the copy that is left.
func TestAfterAnAcceptedLossRepeatsAreMarkedAndEveryNodeConfirms(t *testing.T) {
	story(t, 4, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[3].publish(q, 5), "a publish failed")
		s[2].stop()
		w.keepConsuming(q)
		w.expect(s[3].publish(q, 5), "a publish failed")
		w.await("the messages to be consumed", func() bool { return w.record.count(func(m *sentMessage) bool { return m.gone }) == 10 })
		w.emptyLogs(s[0], s[1])
		s[2].start()

		s[2].awaitUndecided(q)
		w.expect(!s[3].publish(q, 1), "a publish was confirmed before the decision")
		w.acceptLoss(q, s[3])
		for _, node := range s {
			w.expect(node.publish(q, 1), "a publish failed after the decision")
		}
		w.checkEnd()
	})
}

func TestQueueWhoseNodesAreAllRemovedWaitsAndThenStartsEmpty(t *testing.T) {
	story(t, 4, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[3].publish(q, 3), "a publish failed")
		w.record.mayInterrupt.Store(true)
		w.cutPower(s[:3]...)
		for _, lost := range s[:3] {
			w.commit(topology.RemoveMember{Node: lost.id})
		}
		w.expect(!s[3].publish(q, 1), "a publish was confirmed")
		s[3].awaitUndecided(q)
		w.acceptLoss(q, s[3])
		w.expect(s[3].publish(q, 1), "a publish failed after the decision")
		w.keepConsuming(q)
		w.checkEnd()
	})
}

func TestLossCannotBeAcceptedWhileACopyMayReturn(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 3), "a publish failed")
		s[1].kill()
		w.emptyLogs(s[0], s[2])
		time.Sleep(3 * simGrace)

		ctx, cancel := context.WithTimeout(w.ctx, simPatience)
		defer cancel()
		accepted, err := s[2].ready().host.AcceptLoss(ctx, q, "tester")
		w.expect(!accepted && err != nil && strings.Contains(err.Error(), "node2"), fmt.Sprint("the node that is down was not named: ", err))
		s[1].start()
		s[1].awaitUndecided(q)
		w.acceptLoss(q, s[2])
	})
}

func TestReplicaStopsAtAnEntryThatItCannotApply(t *testing.T) {
	story(t, 3, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 1), "a publish failed")
		leader := w.processes()[slices.IndexFunc(w.processes(), func(p *process) bool { return p.host.replicas.leaderOf(q) != nil })]
		later := machine.AppendHeader(nil, machine.Header{Format: format.Highest + 1})
		leader.host.replicas.leaderOf(q).group.raft.Apply(later, 0)
		w.await("the leader to halt", func() bool { report, _ := leader.host.Report(q); return report.Halted != "" })

		before, _ := leader.host.Report(q)
		s[0].ready().publisher(q).publish(8)
		time.Sleep(simPatience)
		for _, p := range w.processes() {
			report, _ := p.host.Report(q)
			w.expect(report.Applied <= before.Applied && report.SnapshotIndex <= before.Applied, "a replica went past the entry")
		}
		w.expect(w.record.count(func(m *sentMessage) bool { return m.confirmed }) == 1, "a later publish was confirmed")
		w.expect(w.catalog.QueueByID(q).Epoch == 0, "the queue was restarted")
	})
}

func TestSearchesEndWithTheClientsThatAskedForThem(t *testing.T) {
	story(t, 4, func(w *world, q ids.Queue, s ...*server) {
		w.cutPower(s[:3]...)
		p := s[3].ready()
		p.publisher(q).publish(8)
		w.await("a search", func() bool { return p.host.elections.searches.underWay(q) })
		p.Resign(p.Sender().Incarnation)
		w.await("the search to end", func() bool { return !p.host.elections.searches.underWay(q) })
	})
}

func TestRefillOntoASmallerDiskIsDroppedOnceTheQueueIsPurged(t *testing.T) {
	t.Parallel()
	simulate(t, 1, 3, format.Highest, func(w *world) {
		const backlog, room = 3 * staleSlackBytes, staleSlackBytes
		q, small := w.declare("q", 0, 1, 2), w.servers[2]
		small.kill()
		publisher := w.servers[0].ready().publisher(q)
		for range backlog / (32 << 10) {
			publisher.publish(32 << 10)
		}
		w.await("the confirms", func() bool { return w.record.count(func(m *sentMessage) bool { return !m.confirmed }) == 0 })
		small.disk = crashfs.New()
		small.disk.SetCapacity(room)
		small.start()
		w.await("the disk to fill", func() bool { return small.disk.Used() > room*9/10 })

		publisher.own.Purge(nil)
		w.awaitReplicated()
		w.await("the space to come free", func() bool { return small.disk.Used() < room/2 })
	})
}
