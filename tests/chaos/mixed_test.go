package chaos

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
)

var (
	firstSeed = flag.Uint64("chaos.seed", 1, "the seed of the first mixed run")
	seeds     = flag.Uint64("chaos.seeds", 1, "how many mixed runs to make, one after the other")
	duration  = flag.Duration("chaos.duration", 10*time.Second, "for how long each mixed run begins new faults")
	only      = flag.String("chaos.faults", "", "the faults to draw from, separated by commas (default all)")
)

func TestMixed(t *testing.T) {
	t.Parallel()
	deck := chosenFaults(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			r := startRun(t, seed, deck)
			var hand []int // Dealt without repeats, so that few seeds cover every fault.
			for end := r.Load.Now() + *duration; r.Load.Now() < end; hand = hand[1:] {
				if len(hand) == 0 {
					hand = r.Random.Perm(len(deck))
				}
				r.strike(deck[hand[0]].Name, r.Random.IntN(3))
			}
			r.check()
		})
	}
}

// chosenFaults leaves out the network's faults where they cannot run, and the long cut where it would
// outlast the run, unless they were asked for.
func chosenFaults(t *testing.T) (deck []faults.Fault) {
	if *only != "" {
		for name := range strings.SplitSeq(*only, ",") {
			i := slices.IndexFunc(faults.All, func(f faults.Fault) bool { return f.Name == name })
			if i < 0 {
				t.Fatalf("-chaos.faults: no fault is named %q: see All in internal/faults", name)
			}
			deck = append(deck, faults.All[i])
		}
		return deck
	}
	deck = slices.DeleteFunc(slices.Clone(faults.All), cannotHang)
	lab, err := netlab.New(0)
	if errors.Is(err, netlab.ErrUnavailable) {
		t.Run("network", func(t *testing.T) { t.Skip(err) })
		return slices.DeleteFunc(deck, needsLab)
	}
	must(t, err)
	lab.Close()
	return slices.DeleteFunc(deck, func(f faults.Fault) bool {
		return f.Name == "cut-long" && *duration < faults.Forgetting
	})
}

func cannotHang(f faults.Fault) bool { return f.Name == "hung-disk" && faults.CanDelaySyncs() != nil }

func needsLab(f faults.Fault) bool { return f.Family == faults.Network }

func startRun(t *testing.T, seed uint64, deck []faults.Fault) *run {
	if slices.ContainsFunc(deck, needsLab) {
		c, lab := startInLab(t)
		return c.load(seed, lab)
	}
	return start(t, 3).load(seed, nil)
}
