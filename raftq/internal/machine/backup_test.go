package machine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// refill is a new queue that takes a backup.
type refill struct {
	*Machine
	t        *testing.T
	now      int64
	sequence uint64
}

func (r *refill) apply(items []byte) {
	mustApply(r.t, r.Machine, r.index+1, append(AppendHeader(nil, Header{Format: format.Second, Now: r.now}), items...))
}

func (r *refill) send(add func(*Batch)) {
	batch := Batch{Format: format.Second}
	add(&batch)
	r.sequence++
	r.apply(batch.Seal(BatchHeader{Sender: ids.Sender{Node: 1, Incarnation: 1}, Sequence: r.sequence}))
}

// restoreFrom sends the items from one position up to another.
func (r *refill) restoreFrom(keys []queue.Accepted, saved []queue.Saved, payload func(queue.Saved) []byte, from, upTo int) {
	const source = 7
	r.send(func(b *Batch) { b.Restore(1, queue.RestoreStep{Source: source, Claim: true}) })
	for i := from; i < upTo; i++ {
		if i < len(keys) {
			r.send(func(b *Batch) {
				b.Restore(1, queue.RestoreStep{Source: source, Position: uint64(i), Keys: keys[i : i+1]})
			})
			continue
		}
		s := saved[i-len(keys)]
		meta := queue.Meta{Delay: uint64(s.DueAt), DelayIsTime: true, Restored: &queue.Restored{
			Source: source, Position: uint64(i), State: s.State, Reason: s.Reason, Returns: s.Returns,
		}}
		if s.ExpiresAt != 0 {
			meta.TTL = queue.LimitOf(uint64(s.ExpiresAt - max(r.now, s.DueAt)))
		}
		r.send(func(b *Batch) { b.Publish(meta, nil, payload(s)) })
	}
}

// Whatever a history leaves, a new queue that is given it holds the same, however often items are repeated or skipped.
func TestRestoredQueueHoldsWhatWasSaved(t *testing.T) {
	states := map[queue.State]bool{}
	for seed := range *seeds {
		q, m, entries := newModel(), New(), map[uint64][]byte{}
		g := newGenerator(seed, q)
		for index := uint64(1); index < 20+seed%entriesPerHistory && !q.closed; index++ {
			e := g.entry()
			entries[index] = e.encode(index)
			q.apply(e)
			mustApply(t, m, index, entries[index])
		}
		keys, saved := m.Accepted(), slices.Collect(m.Saved())
		if uint64(len(saved)) != m.messages() {
			t.Fatalf("seed %d: %d of %d messages are saved", seed, len(saved), m.messages())
		}
		// These would leave as soon as their holders did.
		saved = slices.DeleteFunc(saved, func(s queue.Saved) bool {
			return s.ExpiresAt != 0 && s.ExpiresAt <= m.clock.wall || s.DueAt > horizon/2 || s.ExpiresAt > horizon/2
		})
		payload := func(s queue.Saved) []byte {
			payload, _, _ := OpenRecord(entries[s.ID.Index()][s.ID.Offset():])
			return payload
		}
		settings := m.settings
		settings.MaxLength, settings.MaxLengthBytes, settings.MessageTTL, settings.DeadLetters = queue.Limit{}, queue.Limit{}, queue.Limit{}, true
		r, items := &refill{Machine: New(), t: t, now: m.clock.wall}, len(keys)+len(saved)
		r.apply(AppendConfigure(nil, format.Second, 1, settings))
		r.restoreFrom(keys, saved, payload, 0, items/2)
		r.restoreFrom(keys, saved, payload, items/2+1, items)
		r.Machine = restored(t, r.Machine)
		r.restoreFrom(keys, saved, payload, items/3, items)
		checkConservation(t, restored(t, r.Machine))

		describe := func(all []queue.Saved) (lines []string) {
			for _, s := range all {
				states[s.State] = true
				lines = append(lines, fmt.Sprint(s.State, s.Reason, s.Returns, s.DueAt, s.ExpiresAt))
			}
			return lines
		}
		if got, want := describe(slices.Collect(r.Saved())), describe(saved); !slices.Equal(got, want) {
			t.Fatalf("seed %d: restored\n%q, want\n%q", seed, got, want)
		}
		if !slices.Equal(r.Accepted(), keys) {
			t.Fatalf("seed %d: it remembers %v, want %v", seed, r.Accepted(), keys)
		}
	}
	if len(states) != 4 {
		t.Errorf("the histories reached only the states %v", states)
	}
}
