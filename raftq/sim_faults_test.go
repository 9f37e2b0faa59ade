package raftq

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the first seed of the simulation")
	seeds     = flag.Uint64("sim.seeds", 200, "how many seeds to simulate")
)

// A fault gets the machines in a random order, and has healed what it did when it returns.
type fault func(w *world, s []*server)

// passingFaults leave every disk with what it has synced. Each strikes one machine, and may overlap with others.
var passingFaults = []fault{
	func(w *world, s []*server) { s[0].kill(); w.hold(); s[0].start() },
	func(w *world, s []*server) { s[0].stop(); w.hold(); s[0].start() },
	func(w *world, s []*server) { w.cutPower(s[0]); w.hold(); s[0].start() },
	func(w *world, s []*server) { defer w.isolate(s[0])(); w.hold() },
	func(w *world, s []*server) { defer w.cut(s[0].id, s[1].id)(); w.hold() },
	flap, hangDisk, slowDisk, fillDisk, moveReplica,
}

// graveFaults lose data, or all machines. Each has the cluster to itself.
var graveFaults = []fault{cutPowerAtAConfirm, cutPowerAtAConfirm, emptyLog, damageLog, restoreOlderCopy, loseMajority}

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed, 3+int(seed%4/3), format.First+format.Level(min(seed%5, 1)), func(w *world) { w.runFaults(seed) })
		})
	}
}

// Here the queues keep falling asleep and waking, before, during and after the faults.
func TestSimulationOfQuietQueues(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds/4; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed, 3+int(seed%4/3), format.Highest, func(w *world) {
				publishing, stop := context.WithCancel(w.ctx)
				defer stop()
				for i, name := range []string{"busy", "backlog", "sleepy"} { // A fault knows the first name.
					q := w.declare(name, i, (i+1)%3, (i+2)%3)
					w.keepPublishing(publishing, q, 8*idleAfter)
					w.keepConsuming(q)
				}
				for range 6 {
					time.Sleep(w.upTo(4 * idleAfter))
					w.overlapFaults()
				}
				w.awaitReplicated()
				graveFaults[seed%uint64(len(graveFaults))](w, w.shuffled())
				stop()
				w.checkEnd()
			})
		})
	}
}

func (w *world) runFaults(seed uint64) {
	busy, backlog, sleepy := w.declare("busy", 0, 1, 2), w.declare("backlog", 1, 2, 0), w.declare("sleepy", 2, 0, 1)
	publishing, stop := context.WithCancel(w.ctx)
	defer stop()
	w.keepPublishing(publishing, busy, 800*time.Millisecond)
	w.keepPublishing(publishing, backlog, 1500*time.Millisecond)
	w.keepPublishing(publishing, sleepy, 20*time.Second)
	w.keepConsuming(busy)
	w.keepConsuming(sleepy)

	w.overlapFaults()
	w.commit(topology.RaiseFormat{Level: format.Highest})
	w.awaitReplicated()
	graveFaults[seed%uint64(len(graveFaults))](w, w.shuffled())
	w.overlapFaults()

	stop()
	w.keepConsuming(backlog)
	w.checkEnd()
}

func (w *world) overlapFaults() {
	s := w.shuffled()
	var faults sync.WaitGroup
	for i := range 1 + w.intN(3) {
		strike, after := passingFaults[w.intN(len(passingFaults))], w.upTo(time.Second)
		faults.Go(func() {
			time.Sleep(after)
			strike(w, slices.Concat(s[i:], s[:i]))
		})
	}
	faults.Wait()
}

func (w *world) shuffled() []*server {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := slices.Clone(w.servers)
	w.random.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
	return s
}

// hold is sometimes over before anyone notices, and sometimes outlasts an incarnation.
func (w *world) hold() {
	time.Sleep(w.upTo([]time.Duration{100 * time.Millisecond, 2 * time.Second, 6 * time.Second}[w.intN(3)]))
}

func flap(w *world, s []*server) {
	for range 6 {
		heal := w.cut(s[0].id, s[1+w.intN(2)].id)
		time.Sleep(w.upTo(50 * time.Millisecond))
		heal()
		time.Sleep(w.upTo(time.Second))
	}
}

// hangDisk withdraws the node after a second, as its watchdog would.
func hangDisk(w *world, s []*server) {
	w.note("the disk of node %d hangs", s[0].id)
	s[0].hung.Store(true)
	time.Sleep(time.Second)
	defer w.isolate(s[0])()
	w.hold()
	s[0].hung.Store(false)
}

func slowDisk(w *world, s []*server) {
	w.note("the disk of node %d is slow", s[0].id)
	defer s[0].syncTime.Store(s[0].syncTime.Swap(int64(300 * time.Millisecond)))
	w.hold()
}

