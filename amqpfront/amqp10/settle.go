package amqp10

import (
	"github.com/trefoil-mq/trefoil/broker"
	wire "github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// unsettled is a delivery whose outcome the client has yet to give.
type unsettled struct {
	link *link
	id   broker.DeliveryID
}

// The fields of the outcome modified.
const (
	deliveryFailed = iota
	undeliverableHere
	addedAnnotations
	modifiedFields
)

// settlementOf reports false, and returns otherwise, for a state that is no outcome.
func settlementOf(state wire.Value, otherwise queue.Settlement) (queue.Settlement, bool) {
	switch state.Descriptor() {
	case wire.Accepted:
		return queue.Ack, true
	case wire.Rejected:
		return queue.Reject, true
	case wire.Released:
		return queue.Return, true
	case wire.Modified:
		var fields [modifiedFields]wire.Value
		switch state.Fields(fields[:]); {
		case fields[undeliverableHere].Bool():
			return queue.Reject, true
		case fields[deliveryFailed].Bool():
			return queue.Requeue, true
		}
		return queue.Return, true
	}
	return otherwise, false
}

// settle takes a consumer's outcome. Ids that we do not know are passed over: their link may have ended.
func (s *session) settle(d *wire.Disposition) {
	how, isOutcome := settlementOf(d.State, 0)
	if !d.Receiver || !isOutcome && !d.Settled || s.ended {
		return
	}
	var fields [modifiedFields]wire.Value
	if d.State.Descriptor() == wire.Modified {
		d.State.Fields(fields[:])
	}
	// Ids wrap, so they count from the nearest number that has the same lower bits.
	first := int64(s.deliveries) + int64(int32(d.First-uint32(s.deliveries)))
	for key, u := range s.unsettled.After(uint64(max(first, 0))) {
		if int64(key)-1 > first+int64(d.Span()) {
			break
		}
		o := u.link.out
		if annotations := fields[addedAnnotations]; !annotations.IsNull() {
			if err := o.core.Annotate(u.id, annotations); err != nil {
				s.failLink(u.link, err)
				continue
			}
		}
		if !isOutcome {
			how = o.byDefault
		}
		s.settlements.Add(o.core, how, u.id)
		s.unsettled.Remove(key)
	}
	if !d.Settled {
		answer := *d
		if answer.Receiver, answer.Settled, answer.State = false, true, d.State; len(wire.AppendFrame(nil, 0, &answer)) > s.conn.frameMax {
			answer.State = wire.State(d.State.Descriptor())
		}
		s.send(&answer)
	}
}
