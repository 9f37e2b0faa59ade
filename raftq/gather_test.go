package raftq

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// gatherRun plays a leader whose commits take a millisecond. next says when a sender's next command comes,
// given when its last was answered. It returns the commands in each entry and the time spent gathering.
func gatherRun(next func(answered time.Time) time.Time) (perEntry float64, waited time.Duration) {
	const senders, entries, step = 3, 1000, 10 * time.Microsecond
	var g gathering
	var due [senders]time.Time // zero while the sender awaits its answer
	var queued []int
	now, commands := time.Unix(1, 0), 0
	for i := range due {
		due[i] = now.Add(time.Duration(i) * 400 * time.Microsecond)
	}
	advance := func() {
		now = now.Add(step)
		for i, at := range due {
			if !at.IsZero() && !at.After(now) {
				g.arrived(ids.Node(i+1), now)
				queued, due[i] = append(queued, i), time.Time{}
			}
		}
	}
	for range entries {
		for ; len(queued) == 0 || g.wait(now) > 0; advance() {
			if len(queued) > 0 {
				waited += step
			}
		}
		g.proposed(now)
		proposed := queued
		queued, commands = nil, commands+len(proposed)
		for range time.Millisecond / step {
			advance()
		}
		g.committed(now)
		for _, i := range proposed {
			due[i] = next(now)
		}
	}
	return float64(commands) / entries, waited / entries
}

func TestSendersThatComeStraightBackShareACommit(t *testing.T) {
	if perEntry, _ := gatherRun(func(answered time.Time) time.Time { return answered.Add(300 * time.Microsecond) }); perEntry < 2.9 {
		t.Errorf("an entry had %.2f commands of 3 senders", perEntry)
	}
}

func TestNobodyWaitsForSlowSenders(t *testing.T) {
	if _, waited := gatherRun(func(answered time.Time) time.Time { return answered.Add(1500 * time.Microsecond) }); waited > 0 {
		t.Errorf("an entry waited %v for senders that take longer than a commit", waited)
	}
	random := rand.New(rand.NewPCG(1, 1))
	_, waited := gatherRun(func(answered time.Time) time.Time {
		return answered.Add(time.Duration(random.ExpFloat64() * float64(2*time.Millisecond)))
	})
	if waited > 10*time.Microsecond {
		t.Errorf("an entry waited %v for senders that come at random", waited)
	}
}
