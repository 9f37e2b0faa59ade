package queue

import "time"

// MessageID is where a message starts in its queue's Raft log: the entry's index, then the
// offset in that entry. It is the same on every replica, never reused, and rises with arrival.
type MessageID uint64

const offsetBits = 20

// MaxOffset bounds where in an entry a message may start. It may end anywhere.
const MaxOffset = 1<<offsetBits - 1

// MessageAt returns the id of the message that starts at offset in the entry with this index.
func MessageAt(index uint64, offset uint32) MessageID {
	return MessageID(index<<offsetBits | uint64(offset))
}

// Index is the Raft index of the entry that carried the message.
func (id MessageID) Index() uint64 { return uint64(id) >> offsetBits }

// Offset is where the message starts in its entry.
func (id MessageID) Offset() uint32 { return uint32(id & MaxOffset) }

// Meta is the little that a queue needs to know about a message. The rest is opaque to it.
type Meta struct {
	TTL Limit // milliseconds, from the expiration property
	// Delay is the milliseconds for which the message must wait or, with DelayIsTime, the Unix
	// milliseconds until which it must. Zero is no delay.
	Delay       uint64
	Key         Key
	BodySize    uint32
	DelayIsTime bool
	Priority    uint8
	HasPriority bool
	Persistent  bool
	// Redelivered marks a message that may have been forwarded before.
	Redelivered bool
	// OnlyIfRoom marks a message that stays where it came from if the queue is full. Whatever the
	// queue's overflow, it is then refused, and nothing is discarded. It is never Congested.
	OnlyIfRoom bool
	// Restored is set for a message from a backup.
	Restored *Restored
	// Annotates makes this no message, but the annotations of one that the sender holds. They replace
	// any that it has, and stay with it. It needs the second format level.
	Annotates MessageID
	// Once marks a publish that may come again through another node. Until it is told to forget the key, or for
	// OnceFor, a queue confirms a repeat and does not store it. To a stream the payload is then items. It needs the second format level.
	Once Key
}

// OnceFor is how long a queue remembers Meta.Once at most.
const OnceFor = 7 * 24 * time.Hour

// Key is the digest by which a deduplicating queue recognises a message. Zero is none.
type Key [16]byte

// Delivery is a message that this node now holds. It stays held, across leader changes and
// after its consumer is cancelled, until it is settled or the node's incarnation ends.
type Delivery struct {
	ID   MessageID
	Term uint64 // of the leader that announced it, which tells whether the local log can be trusted
	Size uint32 // stored bytes: the payload and a few more
	// Returns counts how often the message came back from a client, and Unfailed those times that were a Return.
	Returns     uint32
	Unfailed    uint16
	Redelivered bool
	// Annotations is where those are that consumers have added. It has no size if there are none.
	Annotations Record
}

// Record is a place in a queue's log.
type Record struct {
	ID   MessageID
	Size uint32
}

// DeadLetter is a message that this node must forward, and then settle with Ack.
type DeadLetter struct {
	Delivery
	Reason Reason
	DiedAt int64 // Unix milliseconds
}

// Reason says why a queue let go of a message that no client acknowledged. The values are stored.
type Reason uint8

// The first four are causes of dead-lettering too, and are counted as discards only without it.
const (
	Rejected Reason = iota
	Expired
	Overflowed
	OverDeliveryLimit
	Purged
	Deleted
	TransientAtColdStart
	DeadLetterUnroutable
	DeadLetterCycle
	Damaged
	Duplicate
	Removed
	// Reasons is the number of reasons.
	Reasons
)

var reasonNames = [Reasons]string{
	Rejected:             "rejected",
	Expired:              "expired",
	Overflowed:           "overflow",
	OverDeliveryLimit:    "delivery_limit",
	Purged:               "purged",
	Deleted:              "deleted",
	TransientAtColdStart: "transient",
	DeadLetterUnroutable: "dead_letter_unroutable",
	DeadLetterCycle:      "cycle",
	Damaged:              "damaged",
	Duplicate:            "duplicate",
	Removed:              "removed",
}

// String is the name that the API and the metrics show.
func (r Reason) String() string { return reasonNames[r] }

// Settlement says what becomes of a held message. The values are stored.
type Settlement uint8

const (
	// Ack removes the message.
	Ack Settlement = iota
	// Requeue returns it to its place, marked redelivered, after a failed delivery.
	Requeue
	// Reject dead-letters or discards it.
	Reject
	// Release returns it to its place unchanged, because no client saw it.
	Release
	// DiscardUnroutable drops a dead letter that no binding matches.
	DiscardUnroutable
	// DiscardCycle drops a dead letter that would circle for ever.
	DiscardCycle
	// DiscardDamaged drops a message of which no replica has a good copy.
	DiscardDamaged
	// Return is Requeue for a delivery that the client gave back without calling it a failure.
	// The two differ only in whether the queue pauses before the next delivery.
	Return

	// The rest need the second format level.

	// ReturnUncounted is Requeue for a delivery that ended through no fault of the message.
	ReturnUncounted
	// Park keeps a dead letter that has nowhere to go.
	Park
	// Stall leaves a dead letter with this node, and notes that its destination holds it up.
	Stall

	// Settlements is the number of settlements.
	Settlements
)

// Counts describes a queue at one moment.
type Counts struct {
	Ready, Unacknowledged, DeadLetters uint64 // DeadLetters are those still to be forwarded
	ReadyBytes, UnacknowledgedBytes    uint64 // of bodies
	Delayed, DelayedBytes              uint64
	Parked, ParkedBytes                uint64
	Persistent                         uint64 // among the ready, delayed and unacknowledged
	// OldestReadyAt is when the message that has been ready for longest was published or fell due,
	// in Unix milliseconds. It is zero if none is ready.
	OldestReadyAt int64
	Consumers     uint64
	// Waiting is those of the Ready that are behind an earlier message of their key.
	Waiting, Keys, Tenants uint64
	// In a stream, Ready and ReadyBytes are all that is kept.
	FirstOffset, NextOffset, Segments uint64
	// Labelling means that deliveries pause while the keys and tenants of earlier messages are read.
	Labelling bool
	// Abandoned is set in the last counts of a queue that has ended by itself, through expiry or auto-delete.
	Abandoned bool
	// Totals since the queue was declared.
	Published, Delivered, Redelivered, Acknowledged uint64
	Discarded                                       [Reasons]uint64
}

// Messages is how many messages the queue holds for its consumers.
func (c *Counts) Messages() uint64 { return c.Ready + c.Delayed + c.Unacknowledged }

// Bytes is the size of their bodies.
func (c *Counts) Bytes() uint64 { return c.ReadyBytes + c.DelayedBytes + c.UnacknowledgedBytes }
