package stats

import (
	"testing"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestReportsAreMergedIntoOneState(t *testing.T) {
	const id = 7
	q := &topology.Queue{ID: id, Replicas: []topology.Replica{{Node: 1, Epoch: id}, {Node: 2, Epoch: id}, {Node: 3, Epoch: id}}}
	at := func(applied uint64) []queue.Report {
		return []queue.Report{{Queue: id, Filled: true, Leader: 2, Applied: applied, Counts: queue.Counts{Ready: applied}}}
	}
	filling := []queue.Report{{Queue: id}}
	type answers = map[ids.Node][]queue.Report
	for name, c := range map[string]struct {
		answers answers
		state   State
		ready   uint64
		speaker ids.Node
	}{
		"the freshest counts":    {answers{1: at(4), 2: at(9), 3: at(5)}, Running, 9, 2},
		"its leader is down":     {answers{1: at(4), 3: at(5)}, Running, 5, 1},
		"too new for a report":   {answers{1: nil, 2: nil, 3: nil}, Running, 0, 1},
		"one replica is left":    {answers{3: at(5)}, Minority, 5, 3},
		"the other lacks a copy": {answers{1: filling, 3: at(5)}, Minority, 5, 3},
		"no replica answers":     {answers{4: nil}, Down, 0, 0},
	} {
		got := mergeReports(c.answers, nil).Of(q)
		if got.State != c.state || got.Counts.Ready != c.ready || got.Speaker != c.speaker {
			t.Errorf("%s: %s with %d ready, told by node %d", name, got.State, got.Counts.Ready, got.Speaker)
		}
	}
	if got := mergeReports(answers{3: at(5)}, []ids.Node{1, 2}).Of(q); got.State != Running || got.Speaker != 2 {
		t.Errorf("with slow peers it is %s, told by node %d", got.State, got.Speaker)
	}
	if got := mergeReports(answers{4: nil}, []ids.Node{1, 2, 3}).Of(q); got.State != Down {
		t.Errorf("without any report it is %s with %d ready", got.State, got.Counts.Ready)
	}
}
