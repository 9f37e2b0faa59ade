package machine

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	stored "github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// twins applies each batch to a machine, and to one that is restored from its snapshot first.
type twins struct {
	*Machine
	t        *testing.T
	settings queue.Settings
	entries  [][]byte
	seen     uint64
}

func (r *twins) apply(now int64, fill func(*Batch)) (events []Event) {
	b, index := Batch{Format: format.Highest}, uint64(len(r.entries)+1)
	fill(&b)
	entry := AppendConfigure(AppendHeader(nil, Header{Format: format.Highest, Now: now}), format.Highest, 1, r.settings)
	entry = append(entry, b.Seal(BatchHeader{Sender: ids.Sender{Node: 1, Incarnation: 1}, Sequence: index, EventsSeen: r.seen})...)
	r.entries = append(r.entries, entry)
	other, err := Restore(r.Snapshot())
	if err != nil || r.Apply(index, entry) != nil || other.Apply(index, entry) != nil || !bytes.Equal(other.Snapshot(), r.Snapshot()) {
		r.t.Fatalf("the replicas differ at entry %d: %v", index, err)
	}
	for encoded := r.AppendEvents(nil, 1, r.seen); len(encoded) > 0; r.seen++ {
		var e Event
		encoded, _ = NextEvent(encoded, &e)
		events = append(events, e)
	}
	return events
}

func (r *twins) keyOf(id queue.MessageID) string {
	payload, _, _ := OpenRecord(r.entries[id.Index()-1][id.Offset():])
	var m stored.Stored
	if err := m.Decode(payload); err != nil {
		r.t.Fatal(err)
	}
	return string(m.Key)
}

func TestAStoreKeepsTheLatestOfEachKey(t *testing.T) {
	const most = 40
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := twins{Machine: New(), t: t, settings: queue.Settings{Store: true, MaxLength: queue.LimitOf(most)}}
		words := func(from ...string) (all []string) {
			for range 1 + random.IntN(3) {
				all = append(all, from[random.IntN(len(from))])
			}
			return all
		}
		expiries := map[string]int64{}
		for now := range int64(300) {
			maps.DeleteFunc(expiries, func(_ string, at int64) bool { return at <= now })
			key, ttl, body := strings.Join(words("", "a", "a-", "ab", "b"), "."), 1+random.Int64N(400), make([]byte, random.IntN(5))
			_, known := expiries[key]
			refused := len(body) > 0 && !known && len(expiries) == most
			if delete(expiries, key); len(body) > 0 && !refused {
				expiries[key] = now + ttl
			}
			pattern := strings.Join(words("", "a", "ab", "*", "*"), ".") + []string{"", ".#"}[random.IntN(2)]
			matcher := regexp.MustCompile("^" + strings.NewReplacer(".#", `(\..*)?`, ".", `\.`, "*", `[^.]*`).Replace(pattern) + "$")
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(expiries)), func(key string) bool { return !matcher.MatchString(key) })
			var got []string
			for _, e := range r.apply(now, func(b *Batch) {
				b.Publish(queue.Meta{BodySize: uint32(len(body)), TTL: queue.LimitOf(uint64(ttl))}, (&stored.Stored{Message: stored.Message{Key: []byte(key)}}).AppendHead(nil), body)
				b.Match(1, pattern, 0)
			}) {
				if refused = refused != (e.Kind == NotStored); e.Kind == Listed {
					got = append(got, r.keyOf(e.Delivery.ID))
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) || refused {
				t.Fatalf("seed %d at %d: %q matches %q, want %q; a wrong refusal: %t", seed, now, pattern, got, want, refused)
			}
			var live []string
			for id := range r.Live() {
				live = append(live, r.keyOf(id))
			}
			c := r.Counts()
			if slices.Sort(live); !slices.Equal(live, slices.Sorted(maps.Keys(expiries))) || c.Published != c.Ready+c.Acknowledged+c.Discarded[queue.Expired]+c.Discarded[queue.Overflowed] {
				t.Fatalf("seed %d at %d: the bodies of %q are kept, for %v, and the counts are %+v", seed, now, live, expiries, c)
			}
		}
	}
}

func TestAPublishIsKnownAgainUntilItIsForgotten(t *testing.T) {
	r := twins{Machine: New(), t: t, settings: queue.Settings{MaxLength: queue.LimitOf(4), Overflow: queue.RejectPublish}}
	step := func(now int64, want uint64, fill func(*Batch), keys ...byte) {
		t.Helper()
		r.apply(now, func(b *Batch) {
			fill(b)
			for _, key := range keys {
				b.Publish(queue.Meta{Once: queue.Key{key}}, nil, nil)
			}
		})
		if got := r.Counts().Ready; got != want {
			t.Fatalf("%d messages, want %d", got, want)
		}
	}
	nothing, week := func(*Batch) {}, queue.OnceFor.Milliseconds()
	step(0, 2, nothing, 1, 2, 1)
	step(1, 3, func(b *Batch) { b.Forget(queue.Key{1}) }, 1, 2)
	step(2, 4, nothing, 3, 4)
	step(week, 1, func(b *Batch) { b.Purge(1) }, 1, 2, 3, 4) // Only the one that was refused is new.
	step(week+1, 2, nothing, 1, 2, 3, 4)
}
