package catalog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/format"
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

func entry(t *testing.T, level format.Level, proposals ...*clusterpb.Proposal) *raft.Log {
	data, err := proto.Marshal(&clusterpb.Entry{Format: uint32(level), Proposals: proposals})
	check(t, err)
	return &raft.Log{Data: data}
}

func (m *machine) apply(change topology.Change, from *clusterpb.Proposal) *clusterpb.Outcome {
	from.Change = topology.MarshalChange(change)
	commit, err := m.applyEntry(entry(m.t, m.table.Format(), from))
	check(m.t, err)
	saved, err := m.encode()
	check(m.t, err)
	m.state = blankState()
	check(m.t, m.Restore(io.NopCloser(bytes.NewReader(saved))))
	return commit.Outcomes[0]
}

func TestSnapshotIsSealedAtTheTablesLevel(t *testing.T) {
	m := &machine{blankState(), t}
	for level := format.First; level <= format.Highest; level++ {
		m.apply(topology.RaiseFormat{Level: level}, &clusterpb.Proposal{})
		saved, err := m.encode()
		check(t, err)
		if sealed := format.Level(binary.BigEndian.Uint32(saved[4:])); sealed != level || m.table.Format() != level {
			t.Fatalf("at level %d the snapshot is sealed at %d and restores %d", level, sealed, m.table.Format())
		}
	}
}

func TestEntryOfANewerFormatStopsTheCatalog(t *testing.T) {
	s := blankState()
	for _, level := range []format.Level{format.Highest + 1, format.Highest} {
		if _, err := s.applyEntry(entry(t, level)); !errors.Is(err, datadir.ErrNewer) {
			t.Fatalf("entry of format %d: %v", level, err)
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
	if kept := len(m.processes[1].Outcomes); kept != 1 {
		t.Fatalf("%d outcomes are kept for one waiting proposal", kept)
	}
	m.apply(declare, from(1, 1, 1)) // given up
	m.apply(remove, from(2, 1, 1))
	m.apply(declare, from(1, 4, 4)) // from a process that has been followed by another
	if m.table.Exchange("/", "x") != nil {
		t.Fatal("a late proposal was applied")
	}
}
