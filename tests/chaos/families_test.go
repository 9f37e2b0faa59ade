package chaos

import (
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
)

// These are the longest tests. As subtests they would start only after all the others.

func TestEveryNetworkFault(t *testing.T) { strikeWithEach(t, faults.Network) }

func TestEveryTimingFault(t *testing.T) { strikeWithEach(t, faults.Timing) }

func TestEveryProcessFault(t *testing.T) { strikeWithEach(t, faults.Process) }

func TestEveryMembershipFault(t *testing.T) { strikeWithEach(t, faults.Membership) }

func TestEveryDiskFault(t *testing.T) { strikeWithEach(t, faults.Disk) }

func strikeWithEach(t *testing.T, family faults.Family) {
	t.Parallel()
	// TestNodeCutOff has the long cut, which needs no load and would double this test's time.
	deck := slices.DeleteFunc(slices.Clone(faults.All), func(f faults.Fault) bool {
		return f.Family != family || f.Name == "cut-long" || cannotHang(f)
	})
	r := startRun(t, *firstSeed, deck)
	for _, fault := range deck {
		r.strike(fault.Name, r.Random.IntN(3))
	}
	r.check()
}
