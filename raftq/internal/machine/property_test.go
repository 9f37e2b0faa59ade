package machine

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

var seeds = flag.Uint64("seeds", 300, "random histories to compare with the model")

const entriesPerHistory = 250

// TestMachineAgreesWithModel runs each history on the model, on a machine, and on a second machine
// that is often replaced by its own snapshot. Repeat one with -run 'Model/seed=7$' -seeds 8.
func TestMachineAgreesWithModel(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) { runHistory(t, seed) })
	}
}

// TestHistoriesReachEveryOutcome keeps the generator honest.
func TestHistoriesReachEveryOutcome(t *testing.T) {
	missing := map[string]bool{
		"forwarded": true, "closed by itself": true, "full window": true, "full chunk": true,
		"full chunk of delays": true, "retry": true, "taken": true,
		"long line": true, "parked with a line": true, "labelled in parts": true, "tenant at its limit": true,
	}
	for reason := range queue.Reasons {
		missing[reasonNames[reason]] = true
	}
	for seed := uint64(0); seed < 100 && len(missing) > 0; seed++ {
		q := newModel()
		g := newGenerator(seed, q)
		reached := func(name string, condition bool) {
			if condition {
				delete(missing, name)
			}
		}
		for index := range uint64(entriesPerHistory) {
			e := g.entry()
			e.encode(index + 1)
			q.apply(e)
			reached("full chunk of delays", len(q.delayed) > chunkMessages)
			reached("retry", slices.ContainsFunc(q.delayed, func(m *modelMessage) bool { return m.Returns > 1 }))
			reached("taken", slices.ContainsFunc(q.held, func(m *modelMessage) bool { return m.taken }))
			reached("long line", q.counts().Waiting > chunkMessages)
			reached("parked with a line", slices.ContainsFunc(q.parked, func(m *modelMessage) bool { return m.turn > 0 && q.counts().Waiting > 0 }))
			reached("labelled in parts", q.unlabelled.after > 0)
			reached("tenant at its limit", len(q.ready) > 0 && !q.hasRoom(q.ready[0].tenant))
			reached("full window", len(q.letters) > maxCarried)
			reached("full chunk", len(q.ready) > chunkMessages && q.settings.MaxPriority == 0)
		}
		reached("forwarded", q.forwarded > 0)
		reached("closed by itself", q.closed && !q.byRequest)
		for reason, count := range q.totals.Discarded {
			reached(reasonNames[reason], count > 0)
		}
	}
	if len(missing) > 0 {
		t.Errorf("no history reached %v", missing)
	}
}

func runHistory(t *testing.T, seed uint64) {
	q, steady, restarted := newModel(), New(), New()
	g := newGenerator(seed, q)
	var index uint64
	for range entriesPerHistory {
		index += pick[uint64](g, 1, 1, 1, 3)
		e := g.entry()
		entry, before := e.encode(index), steady.Senders()
		q.apply(e)
		for _, m := range []*Machine{steady, restarted} {
			mustApply(t, m, index, entry)
			if problem := q.compare(t, m); problem != "" {
				t.Fatalf("after entry %d (restored: %v): %s\nsettings: %+v\nentry: %+v", index, m == restarted, problem, q.settings, e)
			}
			checkConservation(t, m)
		}
		checkChanged(t, steady, before)
		if g.oneIn(10) {
			if !bytes.Equal(steady.Snapshot(), restarted.Snapshot()) {
				t.Fatalf("after entry %d the two machines write different snapshots", index)
			}
			restarted = restored(t, restarted)
		} else if g.oneIn(10) {
			restarted.Trim()
		}
		if q.closed && g.oneIn(10) {
			return
		}
	}
}

func checkChanged(t *testing.T, m *Machine, before []Progress) {
	changed, after := m.TakeChanged(nil), m.Senders()
	for _, p := range slices.Concat(before, after) {
		if slices.Contains(before, p) != slices.Contains(after, p) && !slices.Contains(changed, p.Sender.Node) {
			t.Fatalf("progress went from %+v to %+v, but TakeChanged names only %v", before, after, changed)
		}
	}
	if again := m.TakeChanged(nil); len(again) > 0 {
		t.Fatalf("TakeChanged names %v a second time", again)
	}
}

