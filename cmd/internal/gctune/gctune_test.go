package gctune

import (
	"slices"
	"testing"
)

const mib = 1 << 20

func TestHeadroomIsAboutConstantBetweenItsBounds(t *testing.T) {
	for live, want := range map[uint64]int{0: 400, 4 * mib: 400, 32 * mib: 200, 60 * mib: 100, 1024 * mib: 50} {
		if got := percentFor(live, 0); got != want {
			t.Errorf("%d bytes live: %d%%, want %d%%", live, got, want)
		}
	}
	for scanned, want := range map[uint64]int{100 * mib: 100, 300 * mib: 250} {
		if got := percentFor(scanned, scanned); got != want {
			t.Errorf("%d bytes live, and all scanned: %d%%, want %d%%", scanned, got, want)
		}
	}
}

func TestMemoryIsFreedAfterABurstAndNeitherDuringItNorAgainAndAgain(t *testing.T) {
	tuner := tuner{pause: quietPause}
	var allocated uint64
	var got []bool
	for _, step := range []uint64{100 * mib, 100 * mib, 1000, 1000, 1000, 1000} {
		allocated += step
		got = append(got, tuner.shouldFree(allocated, 10*mib))
	}
	if want := []bool{false, false, true, true, false, false}; !slices.Equal(got, want) {
		t.Errorf("freed at %v, want %v", got, want)
	}
}
