package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/stream"
)

// Sender is one incarnation's ordered, exactly-once conversation with one queue. Commands take
// effect in the order of the calls and survive any leader change; while the queue has no
// majority they wait.
//
// Every method but Load and Peek returns at once and keeps none of the caller's slices. Callbacks of one
// sender run one at a time, in the order in which the queue decided them, never inside a call to
// the sender and with no lock held. They may call any method but those two, and must not block.
// Each done runs exactly once, and may be nil.
type Sender interface {
	// Publish stores head followed by body as the message's payload. The sender never pushes
	// back, so the caller must bound the bytes that await an outcome.
	Publish(meta Meta, head, body []byte, to Publisher, token uint64)
	// Consume calls done before the first delivery. It fails with ErrExclusiveUse.
	Consume(options ConsumerOptions, to Receiver, done func(error)) ConsumerID
	// SetLimit changes how many messages the consumer may hold. Zero pauses it.
	SetLimit(consumer ConsumerID, limit uint32)
	// Cancel calls done after the consumer's last delivery.
	Cancel(consumer ConsumerID, done func(error))
	// Settle ignores messages that this node does not hold.
	Settle(how Settlement, messages []MessageID)
	// Get takes the next ready message, if there is one. It fails with ErrLabelling.
	Get(done func(Got, error))
	// Purge reports how many ready, delayed and parked messages it removed.
	Purge(done func(removed uint64, err error))
	// Inspect counts as use of the queue.
	Inspect(done func(ready, consumers uint64, err error))
	// Close ends the queue, or fails with ErrInUse or ErrNotEmpty. The caller then removes it
	// from the catalog; if it does not, the queue's leader will.
	Close(ifUnused, ifEmpty bool, done func(ready uint64, err error))
	// Flush calls done once all earlier commands are committed and their deliveries have arrived.
	Flush(done func(error))
	// Wake gets the queue a leader ahead of need. Repeating it costs nothing while the queue has yet to answer.
	Wake()
	// Browse lists up to limit messages in these states whose ids are above after. It changes
	// nothing and is no use of the queue. The limit is at most MaxListed, as are the next three lists.
	Browse(after MessageID, states State, limit int, done func(Page, error))
	// Remove discards those of the messages that nobody holds.
	Remove(messages []MessageID, done func(removed uint64, err error))
	// Take makes this node hold those of the messages that nobody holds. The caller settles
	// them with Ack or Release. If the incarnation ends first, they return unchanged.
	Take(messages []MessageID, done func([]Listing, error))
	// Unpark returns those of the messages that are parked to their old places, and lists them. It leaves
	// any for which a length limit would drop a message. It needs the second format level.
	Unpark(messages []MessageID, done func([]Listing, error))
	// Match is Browse for a store. In the pattern * stands for one word of a key, and a final # for any number.
	Match(pattern string, after MessageID, done func(Page, error))
	// Forget says that the publish with this Meta.Once will not come again.
	Forget(once Key)
	// Restore takes a step in filling the queue from a backup. It needs the second format level.
	Restore(step RestoreStep, done func(Restoration, error))

	// Append stores entries in a stream, with one outcome. It and the next two are for streams only.
	// If the publisher has a name, an id that is not above its highest is confirmed and not stored.
	Append(publisher string, items stream.Items, to Publisher, token uint64)
	// Ask answers as of all earlier commands.
	Ask(question stream.Question, name string, done func(stream.Answer, error))
	StoreOffset(offset stream.Named)

	// Leader is the node that last answered as the queue's leader, or zero.
	Leader() ids.Node

	// Load returns the verified, read-only payloads of held messages with their annotations, from this node's log or a
	// peer's. It waits while no replica is in reach, or the node has no lease. A payload is nil when
	// no good copy is left; that message has been reported and settled.
	Load(ctx context.Context, deliveries []Delivery) ([][]byte, error)
	// Peek is Load for messages that a browse listed. A payload is nil if its message has gone since.
	Peek(ctx context.Context, deliveries []Delivery) ([][]byte, error)
}

// Publisher learns what became of its publishes. Values must be comparable.
type Publisher interface {
	// Published reports tokens in the order of their publishes. It must not keep the slice.
	Published(tokens []uint64, outcome Outcome)
}

// Outcome is a queue's answer to a publish.
type Outcome uint8

const (
	// Stored means that a majority of the replicas has synced the message.
	Stored Outcome = iota
	// Refused means that the queue is full.
	Refused
	// Unroutable means that the queue was closed or deleted.
	Unroutable
	// Unknown means that this node's incarnation ended first. The message may have been stored.
	Unknown
	// Interrupted means that the queue has lost a majority of its copies. The message may be in those left.
	Interrupted
	// Congested means that the queue holds as many dead letters or parked messages as its limit allows.
	Congested
)

// ConsumerID names a consumer within its sender.
type ConsumerID uint64

// ConsumerOptions describes a new consumer.
type ConsumerOptions struct {
	Limit     uint32 // messages it may hold; zero pauses it
	Priority  int32
	Exclusive bool
	// Group makes a stream's consumer a member of the group of that name. Partition counts if it is the first.
	Group     string
	Partition uint32
}

// Receiver takes a consumer's messages.
type Receiver interface {
	// Deliver must not keep the slice.
	Deliver(deliveries []Delivery)
	// Cancelled reports that the queue ended the consumer, with ErrGone, ErrIncarnationEnded or ErrInterrupted.
	Cancelled(cause error)
	// Activated tells a member of a group to begin, or to stop. It answers the latter with a limit of zero.
	Activated(active bool)
}

// Got is the answer to a get.
type Got struct {
	Delivery Delivery
	Found    bool
	Ready    uint64 // messages left
}

// The errors of a sender. Any request can fail with the first three.
var (
	ErrGone             = errors.New("the queue is closed or deleted")
	ErrIncarnationEnded = errors.New("this node's incarnation has ended")
	ErrInterrupted      = errors.New("the queue has lost a majority of its copies")
	ErrExclusiveUse     = errors.New("the queue is in exclusive use")
	ErrInUse            = errors.New("the queue has consumers")
	ErrNotEmpty         = errors.New("the queue has messages")
	ErrLabelling        = errors.New("the queue is reading the keys of its messages")
)

// The kinds of ErrInterrupted.
var (
	ErrUndecided = fmt.Errorf("%w, and waits for a person to accept the loss", ErrInterrupted)
	ErrRestarted = fmt.Errorf("%w, and has begun again from those left", ErrInterrupted)
)
