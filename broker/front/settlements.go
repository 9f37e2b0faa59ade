package front

import (
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Settlements gathers what a client settles one by one, so that a burst is one command to each queue. The zero value is ready.
type Settlements struct{ runs []settlementRun }

type settlementRun struct {
	from       *broker.Subscription
	how        queue.Settlement
	deliveries []broker.DeliveryID
}

// A search among more runs than maxRuns would cost more than it saves. maxKept is the longest list that is kept for reuse.
const maxRuns, maxKept = 8, 256

// Add keeps the order of each subscription's settlements.
func (s *Settlements) Add(from *broker.Subscription, how queue.Settlement, id broker.DeliveryID) {
	at := len(s.runs) - 1
	for at >= 0 && s.runs[at].from != from {
		at--
	}
	if at < 0 || s.runs[at].how != how {
		if len(s.runs) == maxRuns {
			s.Flush()
		}
		if at = len(s.runs); at < cap(s.runs) {
			s.runs = s.runs[:at+1]
		} else {
			s.runs = append(s.runs, settlementRun{})
		}
		s.runs[at].from, s.runs[at].how = from, how
	}
	s.runs[at].deliveries = append(s.runs[at].deliveries, id)
}

// Flush hands them to the core.
func (s *Settlements) Flush() {
	for i := range s.runs {
		r := &s.runs[i]
		r.from.Settle(r.how, r.deliveries...)
		if r.from, r.deliveries = nil, r.deliveries[:0]; cap(r.deliveries) > maxKept {
			r.deliveries = nil
		}
	}
	s.runs = s.runs[:0]
}
