package queue

// Lines shows which keys and tenants have the most messages, and which have been held up the longest.
type Lines struct{ Keys, Tenants Ranking }

// Ranking is the first few lines by each of two measures.
type Ranking struct{ Largest, Blocked []Line }

// Line is a key or a tenant with messages that are ready or wait.
type Line struct {
	Name string
	// Sample is one of its messages. A queue knows a name only by its digest, so Name is read from there.
	Sample   Delivery
	Messages uint64 // ready or waiting
	// Blocked means that none of them can go out until a holder lets go. StillFor is then the
	// milliseconds since the line last moved.
	Blocked  bool
	StillFor uint64
	Holders  []Holder // those with the most messages first
}

// Holder is a place where some of a key's or a tenant's messages are.
type Holder struct {
	State    State
	Consumer Consumer // of unacknowledged ones. Its ID is zero after a get or a cancel.
	Messages uint64
	Oldest   MessageID
}
