package sender

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

var me = ids.Sender{Node: 1, Incarnation: 1}

// bench joins one sender to a real state machine, over a wire that the test works by hand.
type bench struct {
	*testing.T
	Host    // for the methods that no test here needs
	pool    *Pool
	sender  *Sender
	machine *machine.Machine
	index   uint64
	term    uint64
	told    uint64
	ended   error

	commands  []Commands
	events    []Events
	outcomes  []queue.Outcome
	tokens    []uint64
	delivered []queue.MessageID
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, machine: machine.New(), term: 1}
	b.pool = NewPool(b)
	b.sender = b.pool.Sender(7, me)
	return b
}

func (b *bench) Ended(ID) error { return b.ended }

func (*bench) Format() format.Level { return format.Highest }

func (*bench) AwaitsAcks(ids.Queue) bool { return false }

func (b *bench) Epoch(ids.Queue) ids.Version { return 0 }

func (b *bench) Send(_ ID, _ ids.Node, commands Commands) bool {
	b.commands = append(b.commands, commands)
	return true
}

func (b *bench) Locate(ids.Queue) { b.sender.LeaderFound(2) }

func (b *bench) Published(tokens []uint64, outcome queue.Outcome) {
	for _, token := range tokens {
		b.tokens, b.outcomes = append(b.tokens, token), append(b.outcomes, outcome)
	}
}

func (b *bench) Deliver(deliveries []queue.Delivery) {
	for _, d := range deliveries {
		b.delivered = append(b.delivered, d.ID)
	}
}

func (b *bench) Cancelled(error) {}
func (b *bench) Activated(bool)  {}

func (b *bench) publish(token uint64) {
	b.sender.Publish(queue.Meta{BodySize: 1}, nil, []byte{1}, b, token)
}

// commit applies the oldest commands on the wire, and answers as a leader does.
func (b *bench) commit() {
	commands := b.commands[0]
	b.commands = b.commands[1:]
	b.index++
	entry := slices.Concat(machine.AppendHeader(nil, machine.Header{Now: 1}), slices.Concat(commands.Batches...))
	if err := b.machine.Apply(b.index, entry); err != nil {
		b.Fatal(err)
	}
	if commands.Resume {
		b.told = commands.EventsSeen
	}
	p, _ := b.machine.Progress(me.Node)
	after := min(max(b.told, p.EventsSeen), p.LastEvent)
	b.told = p.LastEvent
	b.events = append(b.events, Events{
		Leader: 2, Term: b.term, Applied: p.Applied, After: after, Last: p.LastEvent, Encoded: b.machine.AppendEvents(nil, me.Node, after),
	})
}

func (b *bench) answer(i int) error {
	events := b.events[i]
	b.events = slices.Delete(b.events, i, i+1)
	return b.sender.Receive(events)
}

// settle works the wire, faultlessly, until nothing moves.
func (b *bench) settle() {
	for range 2 { // The first round may only find the leader.
		b.sender.sendDue()
	}
	for len(b.commands)+len(b.events) > 0 {
		for len(b.commands) > 0 {
			b.commit()
		}
		for len(b.events) > 0 {
			if err := b.answer(0); err != nil {
				b.Fatal(err)
			}
		}
		b.sender.sendDue()
	}
}

func TestEachPublishIsStoredConfirmedAndDeliveredOnceOnAFaultyWire(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			b, random := newBench(t), rand.New(rand.NewPCG(seed, 0))
			b.sender.Consume(queue.ConsumerOptions{Limit: 1000}, b, nil)
			var want []uint64
			for range 500 {
				switch step := random.IntN(12); {
				case step < 3:
					want = append(want, uint64(len(want)))
					b.publish(want[len(want)-1])
				case step < 5:
					b.sender.sendDue()
				case step < 7 && len(b.commands) > 0:
					b.commit()
				case step < 9 && len(b.events) > 0:
					if err := b.answer(0); err != nil {
						t.Fatal(err)
					}
				case step == 9 && len(b.commands) > 0:
					b.commands = b.commands[1:]
				case step == 10 && len(b.events) > 0:
					b.events = b.events[1:]
				case step == 11:
					b.term++
					b.sender.LeaderLost(2)
				}
			}
			b.sender.LeaderFound(2)
			b.settle()
			if !slices.Equal(b.tokens, want) || slices.Max(b.outcomes) != queue.Stored {
				t.Errorf("confirmed %v as %v, want %d stored in order", b.tokens, b.outcomes, len(want))
			}
			if got := b.machine.Counts().Published; got != uint64(len(want)) {
				t.Errorf("the queue took %d publishes of %d", got, len(want))
			}
			if !slices.IsSorted(b.delivered) || len(slices.Compact(slices.Clone(b.delivered))) != len(want) || len(b.delivered) != len(want) {
				t.Errorf("delivered %v, want %d in order", b.delivered, len(want))
			}
		})
	}
}

func TestAckWaitsForCompanyOnlyWhileCreditIsAmple(t *testing.T) {
	for _, c := range []struct {
		limit     uint32
		held      int
		wantsWait bool
	}{{1, 1, false}, {2*fewHeld - 1, 1, false}, {2 * fewHeld, fewHeld, true}, {1000, fewHeld + 1, false}} {
		b := newBench(t)
		b.sender.Consume(queue.ConsumerOptions{Limit: c.limit}, b, nil)
		for range c.held {
			b.publish(0)
		}
		b.settle()
		b.pool.timer = time.NewTimer(time.Hour) // The test ends the wait itself.
		b.sender.Settle(queue.Ack, b.delivered[:1])
		b.settle()
		if waited := b.machine.Counts().Acknowledged == 0; waited != c.wantsWait {
			t.Errorf("limit %d with %d held: the ack waited = %t", c.limit, c.held, waited)
		}
		b.pool.endLingering()
		b.settle()
		if got := b.machine.Counts().Acknowledged; got != 1 {
			t.Errorf("limit %d with %d held: %d acks arrived in the end", c.limit, c.held, got)
		}
	}
}

func TestALingeringAckIsSentByTheTimer(t *testing.T) {
	b := newBench(t)
	b.sender.Consume(queue.ConsumerOptions{Limit: 1000}, b, nil)
	b.publish(0)
	b.settle()
	b.sender.Settle(queue.Ack, b.delivered)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for b.machine.Counts().Acknowledged == 0 {
		if ctx.Err() != nil {
			t.Fatal("the ack was never sent")
		}
		time.Sleep(time.Millisecond)
		b.settle()
	}
}

func TestAQueueThatForgotCommandsIsNoticed(t *testing.T) {
	b := newBench(t)
	b.publish(0)
	b.settle()
	if err := b.sender.Receive(Events{Leader: 2, Term: 9}); !errors.Is(err, ErrHistoryLost) {
		t.Fatalf("got %v", err)
	}
}

func TestAnEndAnswersEverythingThatWaits(t *testing.T) {
	for cause, want := range map[error]queue.Outcome{queue.ErrGone: queue.Unroutable, queue.ErrIncarnationEnded: queue.Unknown} {
		b := newBench(t)
		var answer error
		b.publish(0)
		b.sender.Flush(func(err error) { answer = err })
		b.ended = cause
		b.pool.Review(b.sender)
		b.publish(1)
		b.sender.sendDue()
		if !slices.Equal(b.outcomes, []queue.Outcome{want, want}) || !errors.Is(answer, cause) {
			t.Errorf("after %q: outcomes %v, flush %v", cause, b.outcomes, answer)
		}
	}
}
