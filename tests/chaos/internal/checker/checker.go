package checker

import (
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

const (
	// Patience is the longest pause that is not a stall. It is far above any failover, because
	// the checker judges whether the broker goes on, not how fast.
	Patience = 15 * time.Second
	// lag is how much later a client may notice the end of its connection than the harness
	// notices the node's recovery, or than another client sees the consequence.
	lag = 3 * time.Second
)

// An Anomaly is one broken promise.
type Anomaly struct {
	Kind Kind
	At   time.Duration
	Text string
}

func (a Anomaly) String() string {
	return fmt.Sprintf("%s at %.3fs: %s", a.Kind, a.At.Seconds(), a.Text)
}

// Kind is a kind of anomaly.
type Kind string

// The anomalies.
const (
	Lost           Kind = "lost message"
	LostDeadLetter Kind = "lost dead letter"
	Phantom        Kind = "phantom message"
	Corrupt        Kind = "corrupt message"
	Unmarked       Kind = "repeat without redelivered"
	Duplicate      Kind = "repeat without a cause"
	Early          Kind = "message before its time"
	LetThrough     Kind = "duplicate let through"
	Reordered      Kind = "reordering"
	KeyShared      Kind = "key with two consumers"
	Starved        Kind = "starved tenant"
	Unanswered     Kind = "unanswered publish"
	Misrouted      Kind = "routable publish returned"
	Stalled        Kind = "stall"
	Disturbed      Kind = "client disturbed"
	Diverged       Kind = "readers of a stream differ"
	Disagreement   Kind = "disagreement on topology"
)

// Check judges the history of a run that ended with its faults healed and its queues drained.
func Check(h history.History) []Anomaly {
	r := read(h)
	r.checkPublishes()
	r.checkLosses()
	r.checkReads()
	r.checkReadsStay()
	r.checkDevicesServed()
	r.checkDevices()
	r.checkDeliveries()
	r.checkRepeats()
	r.checkOrder()
	r.checkAccounts()
	r.checkTenants()
	r.checkTimes()
	r.checkKeys()
	r.checkReplays()
	r.checkStalls()
	r.checkDisturbances()
	r.checkTopology()
	return r.anomalies
}

// Outstanding counts the answers and messages that clients still wait for. A run has drained
// when there are none.
func Outstanding(h history.History) int {
	r := read(h)
	r.checkLosses()
	r.checkReadsStay()
	r.checkDevicesServed()
	count := len(r.anomalies)
	for _, p := range r.publishes {
		if p.answered == never && r.connections[p.Message.Publisher].ended == never {
			count++
		}
	}
	return count
}

func (r *run) report(kind Kind, at time.Duration, format string, args ...any) {
	r.anomalies = append(r.anomalies, Anomaly{Kind: kind, At: at, Text: fmt.Sprintf(format, args...)})
}
