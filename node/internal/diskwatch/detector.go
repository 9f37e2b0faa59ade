package diskwatch

import (
	"math/bits"
	"time"

	"github.com/trefoil-mq/trefoil/internal/peer"
)

// Time is counted in ticks that the node lived through, so a node that was frozen or starved does not
// blame its disk for that time.
const (
	// tick is that of the peerings' pings, so that an idle node wakes once for both.
	tick = 125 * time.Millisecond

	// An operation that has seen stallTicks is slow: it has taken at least 125 ms.
	stallTicks = 2
	// An operation that has seen overdueTicks has taken as long as a peering may be silent. That leaves time
	// to wait out the node's lease within 3 s. It is enough to withdraw for if all other disks are well.
	overdueTicks = 7
	// After hungTicks the disk hangs, whatever the others do.
	hungTicks = 16

	// Of the last 16 ticks, a slow disk has stalled in at least slowStalls, and one that is well in at most wellStalls.
	slowStalls = 8
	wellStalls = 2
	// recoveryTicks is how long a disk must be well before its node leads again.
	recoveryTicks = 40

	// deputies is how many better peers it takes to step back for: they are a majority of any queue's replicas.
	deputies = 2
)

// detector turns what each tick finds into the state of the disk. It has no clock and does no I/O.
type detector struct {
	stalls  uint16 // a bit for each of the last ticks
	wellFor int    // ticks
	disk    peer.Disk
}

// tick takes the age of the oldest unfinished operation, the disks of the other members that are in
// reach, and how many other members there are.
func (j *detector) tick(waiting uint32, peers []peer.Disk, others int) peer.Disk {
	if j.stalls <<= 1; waiting >= stallTicks {
		j.stalls |= 1
	}
	d := &j.disk
	d.Waiting, d.Stalled = waiting, uint32(bits.OnesCount16(j.stalls))
	var well, answering int
	for _, p := range peers {
		if p.Waiting < stallTicks && p.Stalled <= wellStalls && !p.Slow {
			well++
		}
		if 2*p.Waiting <= waiting && !p.Hung {
			answering++
		}
	}

	// A node that leads nothing holds nobody up, so it can afford to wait longer, and its peerings flap less.
	urgent := !d.Yields && well >= deputies && well == others
	d.Withdrawn = waiting >= overdueTicks && (d.Withdrawn || urgent) || waiting >= hungTicks && answering >= deputies
	d.Hung = d.Withdrawn || waiting >= hungTicks

	if j.wellFor++; d.Stalled > wellStalls {
		j.wellFor = 0
	}
	d.Slow = d.Hung || d.Stalled >= slowStalls || d.Slow && j.wellFor < recoveryTicks
	d.Yields = d.Withdrawn || d.Slow && (d.Yields || d.Stalled >= slowStalls && well >= deputies)
	return *d
}
