package queue

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/stream"
)

// Capture is a queue as it was at one moment. A replica keeps its bodies until Close.
type Capture interface {
	// TakenAt is the moment, in Unix milliseconds, as are the times in Accepted and Saved.
	TakenAt() int64
	// Keys lists what the queue remembers for deduplication, oldest first.
	Keys() []Accepted
	// Names lists a stream's stored offsets, or its sequences.
	Names(stream.Question) []stream.Named
	// Read shows visit every message in the order of its arrival or due time, with its read-only payload.
	// It fails with ErrCaptureLost if a body has gone.
	Read(ctx context.Context, visit func(Saved, []byte) error) error
	Close()
}

// ErrCaptureLost means that a queue must be captured anew.
var ErrCaptureLost = errors.New("the replica that kept the queue's messages for the backup is gone, or one of them is damaged")

// Accepted is the key of a message that a deduplicating queue took.
type Accepted struct {
	Key Key
	At  int64
}

// Saved is a message in a Capture. A time of zero is none.
type Saved struct {
	Delivery
	// State is Ready, Delayed, Parked or Forwarding: no node holds a message of a capture.
	State            State
	Reason           Reason
	DueAt, ExpiresAt int64
	// In a stream each payload is a stream.Saved, with so many messages, and State is zero.
	Records uint32
}

// Restored marks a publish as an item of a backup. The queue takes each item once, in order, and only
// from the source that has claimed it. It needs the second format level.
type Restored struct {
	Source, Position uint64
	State            State
	Reason           Reason
	Returns          uint32
}

// RestoreStep asks how far a queue has been restored from a source, and may first claim it and add keys.
type RestoreStep struct {
	Source uint64
	Claim  bool
	// Position is that of the first key. There are at most MaxListed, each with a time on the queues' clock.
	Position uint64
	Keys     []Accepted
}

// Restoration is the answer to a RestoreStep.
type Restoration struct {
	// Claimed means that the source is the one from which the queue takes items. Position is that of the next.
	Claimed  bool
	Position uint64
	// Messages is all that the queue holds.
	Messages uint64
	// Offset is the first that a stream has yet to be given, as the source numbers it.
	Offset uint64
}
