package peer

// Disk is what a node says of its disk in every ping. The zero value is a disk that is well, which
// is also how a node appears that says nothing.
type Disk struct {
	// Waiting is the age of the oldest unfinished operation, and Stalled is how much of the last two
	// seconds was spent on slow ones. Both are in the ticks of package diskwatch.
	Waiting, Stalled uint32
	Slow, Hung       bool
	// Yields says that the node should lead nothing, since others have better disks.
	Yields bool
	// Withdrawn says that the node keeps its peerings down until the disk answers.
	Withdrawn bool
}
