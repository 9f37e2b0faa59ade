package transfer

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/message"
)

// world is a source and a destination that fails, refuses and answers out of order as a seed decides.
type world struct {
	t      *testing.T
	random *rand.Rand
	wake   func()
	body   []byte

	total, taken, acknowledged uint64
	stored                     map[uint64]bool // by tag
	waiting                    map[uint64]uint64
	refuses, stalled           bool
	opened, closed             int
}

var errBroken = errors.New("broken")

func (w *world) chance(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) Take(_ context.Context, into []Delivery, maxCount, maxBytes int) ([]Delivery, error) {
	for n := w.random.IntN(maxCount + 1); n > 0 && maxBytes > 0 && w.taken < w.total; n, maxBytes = n-1, maxBytes-len(w.body) {
		w.taken++
		into = append(into, Delivery{Message: message.Message{Body: w.body}, Tag: w.taken})
	}
	if w.wake(); w.taken == w.total {
		return into, io.EOF
	}
	return into, nil
}

func (w *world) Ack(tags []uint64) {
	for _, tag := range tags {
		if w.acknowledged++; tag != w.acknowledged || !w.stored[tag] {
			w.t.Fatalf("%d was acknowledged in place %d, and is stored: %t", tag, w.acknowledged, w.stored[tag])
		}
	}
}

func (w *world) Send(d *Delivery, token uint64) (bool, error) {
	switch {
	case w.stalled:
		w.waiting[token] = d.Tag
		return true, nil
	case w.chance(50):
		return false, errBroken
	case w.chance(10):
		return false, nil
	case w.stored[d.Tag] && !d.Redelivered:
		w.t.Fatalf("%d is sent again without the mark", d.Tag)
	case !w.refuses && d.Tag > 1 && !w.stored[d.Tag-1]:
		w.t.Fatalf("%d has passed the message before it", d.Tag)
	}
	w.waiting[token], w.stored[d.Tag] = d.Tag, w.stored[d.Tag] || !w.refuses || w.chance(2)
	return true, nil
}

func (w *world) Outcomes(_ context.Context, into []Outcome) ([]Outcome, error) {
	if w.stalled {
		return into, nil
	}
	for token := uint64(0); token <= w.total; token++ {
		if tag, ok := w.waiting[token]; ok && w.chance(2) {
			into = append(into, Outcome{token, w.stored[tag]})
			delete(w.waiting, token)
		}
	}
	if w.wake(); w.chance(20) {
		return into, errBroken
	}
	return into, nil
}

func (w *world) Blocked() string       { return "" }
func (w *world) Close(context.Context) { w.closed++ }

func newWorld(t *testing.T, seed uint64) (*world, *Transfer) {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), total: 200, stored: map[uint64]bool{}, refuses: seed%2 == 0}
	return w, &Transfer{
		Window:     1 + w.random.IntN(30),
		OpenSource: func(context.Context, func()) (Source, error) { w.opened++; return w, nil },
		OpenDestination: func(_ context.Context, wake func()) (Destination, error) {
			if w.opened > 0 && w.chance(2) {
				return nil, errBroken
			}
			w.wake, w.waiting, w.opened = wake, map[uint64]uint64{}, w.opened+1
			return w, nil
		},
		Retry:   func(context.Context, error) bool { return true },
		Observe: func(Progress) {},
	}
}

func TestNothingIsAcknowledgedBeforeItIsStored(t *testing.T) {
	for seed := range uint64(300) {
		w, transfer := newWorld(t, seed)
		if err := transfer.Run(t.Context(), t.Context()); err != nil || w.acknowledged != w.total || w.opened != w.closed {
			t.Fatalf("seed %d: %v, with %d acknowledged, %d ends opened and %d closed", seed, err, w.acknowledged, w.opened, w.closed)
		}
	}
}

func TestAStopFinishesWhatWasTaken(t *testing.T) {
	for seed := range uint64(50) {
		w, transfer := newWorld(t, seed)
		stop, ask := context.WithCancel(t.Context())
		transfer.Observe = func(Progress) {
			if w.taken > 20 {
				ask()
			}
		}
		if err := transfer.Run(t.Context(), stop); err != nil || w.acknowledged != w.taken || w.taken == w.total {
			t.Fatalf("seed %d: %v, with %d of %d acknowledged", seed, err, w.acknowledged, w.taken)
		}
		ask()
	}
}

func TestAStalledDestinationBoundsTheBytesHeld(t *testing.T) {
	w, transfer := newWorld(t, 1)
	w.stalled, w.body, transfer.Window = true, make([]byte, 1<<20), 1000
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	transfer.Observe = func(p Progress) {
		if p.Pending >= maxWindowBytes/len(w.body) {
			cancel()
		}
	}
	if err := transfer.Run(ctx, ctx); !errors.Is(err, context.Canceled) || int(w.taken) != maxWindowBytes/len(w.body) {
		t.Errorf("it took %d messages of 1 MiB, and ended with %v", w.taken, err)
	}
}
