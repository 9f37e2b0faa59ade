package raftq

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAReplayRestsOnlyBesideCommitsAndWithinBounds(t *testing.T) {
	for name, c := range map[string]struct {
		read, commitEvery int
		want              time.Duration
	}{
		"quiet queues":        {1 << 20, 0, 0},
		"a reader at the end": {readBytes - 1, 1, 0},
		"a few commits":       {1 << 20, 10, 12 * restStep},
		"busy queues":         {readBytes, 1, 120 * readBytes * restPerMiB >> 20},
	} {
		synctest.Test(t, func(t *testing.T) {
			var reader courtesy
			var commits atomic.Uint64
			began := time.Now()
			for i := range 120 {
				if c.commitEvery > 0 && i%c.commitEvery == 0 {
					commits.Add(1)
				}
				reader.giveWay(t.Context(), c.read, &commits)
			}
			if rested := time.Since(began); rested != c.want {
				t.Errorf("%s: 120 reads rested for %v, want %v", name, rested, c.want)
			}
		})
	}
}
