package machine

import (
	"bytes"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// FuzzRestoreAndApply applies any bytes to whatever state any bytes restore. Neither may panic,
// a refused entry must change nothing, and an accepted one must leave a state that restores.
func FuzzRestoreAndApply(f *testing.F) {
	for seed := range uint64(12) {
		q, m := newModel(), New()
		g := newGenerator(seed, q)
		g.bursts = false
		for index := uint64(1); index <= 60; index++ {
			e := g.entry()
			entry := e.encode(index)
			if index%10 == 0 {
				f.Add(m.Snapshot(), entry)
			}
			q.apply(e)
			mustApply(f, m, index, entry)
		}
	}
	f.Fuzz(func(t *testing.T, snapshot, entry []byte) {
		m, err := Restore(snapshot)
		sound := err != nil // A made-up snapshot may list one message twice.
		if sound {
			m = New()
		}
		before := m.Snapshot()
		if err := m.Apply(m.index+1, entry); err != nil && !bytes.Equal(m.Snapshot(), before) {
			t.Fatalf("the state changed although the entry was refused: %v", err)
		}
		observe(t, m)
		if again := restored(t, m); sound && again.Counts() != m.Counts() {
			t.Fatal(differ("counts after a restore", again.Counts(), m.Counts()))
		}
		_ = m.Apply(m.index+1, stirringEntry(m)) // Refused only if the indexes have run out.
		observe(t, m)
		_, _, _ = OpenRecord(entry)
		_, _ = PeekBatch(entry)
		_, _ = NextEvent(entry, new(Event))
	})
}

// observe calls every method that reads a machine.
func observe(t *testing.T, m *Machine) {
	for _, progress := range m.Senders() {
		eventsAfter(t, m, progress.Sender.Node, progress.EventsSeen)
	}
	m.Deadline()
	m.Engaged()
	m.Lines(2, m.clock.wall)
	if m.Labelling() {
		m.Unlabelled(2, 100)
	}
	liveRuns(m)
	m.Trim()
}

// stirringEntry moves every message: time passes, all senders end, and a new one consumes.
func stirringEntry(m *Machine) []byte {
	e := testEntry{header: Header{Now: m.clock.wall + 1<<40}}
	for _, progress := range m.Senders() {
		e.items = append(e.items, testItem{kind: itemEndSender, batch: BatchHeader{Sender: progress.Sender}})
	}
	e.header.Leader.Node, e.header.Leader.Incarnation = 99, 1<<63
	e.items = append(e.items, testItem{
		kind: itemBatch, batch: BatchHeader{Sender: e.header.Leader, Sequence: 1},
		commands: []testCommand{{op: opConsume, options: queue.ConsumerOptions{Limit: 1 << 20}}, {op: opPublish}},
	})
	return e.encode(m.index + 1)
}
