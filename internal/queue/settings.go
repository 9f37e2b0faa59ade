package queue

import "github.com/trefoil-mq/trefoil/internal/message"

// Settings is what a queue's state machine needs to know of its arguments and type.
// The zero value is a plain queue without limits.
type Settings struct {
	MessageTTL     Limit // milliseconds
	Expires        Limit // milliseconds without use
	MaxLength      Limit // ready messages
	MaxLengthBytes Limit // bytes in the bodies of ready messages
	DeliveryLimit  Limit // redeliveries of one message
	Overflow       Overflow
	MaxPriority    uint8 // 0 ignores priorities
	// DefaultPriority stands in for a message that names none.
	DefaultPriority      uint8
	DeadLetters          bool // a dead-letter exchange is set
	SingleActiveConsumer bool
	AutoDelete           bool
	KeepTransient        bool // transient messages survive a cold start
	ParkOverLimit        bool // nobody chose the delivery limit, so it drops nothing
	Paused               bool // neither consumers nor gets receive anything

	// A message waits before its next delivery after a Requeue if RetryFailed, and after a Return if
	// RetryReturned: RetryMin milliseconds at first, growing by as much or else by RetryMultiplier
	// with each return, up to RetryMax.
	RetryFailed, RetryReturned          bool
	RetryMin, RetryMax, RetryMultiplier Limit

	DeduplicationSize uint32 // keys remembered; 0 turns deduplication off
	DeduplicationTTL  Limit  // milliseconds for which a key is remembered

	// OrderBy gives each message its key, and ShareBy its tenant. These three need the second format level.
	OrderBy, ShareBy message.Selector
	ShareLimit       Limit // unacknowledged messages of one tenant

	// Stream makes it a stream, for which only MaxLengthBytes and these count. They need the second format level.
	Stream       bool
	MaxAge       Limit // milliseconds
	SegmentBytes Limit

	// Store makes it keep the latest message of each routing key, within MaxLength and MaxLengthBytes, and deliver none.
	// An empty body removes a key. It needs the second format level.
	Store bool
}

// Limit is a bound that may be absent. Zero is a real bound.
type Limit struct {
	Set   bool
	Value uint64
}

// LimitOf returns a bound that is present.
func LimitOf(value uint64) Limit { return Limit{Set: true, Value: value} }

// Overflow says what a full queue does with one more message. The values are stored.
type Overflow uint8

// The values of x-overflow.
const (
	DropHead Overflow = iota
	RejectPublish
	RejectPublishDLX
)
