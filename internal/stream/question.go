package stream

// MaxName bounds the name of a publisher, a stored offset or a group of readers, in bytes.
const MaxName = 256

// Question asks a stream for one number, which it may not have. The values are stored.
type Question uint8

const (
	// FirstOffset is the oldest that is kept.
	FirstOffset Question = iota
	// LastChunk is the offset with which the newest chunk begins.
	LastChunk
	// NextOffset is the one that the next record gets. Every stream has it.
	NextOffset
	// StoredOffset is the one that was last stored under a name.
	StoredOffset
	// Sequence is the highest publishing id that was stored under a name.
	Sequence
	// Copied is the offset at which a restore goes on, as its source numbers it.
	Copied
	// Questions is the number of questions.
	Questions
)

// Answer is the number.
type Answer struct {
	Value uint64
	Found bool
}

// Named is a stored offset, or a publisher's sequence.
type Named struct {
	Name  string
	Value uint64
}
