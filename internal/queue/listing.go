package queue

// MaxListed bounds the messages in one browse, remove or take, and so the work of one command.
const MaxListed = 1024

// MaxMatched bounds those of one match, which has to visit all that match to find the first.
const MaxMatched = 8 * MaxListed

// State is where a message stands in its queue, or a set of such places. The values are stored.
type State uint8

const (
	// Ready waits for a consumer.
	Ready State = 1 << iota
	// Delayed waits for its time, after a delayed publish or before a retry.
	Delayed
	// Unacknowledged is held by a node.
	Unacknowledged
	// Parked has nowhere to go, and waits for a person.
	Parked
	// Waiting is behind an earlier message of its key.
	Waiting
	// Forwarding is a dead letter on its way out. Browsing does not show those.
	Forwarding
	// AnyState is the set of all states that browsing shows.
	AnyState = Forwarding - 1
)

// Listing describes a message at the moment of a browse or a take.
type Listing struct {
	Delivery
	State  State
	Age    uint64 // milliseconds since it was published
	DueIn  uint64 // milliseconds for which it is still delayed
	Reason Reason // for which it is parked
}

// Page is the answer to a browse.
type Page struct {
	Listings []Listing // by rising id
	// End is zero if no further messages follow. Otherwise it lies between the ids of all messages
	// so far and of all that are yet to come.
	End MessageID
}
