package rpc

import (
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/peer"
)

func TestWithdrawnNodeSaysWhyAndStaysAway(t *testing.T) {
	t.Parallel()
	a, b := startPair(t)
	for _, pair := range [][2]*testNode{{a, b}, {b, a}} { // Only the lower id dials.
		sick, other := pair[0], pair[1]
		for _, disk := range []peer.Disk{{Waiting: 3, Stalled: 9, Slow: true, Yields: true}, {Hung: true, Withdrawn: true}} {
			sick.SetDisk(disk)
			await(t, "the peer to hear of the disk", func() bool { return other.Disk(sick.self) == disk })
		}
		other.awaitLog(t, errPeerWithdrawn.Error())
		await(t, "both ends to be down", func() bool { return len(sick.Peers())+len(other.Peers()) == 0 })
		ups := other.logged("peer is reachable")
		time.Sleep(4 * redialInterval)
		if other.logged("peer is reachable") != ups {
			t.Fatal("a peering formed with a node that has withdrawn")
		}

		sick.SetDisk(peer.Disk{})
		awaitLink(t, a, b)
		if disk := other.Disk(sick.self); disk != (peer.Disk{}) {
			t.Errorf("the disk is still known as %+v", disk)
		}
	}
}
