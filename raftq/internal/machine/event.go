package machine

import (
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Event is one thing that a queue tells a sender. Fields that its kind does not name are zero.
type Event struct {
	Kind       EventKind
	Consumer   queue.ConsumerID
	Delivery   queue.Delivery // Term is left 0
	Reason     queue.Reason
	DiedAt     int64 // Unix milliseconds
	Request    Request
	Err        error // nil, or one of the errors of package queue
	Found      bool
	Count      uint64
	Consumers  uint64
	Sequence   uint64
	Publish    uint32 // ordinal among the batch's publishes, from 0
	Outcome    queue.Outcome
	State      queue.State
	Age, DueIn uint64 // milliseconds
}

// EventKind says which fields of an Event are set. The values are stored.
type EventKind uint8

const (
	// Delivered gives Delivery to Consumer.
	Delivered EventKind = 1 + iota
	// DeadLettered asks the sender to forward Delivery, which died for Reason at DiedAt.
	DeadLettered
	// Cancelled reports that the queue closed under Consumer.
	Cancelled
	// NotStored gives the Outcome of one Publish in batch Sequence. A stored publish has no event.
	NotStored
	// Replied answers Request, perhaps with Err. Count is the ready messages that a get left, that
	// a purge or close removed, or that an inspect saw. A get also sets Found and Delivery, and an
	// inspect Consumers. After a remove or take it is the messages found, and after a browse
	// the End of its queue.Page. A stream answers a question with Count, and sets Consumers if it has one.
	Replied
	// Listed gives a message's Delivery, State, Age and DueIn to the browse or take whose reply is
	// next, and the Reason of a parked one.
	Listed
	// Remarked precedes the event about a message that has remarks. Remark reads it.
	Remarked
	// Activated tells Consumer that it is now its group's active member if Found is set, and otherwise to yield.
	Activated
)

// replyErrors gives the stored code of each error that a reply can carry.
var replyErrors = [...]error{nil, queue.ErrGone, queue.ErrExclusiveUse, queue.ErrInUse, queue.ErrNotEmpty, queue.ErrLabelling}

// eventSize is the same for all kinds, so that an outbox finds an event by its number.
//
//	| kind 1 | code 1 | flags 1 | subject 8 | number 8 | message id 8 | size 4 | returns 4 |
//
//	kind          code     subject   number
//	Delivered              consumer
//	DeadLettered  reason             died at
//	Cancelled              consumer
//	NotStored     outcome  sequence  publish
//	Replied       error    request   count     without a message, the id field counts consumers
//	Listed        state    age       due in
//	Activated     active   consumer
//	Remarked                         unfailed  the id and size are those of the annotations
const eventSize = 35

// Where the fields of an event start.
const (
	eventCodeAt    = 1
	eventFlagsAt   = 2
	eventSubjectAt = 3
	eventNumberAt  = 11
	eventIDAt      = 19
	eventBytesAt   = 27
	eventReturnsAt = 31
)

// The flags of an event. The values are stored.
const (
	eventHasMessage = 1 << iota
	eventRedelivered
	eventReasonShift = iota // the bits from here up say why a listed message is parked
)

// encodedEvent is an event in place in an outbox.
type encodedEvent [eventSize]byte

func (e *encodedEvent) set(kind EventKind, code byte, subject, number uint64) {
	*e = encodedEvent{}
	e[0], e[eventCodeAt] = byte(kind), code
	le.PutUint64(e[eventSubjectAt:], subject)
	le.PutUint64(e[eventNumberAt:], number)
}

func (e *encodedEvent) setMessage(msg *message) {
	e[eventFlagsAt] = eventHasMessage | flagIf(msg.redelivered, eventRedelivered)
	le.PutUint64(e[eventIDAt:], uint64(msg.id))
	le.PutUint32(e[eventBytesAt:], msg.size)
	le.PutUint32(e[eventReturnsAt:], msg.returns)
}

func (e *encodedEvent) setReason(r queue.Reason) { e[eventFlagsAt] |= byte(r) << eventReasonShift }

func (e *encodedEvent) setConsumers(count int) { le.PutUint64(e[eventIDAt:], uint64(count)) }

func replyCode(err error) byte { return byte(slices.Index(replyErrors[:], err)) }

// NextEvent decodes the first of the events that Machine.AppendEvents wrote, and returns the others.
func NextEvent(encoded []byte, into *Event) (rest []byte, err error) {
	if len(encoded) < eventSize {
		return nil, fmt.Errorf("%w: an event of %d bytes", ErrMalformed, len(encoded))
	}
	e := (*encodedEvent)(encoded)
	code, subject, number := e[eventCodeAt], le.Uint64(e[eventSubjectAt:]), le.Uint64(e[eventNumberAt:])
	*into = Event{Kind: EventKind(e[0])}
	switch {
	case into.Kind == Delivered:
		into.Consumer, into.Delivery = queue.ConsumerID(subject), e.delivery()
	case into.Kind == DeadLettered && queue.Reason(code) < queue.Reasons:
		into.Delivery, into.Reason, into.DiedAt = e.delivery(), queue.Reason(code), int64(number)
	case into.Kind == Cancelled:
		into.Consumer = queue.ConsumerID(subject)
	case into.Kind == NotStored && queue.Outcome(code) <= queue.Congested:
		into.Sequence, into.Publish, into.Outcome = subject, uint32(number), queue.Outcome(code)
	case into.Kind == Replied && int(code) < len(replyErrors):
		into.Request, into.Err, into.Count = Request(subject), replyErrors[code], number
		if into.Found = e[eventFlagsAt]&eventHasMessage != 0; into.Found {
			into.Delivery = e.delivery()
		} else {
			into.Consumers = le.Uint64(e[eventIDAt:])
		}
	case into.Kind == Listed && queue.State(code) <= queue.Waiting && e.reason() < queue.Reasons:
		into.Delivery, into.State, into.Age, into.DueIn = e.delivery(), queue.State(code), subject, number
		into.Reason = e.reason()
	case into.Kind == Activated:
		into.Consumer, into.Found = queue.ConsumerID(subject), code != 0
	case into.Kind == Remarked:
		into.Delivery, into.Count = e.delivery(), number
	default:
		return nil, fmt.Errorf("%w: an event of kind %d with code %d", ErrMalformed, e[0], code)
	}
	return encoded[eventSize:], nil
}

func (e *encodedEvent) delivery() queue.Delivery {
	return queue.Delivery{
		ID:          queue.MessageID(le.Uint64(e[eventIDAt:])),
		Size:        le.Uint32(e[eventBytesAt:]),
		Returns:     le.Uint32(e[eventReturnsAt:]),
		Redelivered: e[eventFlagsAt]&eventRedelivered != 0,
	}
}

func (e *encodedEvent) reason() queue.Reason {
	return queue.Reason(e[eventFlagsAt] >> eventReasonShift)
}