// fillDisk sends enough to use up the log's reserve.
func fillDisk(w *world, s []*server) {
	w.note("the disk of node %d is full", s[0].id)
	s[0].disk.SetCapacity(s[0].disk.Used())
	defer s[0].disk.SetCapacity(0)
	if p := s[0].running.Load(); p.Leased() {
		burst := p.publisher(w.catalog.Queue("/", "busy").ID)
		for range 24 {
			burst.publish(16 << 10)
			time.Sleep(w.upTo(20 * time.Millisecond))
		}
	}
	w.hold()
}

// moveReplica does what rebalancing would: it moves a copy to a spare node, or else the lead.
func moveReplica(w *world, s []*server) {
	queues := slices.SortedFunc(w.catalog.Queues(), func(a, b *topology.Queue) int { return cmp.Compare(a.ID, b.ID) })
	q := queues[w.intN(len(queues))]
	next := slices.Concat(q.Replicas[1:], q.Replicas[:1])
	for _, spare := range s {
		if !slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return r.Node == spare.id }) {
			next = slices.Insert(next, len(next)-1, topology.Replica{Node: spare.id})
		}
	}
	if len(q.Replicas) == q.Size() {
		w.commit(topology.PlaceQueue{ID: q.ID, Was: q.Replicas, Replicas: next})
	}
}

// cutPowerAtAConfirm finds out whether that confirm stood on a majority of disks. One machine stays away
// until the others have gone on without it.
func cutPowerAtAConfirm(w *world, s []*server) {
	for _, slow := range s[w.intN(3):] {
		defer slow.syncTime.Store(slow.syncTime.Swap(int64(400 * time.Millisecond)))
	}
	time.Sleep(w.upTo(time.Second))
	select {
	case <-w.record.confirms.Next():
	case <-time.After(simPatience):
		w.t.Error("nothing is confirmed")
	}
	w.cutPower(s...)
	for _, next := range s[1:] {
		next.start()
	}
	time.Sleep(historyWait + w.upTo(4*time.Second))
	s[0].start()
}

func emptyLog(w *world, s []*server) {
	s[0].kill()
	w.note("the log of node %d is emptied", s[0].id)
	s[0].disk = crashfs.New()
	s[0].start()
	w.overlapFaults()
	w.awaitReplicated()
}

func damageLog(w *world, s []*server) {
	s[0].stop()
	names, _ := s[0].disk.List("log")
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".spare") })
	name, at := names[w.intN(len(names))], w.intN(simSegmentBytes>>w.intN(6))
	w.note("node %d has damage in %s at %d", s[0].id, name, at)
	file, err := s[0].disk.Open("log/"+name, vfs.Existing)
	if err == nil {
		_, err = file.WriteAt([]byte("damage"), int64(at))
	}
	if err != nil || file.Sync() != nil {
		w.t.Fatal(err)
	}
	s[0].start()
	w.awaitReplicated()
}

// restoreOlderCopy has one node confirm what a second never sees, and then forget it.
func restoreOlderCopy(w *world, s []*server) {
	backup := s[0].disk.Copy(0)
	time.Sleep(3 * reviewEvery) // The others see it further on, and store that.
	s[1].stop()
	time.Sleep(w.upTo(3 * time.Second))
	s[0].kill()
	s[2].kill()
	w.note("node %d is restored from an older copy", s[0].id)
	s[0].disk = backup
	s[1].start()
	s[0].start()
	w.record.mayInterrupt.Store(true) // With the third node gone for long, the others refuse publishes.
	time.Sleep(historyWait + w.upTo(4*time.Second))
	s[2].start()
	w.awaitReplicated()
}

// loseMajority leaves one copy, which may be behind, and has a person accept that.
func loseMajority(w *world, s []*server) {
	w.record.mayInterrupt.Store(true)
	heal := w.isolate(s[2])
	w.hold()
	for _, lost := range s[:2] {
		lost.kill()
		lost.disk = crashfs.New()
	}
	heal()
	s[0].start()
	s[1].start()
	time.Sleep(historyWait + w.upTo(4*time.Second))
	for q := range w.catalog.Queues() {
		if !slices.ContainsFunc(s[:2], func(lost *server) bool { return !holdsCopy(q, lost.id) }) {
			w.acceptLoss(q.ID, s[w.intN(len(s))])
		}
	}
	w.awaitReplicated()
}

func holdsCopy(q *topology.Queue, node ids.Node) bool {
	return slices.ContainsFunc(q.Replicas, func(r topology.Replica) bool { return r.Node == node })
}

// acceptLoss is for a queue that must be waiting for that.
func (w *world) acceptLoss(q ids.Queue, through *server) {
	w.record.excuse(q)
	ctx, cancel := context.WithTimeout(w.ctx, simPatience)
	defer cancel()
	if accepted, err := through.running.Load().host.AcceptLoss(ctx, q, "tester"); !accepted || len(w.catalog.QueueByID(q).Losses) == 0 {
		w.t.Errorf("queue %d did not wait for a decision (%v)", q, err)
	}
}
