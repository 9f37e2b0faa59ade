package faults

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// BurstBytes fills enough segments of the log for the queues to snapshot and drop their entries.
const BurstBytes = 200 << 20

func (k *strike) kill(nodes ...*testbed.Node) {
	k.expose(nodes...)
	for _, n := range nodes {
		n.Freeze() // So that none reacts to the death of another.
	}
	for _, n := range nodes {
		n.Kill()
	}
}

func (k *strike) killOne() error {
	k.kill(k.victim)
	if err := k.hold(k.others...); err != nil {
		return err
	}
	return k.victim.Start()
}

func (k *strike) killTwo() error {
	k.expose(k.others[1])
	k.kill(k.victim, k.others[0])
	time.Sleep(k.upTo(longestHold))
	if err := k.victim.Start(); err != nil {
		return err
	}
	if err := k.AwaitProgress(k.victim, k.others[1]); err != nil {
		return err
	}
	return k.others[0].Start()
}

// killAll brings back a majority first, which must work without the last node.
func (k *strike) killAll() error {
	k.kill(k.Cluster.Nodes()...)
	for _, n := range k.others {
		time.Sleep(k.upTo(time.Second))
		if err := n.Start(); err != nil {
			return err
		}
	}
	if err := k.AwaitProgress(k.others...); err != nil {
		return err
	}
	return k.victim.Start()
}

func (k *strike) restart() error {
	k.expose(k.victim)
	if err := k.victim.Stop(); err != nil {
		return err
	}
	if err := k.AwaitProgress(k.others...); err != nil {
		return err
	}
	return k.victim.Start()
}

func (k *strike) freeze() error {
	k.expose(k.victim)
	k.victim.Freeze()
	defer k.victim.Thaw()
	return k.hold(k.others...)
}

// killDeclaring kills within the few milliseconds that a declare or delete takes.
func (k *strike) killDeclaring() error {
	seen := len(k.Load.History().Events)
	if !poll(100*time.Microsecond, func() bool {
		return slices.ContainsFunc(k.Load.History().Events[seen:], func(e history.Event) bool { return e.Kind == history.Changing })
	}) {
		return errors.New("no client declared a queue")
	}
	time.Sleep(k.upTo(3 * time.Millisecond))
	return k.killOne()
}

// killCompacting kills as the victim gives up a segment. The backlog has live messages
// in each, so the log is then in the middle of snapshots and compaction.
func (k *strike) killCompacting() error {
	segments, err := Segments(k.victim)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var burst sync.WaitGroup
	burst.Go(func() { k.Load.Burst(ctx, k.others[0].Index(), 5*BurstBytes) })
	retired := poll(5*time.Millisecond, func() bool {
		before := segments
		segments, _ = Segments(k.victim) // A running node always has one.
		return slices.ContainsFunc(before, func(path string) bool { return !slices.Contains(segments, path) })
	})
	cancel()
	burst.Wait()
	if !retired {
		return errors.New("the log kept all its segments through a burst that consumers drained")
	}
	return k.killOne()
}

// killCatchingUp leaves the victim behind the others' snapshots, and kills it again as it fetches them.
func (k *strike) killCatchingUp() error {
	k.kill(k.victim)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	k.Load.Burst(ctx, k.others[0].Index(), BurstBytes)
	if err := k.startAndWait(); err != nil {
		return err
	}
	time.Sleep(k.upTo(300 * time.Millisecond))
	return k.killOne()
}

func (k *strike) startAndWait() error {
	if err := k.victim.Start(); err != nil {
		return err
	}
	return k.victim.AwaitReady()
}

// jumpClock exposes nobody: no client should notice, and no message come early.
func (k *strike) jumpClock() error {
	offsets := []time.Duration{time.Hour, -time.Hour}
	if k.random.IntN(2) == 0 {
		slices.Reverse(offsets)
	}
	for _, offset := range offsets {
		k.note("the clock of %s is off by %s", k.victim.Name(), offset)
		if err := k.victim.ShiftClock(offset); err != nil {
			return err
		}
		if err := k.AwaitProgress(k.Cluster.Nodes()...); err != nil {
			return err
		}
	}
	return k.victim.ShiftClock(0)
}
