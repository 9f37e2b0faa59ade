package catalog

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// machine is a state that goes through a snapshot after every entry, which must make no difference.
type machine struct {
	*state
	t *testing.T
}

func blankState() *state {
	return newState(routing.NewTable(), func(ids.Version, [][]byte) {}, func(error) {})
}

func entry(t *testing.T, format uint32, proposals ...*clusterpb.Proposal) *raft.Log {
	data, err := proto.Marshal(&clusterpb.Entry{Format: format, Proposals: proposals})
	check(t, err)
	return &raft.Log{Data: data}
}

func (m *machine) apply(change topology.Change, from *clusterpb.Proposal) *clusterpb.Outcome {
	from.Change = topology.MarshalChange(change)
	commit, err := m.applyEntry(entry(m.t, firstFormat, from))
	check(m.t, err)
	saved, err := m.encode()
	check(m.t, err)
	m.state = blankState()
	check(m.t, m.Restore(io.NopCloser(bytes.NewReader(saved))))
	return commit.Outcomes[0]
}

func TestFormatRisesOnceEveryMemberSupportsIt(t *testing.T) {
	m := &machine{blankState(), t}
	for i, step := range []struct {
		node           ids.Node
		supports, want uint32 // supporting 0 removes the node
	}{{1, 1, 1}, {2, 1, 1}, {3, 1, 1}, {1, 3, 1}, {2, 3, 1}, {3, 2, 2}, {3, 0, 3}, {4, 1, 3}} {
		if step.supports == 0 {
			m.apply(topology.RemoveMember{Node: step.node}, &clusterpb.Proposal{})
		} else {
			m.apply(topology.BeginIncarnation{Node: step.node},
				&clusterpb.Proposal{Node: uint64(step.node), Boot: uint64(i + 1), Sequence: 1, BeginsWithFormat: step.supports})
		}
		if m.format != step.want {
			t.Fatalf("step %d: format %d, want %d", i, m.format, step.want)
		}
	}
}

func TestEntryOfANewerFormatStopsTheCatalog(t *testing.T) {
	s := blankState()
	for _, format := range []uint32{datadir.Format + 1, datadir.Format} {
		if _, err := s.applyEntry(entry(t, format)); !errors.Is(err, datadir.ErrNewer) {
			t.Fatalf("entry of format %d: %v", format, err)
		}
	}
	if _, err := s.Snapshot(); err == nil {
		t.Fatal("a state that has skipped an entry was saved")
	}
}

func TestProposalIsAppliedOnce(t *testing.T) {
	m := &machine{blankState(), t}
	declare := topology.DeclareExchange{Exchange: topology.Exchange{VHost: "/", Name: "x", Type: "direct"}}
	from := func(boot, sequence, floor uint64) *clusterpb.Proposal {
		return &clusterpb.Proposal{Node: 1, Boot: boot, Sequence: sequence, Floor: floor}
	}
	remove := topology.DeleteExchange{VHost: "/", Name: "x"}
	first := m.apply(declare, from(1, 1, 1))
	m.apply(remove, from(1, 2, 1))
	if repeat := m.apply(declare, from(1, 1, 1)); !first.Changed || !proto.Equal(repeat, first) {
		t.Fatalf("a repeat got %v, and the first %v", repeat, first)
	}
	m.apply(remove, from(1, 3, 3))
	if kept := len(m.sessions[1].Outcomes); kept != 1 {
		t.Fatalf("%d outcomes are kept for one waiting proposal", kept)
	}
	m.apply(declare, from(1, 1, 1)) // given up
	m.apply(remove, from(2, 1, 1))
	m.apply(declare, from(1, 4, 4)) // from a process that has been followed by another
	if m.table.Exchange("/", "x") != nil {
		t.Fatal("a late proposal was applied")
	}
}
