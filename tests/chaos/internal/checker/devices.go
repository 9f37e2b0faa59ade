package checker

import (
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// checkDevicesServed finds the messages of MQTT that were never acknowledged, or never arrived.
func (r *run) checkDevicesServed() {
	happened := map[history.Kind]map[history.Message]bool{history.Taken: {}, history.Received: {}}
	for _, e := range r.events {
		if seen := happened[e.Kind]; seen != nil {
			seen[e.Message] = true
		}
	}
	for _, e := range r.events {
		switch {
		case e.Kind != history.Offered:
		case !happened[history.Taken][e.Message]:
			r.report(Unanswered, e.At, "%v at QoS %d", e.Message, e.Code)
		case !e.Exists && !happened[history.Received][e.Message]:
			r.report(Lost, e.At, "%v at QoS %d never reached its subscriber", e.Message, e.Code)
		}
	}
}

// checkDevices holds QoS 2 to once, sessions to lasting, and a retained message to the latest that was acknowledged.
func (r *run) checkDevices() {
	offered, received := map[history.Message]history.Event{}, map[history.Message]bool{}
	var retained []history.Event
	for _, e := range r.events {
		offer, known := offered[e.Message]
		switch {
		case e.Kind == history.Offered:
			offered[e.Message] = e
		case e.Kind == history.SessionLost:
			r.report(Lost, e.At, "the session of %s is gone", e.Text)
		case e.Kind == history.Taken && offer.Exists:
			retained = append(retained, e)
		case e.Kind == history.Received && !known:
			r.report(Phantom, e.At, "%v came over MQTT and was never published", e.Message)
		case e.Kind == history.Received:
			if received[e.Message] && offer.Code == 2 {
				r.report(LetThrough, e.At, "%v came twice at QoS 2", e.Message)
			}
			received[e.Message] = true
		case e.Kind == history.Recalled && e.Message.Sequence < latestBefore(retained, e.Since):
			r.report(Lost, e.At, "the retained message is %v, though number %d had been acknowledged", e.Message, latestBefore(retained, e.Since))
		}
	}
}

func latestBefore(taken []history.Event, at time.Duration) (sequence int) {
	for _, e := range taken {
		if e.At < at {
			sequence = max(sequence, e.Message.Sequence)
		}
	}
	return sequence
}
