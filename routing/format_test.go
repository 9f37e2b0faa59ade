package routing

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

func TestChangeAboveTheLevelIsRefusedWhole(t *testing.T) {
	f := newFixture(t)
	id := f.apply(declareQueue("q")).Queue
	restart := topology.RestartQueue{ID: id, Was: f.QueueByID(id).Replicas, Nodes: []ids.Node{2}}
	before := f.export()
	for _, change := range []topology.Change{restart, topology.ChangeSet{Changes: []topology.Change{declareQueue("other"), restart}}} {
		if _, err := f.Apply(change); err == nil || !strings.Contains(err.Error(), "needs format level 2") {
			t.Errorf("%T at the first level: %v", change, err)
		}
	}
	if !bytes.Equal(f.export(), before) {
		t.Fatal("a refused change altered the table")
	}
	result := f.apply(topology.RaiseFormat{Level: format.Second}, restart)
	if q := f.QueueByID(id); q.Epoch != result.Version || !slices.Equal(q.Replicas, []topology.Replica{{Node: 2, Epoch: result.Version}}) {
		t.Fatalf("after the restart at version %d the queue has epoch %d and replicas %v", result.Version, q.Epoch, q.Replicas)
	}
}

func TestLevelOnlyRises(t *testing.T) {
	f := newFixture(t)
	if _, err := f.Apply(topology.RaiseFormat{Level: format.Highest + 1}); err == nil {
		t.Error("the table rose to a level that it cannot read")
	}
	f.apply(topology.RaiseFormat{Level: format.Highest})
	for level := format.First; level <= format.Highest; level++ {
		if f.apply(topology.RaiseFormat{Level: level}).Changed || f.Format() != format.Highest {
			t.Errorf("raising to %d again changed the table, whose level is %d", level, f.Format())
		}
	}
}

func TestQueuesAndSnapshotsFollowTheLevel(t *testing.T) {
	f := newFixture(t)
	f.queues("early")
	for level := format.First; level <= format.Highest; level++ {
		f.apply(topology.RaiseFormat{Level: level})
		exported, restored := f.export(), newFixture(t)
		if err := restored.Import(bytes.NewReader(exported)); err != nil {
			t.Fatal(err)
		}
		restored.queues("late")
		levels := []format.Level{
			format.Level(exported[0]), restored.Format(),
			f.Queue("/", "early").Format, restored.Queue("/", "early").Format, restored.Queue("/", "late").Format,
		}
		if slices.Min(levels) != level || slices.Max(levels) != level {
			t.Errorf("at level %d the snapshot, its table and three queues have the levels %v", level, levels)
		}
	}
}

// The first release stored these arguments unseen, so its log may hold any value for them.
func TestOrderAndSharesBeginAtTheSecondLevel(t *testing.T) {
	f := newFixture(t)
	declare := func(name string, arguments amqp.Table) topology.DeclareQueue {
		d := declareQueue(name)
		d.Arguments = arguments
		return d
	}
	good, junk := declare("good", amqp.Table{"x-order-by": "routing-key"}), declare("junk", amqp.Table{"x-order-by": int32(7), "x-share-limit": "many"})
	f.apply(good, junk, declareQueue("good"))
	if got := f.Queue("/", "good").Behaviour.Settings.OrderBy; got != "" || topology.FormatWanted(good) != format.Second {
		t.Errorf("at the first level the queue is ordered by %q, and its declaration wants level %d", got, topology.FormatWanted(good))
	}
	policy := topology.PutPolicy{Policy: topology.Policy{VHost: "/", Name: "p", ApplyTo: "all", Definition: amqp.Table{"share-by": "routing-key"}}}
	if _, err := f.Apply(policy); err == nil || !strings.Contains(err.Error(), "needs format level 2") {
		t.Errorf("the policy at the first level: %v", err)
	}

	raised := f.apply(topology.RaiseFormat{Level: format.Second})
	if q := f.Queue("/", "good"); q.Behaviour.Settings.OrderBy != "routing-key" || q.Configured != raised.Version {
		t.Errorf("at the second level the queue is %+v", q)
	}
	f.apply(junk, policy)
	if s := f.Queue("/", "junk").Behaviour.Settings; s.OrderBy != "" || s.ShareLimit.Set || s.ShareBy != "routing-key" {
		t.Errorf("bad values gave %+v", s)
	}
	if err := newFixture(t).Import(bytes.NewReader(f.export())); err != nil {
		t.Error(err)
	}
}
