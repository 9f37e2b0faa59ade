package cluster

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// sealedAt is the level in the header of the node's identity file.
func (n *node) sealedAt() format.Level {
	data, err := os.ReadFile(filepath.Join(n.path, "identity"))
	check(n.t, err)
	return format.Level(binary.BigEndian.Uint32(data[4:]))
}

// ask hands the node, which must lead, a proposal that no submitting node has checked.
func (n *node) ask(origin *clusterpb.Origin, change topology.Change) *clusterpb.Reply {
	proposal := &clusterpb.Proposal{Change: topology.MarshalChange(change)}
	return n.leader.Load().Handle(n.t.Context(), n.id(), &clusterpb.Request{Origin: origin, Kind: &clusterpb.Request_Propose{Propose: proposal}})
}

func TestNewClusterBeginsAtTheHighestLevel(t *testing.T) {
	t.Parallel()
	n := newNode(t, "n1").start()
	awaitLeases(t, n)
	equal(t, "level at the first lease", n.table.Format(), format.Highest)
	equal(t, "level of the identity", n.sealedAt(), format.Highest)

	// A process of the first release names no level.
	reply := n.ask(&clusterpb.Origin{Node: 7, Boot: 1}, topology.BeginIncarnation{Node: 7, Name: "old"})
	equal(t, "verdict on the first release", reply.Verdict, clusterpb.Verdict_VERDICT_EXPELLED)
	equal(t, "members", len(n.table.Members()), 1)
}

func TestLevelRisesOnceEveryMemberRunsAndNoneHoldsIt(t *testing.T) {
	t.Parallel()
	nodes := founders(t, 3)
	first, second, holder := nodes[0], nodes[1], nodes[2]
	holder.hold = true
	for _, n := range nodes {
		n.start()
	}
	awaitLeases(t, nodes...)
	late := joined(t, "n4", first)
	queue := late.must(durable("q")).Queue
	restart := topology.RestartQueue{ID: queue, Was: late.queue("q").Replicas, Nodes: []ids.Node{first.id()}}

	_, err := late.try(restart)
	refused(t, err, "needs format level 2", "is at level 1", "restart 'n3' without --hold-format")
	equal(t, "code", code(err), errs.Invalid)
	for _, n := range nodes {
		if n.leader.Load() != nil {
			refused(t, &errs.Error{Text: string(n.ask(n.network.Origin, restart).Outcome.Text)}, "restart 'n3' without --hold-format")
		}
	}
	_, err = late.try(topology.RaiseFormat{Level: format.Second})
	equal(t, "code for a raise from outside", code(err), errs.NotAllowed)

	// A member that is down may return with the previous release, whatever it ran last.
	late.stop()
	holder.stop()
	holder.hold = false
	awaitLeases(t, holder.restart(first))
	time.Sleep(2*lease.Duration + time.Second)
	_, err = second.try(restart)
	refused(t, err, "start or remove 'n4'")
	equal(t, "level of the identity", second.sealedAt(), format.First)

	for _, n := range append(nodes, late.restart(first)) {
		eventually(t, n.name+" is at the new level", func() bool { return n.sealedAt() == format.Highest })
	}
	equal(t, "restart", late.must(restart).Changed, true)
}

func TestStepsToFormatNameEachNodeInTheWay(t *testing.T) {
	member := func(name string, live bool, release Release) MemberStatus {
		return MemberStatus{Member: topology.Member{Name: name, Live: live}, Release: release}
	}
	status := Status{Members: []MemberStatus{
		member("a", true, Release{Highest: format.First}),
		member("b", false, Release{Highest: format.First}),
		member("c", true, Release{Highest: format.Second, HoldsFormat: true}),
		member("d", false, Release{}),
		member("e", true, Release{Highest: format.Second}),
	}}
	equal(t, "steps", status.StepsToFormat(format.Second), "upgrade 'a', 'b'; restart 'c' without --hold-format; start or remove 'd'")
}
