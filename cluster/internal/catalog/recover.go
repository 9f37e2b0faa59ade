package catalog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

// Offline is the catalog of a stopped node, with every entry applied whether or not it was committed.
type Offline struct {
	path          string
	state         *state
	index, term   uint64
	configuration []byte // the latest
}

// OpenOffline reads a stopped node's catalog and changes nothing.
func OpenOffline(dir *datadir.Dir) (*Offline, error) {
	found, err := readContents(dir.CatalogPath())
	if err != nil {
		return nil, err
	}
	o := &Offline{
		path:  dir.CatalogPath(),
		state: newState(routing.NewTable(), func(ids.Version, [][]byte) {}, func(error) {}),
		index: found.snapshot.GetIndex(), configuration: found.snapshot.GetConfiguration(),
	}
	o.term, _ = binary.Uvarint(found.stable[termKey])
	if found.snapshot != nil {
		if err := o.state.Restore(io.NopCloser(bytes.NewReader(found.snapshot.State))); err != nil {
			return nil, err
		}
	}
	for _, log := range found.logs {
		if log.Index <= o.index {
			continue
		}
		o.index = log.Index
		switch log.Type {
		case raft.LogConfiguration:
			o.configuration = log.Data
		case raft.LogCommand:
			if _, err := o.state.applyEntry(log); err != nil {
				return nil, err
			}
		}
	}
	return o, nil
}

// Table is the catalog's table, to be read only.
func (o *Offline) Table() *routing.Table { return o.state.table }

// Voters lists the nodes that had a vote.
func (o *Offline) Voters() (nodes []ids.Node) {
	for _, server := range raft.DecodeConfiguration(o.configuration).Servers {
		if server.Suffrage == raft.Voter {
			nodes = append(nodes, parseServer(server.Address).Node)
		}
	}
	return nodes
}

// Apply makes a change in memory.
func (o *Offline) Apply(change topology.Change) error {
	if outcome := o.state.applyChange(change); outcome.Code != 0 {
		return errors.New(string(outcome.Text))
	}
	return nil
}

// Save writes the state, atomically, as a snapshot beyond the log in which self is the only voter.
func (o *Offline) Save(self Server) error {
	state, err := o.state.encode()
	if err == nil {
		err = datadir.WriteFile(filepath.Join(o.path, snapshotFile), &clusterpb.SnapshotFile{
			Index: o.index + 1, Term: o.term, State: state, ConfigurationIndex: o.index + 1,
			Configuration: raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self.voter()}}),
		})
	}
	if err != nil {
		return fmt.Errorf("cannot write the recovered catalog: %w", err)
	}
	return nil
}
