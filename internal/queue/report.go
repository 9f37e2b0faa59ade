package queue

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

// Report is what one replica knows of its queue. Making it wakes nothing.
// Of several reports on a queue, the one with the highest Applied has the freshest Counts.
type Report struct {
	Queue ids.Queue
	// Filled is false for a replica that is still waiting for its copy.
	Filled bool
	// Learner is true for a filled replica that has no vote yet, and so may lack anything.
	Learner bool
	// Voters is how many replicas have a vote, as far as this one knows. The first release does not say.
	Voters int
	Asleep bool
	// Undecided means that the queue may lack confirmed messages, and waits for a person to accept that.
	Undecided bool
	// Halted is why the replica has stopped at an entry that it cannot apply, if it has.
	Halted string
	// AsleepSince is when a sleeping replica last ran or was opened, in Unix milliseconds.
	AsleepSince int64
	// Leader is the node that leads the group, or that led it when it fell asleep. It is zero if unknown.
	Leader ids.Node
	// Applied is the index of the last log entry that Counts includes.
	Applied uint64
	// LastIndex and Term are those of the last entry in its log, and SnapshotIndex of the last in its snapshot.
	LastIndex, Term, SnapshotIndex uint64
	// Lag is set by a leader: how many entries its slowest follower lacks.
	Lag uint64
	// CommitLatency is set by a leader: how long a recent entry took to commit.
	CommitLatency time.Duration
	Counts        Counts
	// Hungry means that nothing is ready, and that a consumer whose priority is not negative has room.
	Hungry bool
	// Active is the single active consumer, if the queue has one.
	Active Consumer
}

// Consumer names a consumer in the whole cluster.
type Consumer struct {
	Sender ids.Sender
	ID     ConsumerID
}

// Totals counts what one node's replicas have done since it started.
type Totals struct {
	Elections          uint64 // that this node won
	SnapshotsTaken     uint64
	SnapshotsInstalled uint64
	BodiesRepaired     uint64 // damaged here and fetched from a peer
	BodiesLost         uint64 // of which no replica had a good copy
	ReplicasReplaced   uint64 // after damage to the log
}
