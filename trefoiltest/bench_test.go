package trefoiltest_test

import (
	"fmt"
	"testing"

	"github.com/trefoil-mq/trefoil/trefoiltest"
)

// BenchmarkReady times a start up to the moment at which every node serves clients.
func BenchmarkReady(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				cluster := trefoiltest.StartCluster(b, nodes)
				b.StopTimer()
				for i := range nodes {
					cluster.Node(i).Kill()
				}
				b.StartTimer()
			}
		})
	}
}
