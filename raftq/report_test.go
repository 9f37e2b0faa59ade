package raftq

import (
	"slices"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestAReplicaThatIsReadyReportsItsVote(t *testing.T) {
	story(t, 4, func(w *world, q ids.Queue, s ...*server) {
		w.expect(s[0].publish(q, 3), "a publish failed")
		was := w.catalog.Queue("/", "q").Replicas
		w.commit(topology.PlaceQueue{ID: q, Was: was, Replicas: slices.Insert(slices.Clone(was), 2, topology.Replica{Node: s[3].id})})
		newcomer := s[3].ready().host
		w.await("the move to end", func() bool { return newcomer.Replicated() == nil })
		report, _ := newcomer.Report(q)
		w.expect(report.Filled && !report.Learner, "the new replica does not count as a copy")
	})
}