// compare returns the first thing that m shows differently from the model, or "".
func (q *model) compare(t *testing.T, m *Machine) string {
	var progress []Progress
	var engaged []ids.Sender
	for _, s := range q.liveSenders() {
		progress = append(progress, Progress{Sender: s.id, Applied: s.applied, EventsSeen: s.seen, LastEvent: uint64(len(s.events))})
		for _, after := range []uint64{s.seen, (s.seen + uint64(len(s.events))) / 2} {
			if got, want := eventsAfter(t, m, s.id.Node, after), s.events[after:]; !slices.Equal(got, want) {
				return differ(fmt.Sprintf("events of %v", s.id), got, want)
			}
		}
		if slices.ContainsFunc(q.consumers, func(c *modelConsumer) bool { return c.sender == s }) ||
			slices.ContainsFunc(q.held, func(m *modelMessage) bool { return m.holder == s }) || q.forwarder() == s {
			engaged = append(engaged, s.id)
		}
	}
	closed, byRequest := m.Closed()
	needsCourier := len(q.letters) > 0 && q.forwarder() == nil && q.retryAt <= q.now
	switch {
	case !slices.Equal(m.Senders(), progress):
		return differ("senders", m.Senders(), progress)
	case !slices.Equal(m.Engaged(), engaged):
		return differ("engaged senders", m.Engaged(), engaged)
	case m.Counts() != q.counts():
		return differ("counts", m.Counts(), q.counts())
	case m.Forwarded() != q.forwarded:
		return differ("forwarded", m.Forwarded(), q.forwarded)
	case !slices.Equal(liveRuns(m), q.live()):
		return differ("live runs", liveRuns(m), q.live())
	case closed != q.closed || byRequest != q.byRequest:
		return differ("closed, by request", []bool{closed, byRequest}, []bool{q.closed, q.byRequest})
	case m.NeedsForwarder() != needsCourier:
		return differ("needs a forwarder", m.NeedsForwarder(), needsCourier)
	case m.Configured() != q.version || m.ColdStart() != q.coldStart:
		return differ("versions", []ids.Version{m.Configured(), m.ColdStart()}, []ids.Version{q.version, q.coldStart})
	}
	if want := q.labelsItem(3).labels; q.labelling() {
		if got := m.Unlabelled(3, math.MaxInt); got.covered != want.covered || !slices.Equal(got.Messages, want.Messages) {
			return differ("requests for labels", *got, want)
		}
	}
	return q.compareDeadline(m)
}

func differ[T any](what string, got, want T) string {
	return fmt.Sprintf("%s differ\nmachine: %+v\nmodel:   %+v", what, got, want)
}

// compareDeadline allows an early deadline, but not one that has passed: the leader would spin on it.
func (q *model) compareDeadline(m *Machine) string {
	next := q.expiry()
	for _, msg := range q.ready {
		next = min(next, msg.deadline)
	}
	for _, msg := range q.delayed {
		next = min(next, msg.due)
	}
	if q.retryAt > q.now {
		next = min(next, q.retryAt)
	}
	got, ok := m.Deadline()
	if ok && got <= q.wall || next != modelNever && (!ok || got-q.wall > next-q.now) {
		return differ("milliseconds to the deadline", got-q.wall, next-q.now)
	}
	return ""
}

func (q *model) counts() queue.Counts {
	c, held := q.totals, slices.DeleteFunc(slices.Clone(q.held), func(m *modelMessage) bool { return m.parked })
	c.Parked, c.ParkedBytes = uint64(len(q.allParked())), bodyBytes(q.allParked())
	q.countLabels(&c)
	c.Ready, c.Unacknowledged, c.DeadLetters = uint64(len(q.ready)), uint64(len(held)), uint64(len(q.letters))
	c.ReadyBytes, c.UnacknowledgedBytes, c.Consumers = bodyBytes(q.ready), bodyBytes(held), uint64(len(q.consumers))
	c.Delayed, c.DelayedBytes = uint64(len(q.delayed)), bodyBytes(q.delayed)
	if len(q.ready) > 0 {
		c.OldestReadyAt = q.wall - (q.now - slices.MinFunc(q.ready, byDue).due)
	}
	for _, m := range slices.Concat(q.ready, q.delayed, held) {
		if m.meta.Persistent {
			c.Persistent++
		}
	}
	return c
}

func (q *model) live() (runs []run) {
	var all []queue.Record
	for _, m := range q.all() {
		if all = append(all, queue.Record{ID: m.ID, Size: m.Size}); m.Annotations.Size > 0 {
			all = append(all, m.Annotations)
		}
	}
	slices.SortFunc(all, func(a, b queue.Record) int { return cmp.Compare(a.ID, b.ID) })
	for _, m := range all {
		if end := len(runs) - 1; end >= 0 && runs[end].start+queue.MessageID(runs[end].length) == m.ID {
			runs[end].length += m.Size
		} else {
			runs = append(runs, run{m.ID, m.Size})
		}
	}
	return runs
}
