package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
)

const (
	// damagedSuffix names the folder that keeps the last damaged catalog for inspection.
	damagedSuffix = ".damaged"
	// spareBytes are written ahead of the log, so that leases are still renewed on a full disk and
	// consumers can drain it.
	spareBytes = 4 << 20
)

// openFiles opens the node's catalog, making a new one if it has none or a damaged one.
func openFiles(dir *datadir.Dir, logger *slog.Logger, onFailure func(error)) (*snapshots, error) {
	if dir.Identity().CatalogExists {
		found, err := readContents(dir.CatalogPath())
		switch {
		case err == nil:
			return found.rewriteIn(dir, onFailure)
		case errors.Is(err, datadir.ErrNewer):
			return nil, fmt.Errorf("%w: run that release or a later one; the catalog was not changed", err)
		case !errors.Is(err, datadir.ErrDamaged):
			return nil, fmt.Errorf("cannot read the catalog: %w: check the disk and the permissions", err)
		case len(dir.Identity().Peers) == 0:
			return nil, fmt.Errorf("%w, and no other node has a copy of the catalog, which defines every queue, exchange "+
				"and binding: restore the data directory from a backup, or move it away to start empty", err)
		}
		logger.Error("the catalog is damaged: setting it aside and fetching it again from the other nodes",
			"found", err, "kept_in", dir.CatalogPath()+damagedSuffix)
		err = dir.Update(func(identity *clusterpb.Identity) {
			identity.CatalogExists, identity.Generation = false, identity.Boot
		})
		if err != nil {
			return nil, err
		}
	}
	return createFiles(dir, onFailure)
}

func createFiles(dir *datadir.Dir, onFailure func(error)) (*snapshots, error) {
	path := dir.CatalogPath()
	if err := makeRoom(path); err != nil {
		return nil, fmt.Errorf("cannot create the catalog: %w: check the disk and the permissions", err)
	}
	initial, err := foundingContents(dir.Identity().Founders, format.Of(dir.Identity().Format))
	if err != nil {
		return nil, err
	}
	files, err := initial.rewriteIn(dir, onFailure)
	if err != nil {
		return nil, err
	}
	// Raft starts only after this, so files that the identity does not know of have never voted.
	err = dir.Update(func(identity *clusterpb.Identity) { identity.CatalogExists, identity.Founders = true, nil })
	if err != nil {
		return nil, errors.Join(err, files.store.bolt.Close())
	}
	return files, nil
}

// makeRoom leaves an empty folder at path and sets aside what was there.
func makeRoom(path string) error {
	if _, err := os.Stat(path); err == nil {
		if err := os.RemoveAll(path + damagedSuffix); err != nil {
			return err
		}
		if err := os.Rename(path, path+damagedSuffix); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return datadir.SyncDirectory(filepath.Dir(path))
}

// foundingContents is the same on every founder: the first configuration, then an entry that makes all
// founders members, so that even the first queue gets its full number of replicas and the cluster's level.
func foundingContents(founders []*clusterpb.Founder, level format.Level) (*contents, error) {
	if len(founders) == 0 {
		return &contents{}, nil
	}
	var configuration raft.Configuration
	entry := &clusterpb.Entry{Format: uint32(level)}
	for i, founder := range founders {
		node := ids.Node(founder.Node)
		if i < FoundingVoters {
			configuration.Servers = append(configuration.Servers, Server{Node: node}.voter())
		}
		life := ids.Sender{Node: node, Incarnation: ids.Incarnation(len(entry.Proposals) + 1)}
		entry.Proposals = append(entry.Proposals,
			Propose(topology.BeginIncarnation{Node: node, Name: founder.Name}), Propose(topology.EndIncarnation{Sender: life}))
	}
	if level > format.First {
		entry.Proposals = append(entry.Proposals, Propose(topology.RaiseFormat{Level: level}))
	}
	data, err := proto.Marshal(entry)
	return &contents{
		stable: map[string][]byte{termKey: {1}},
		logs: []*raft.Log{
			{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configuration)},
			{Index: 2, Term: 1, Type: raft.LogCommand, Data: data},
		},
	}, err
}

// rewriteIn is rewrite, also on a full disk.
func (c *contents) rewriteIn(dir *datadir.Dir, onFailure func(error)) (files *snapshots, err error) {
	err = dir.WithRoom(func() (err error) {
		files, err = c.rewrite(dir.CatalogPath(), onFailure)
		return err
	})
	return files, err
}

// rewrite puts the checked contents into a new bolt file, which replaces the old one. Damage in the
// parts that we cannot check, such as bolt's list of free pages, so never gets to matter.
func (c *contents) rewrite(dir string, onFailure func(error)) (*snapshots, error) {
	path := filepath.Join(dir, logFile)
	s, err := c.writeBolt(path + ".new")
	if err != nil {
		return nil, fmt.Errorf("cannot write the catalog: %w", err)
	}
	if err := datadir.Rename(path+".new", path); err != nil {
		return nil, errors.Join(err, s.bolt.Close())
	}
	s.onFailure = onFailure
	files := &snapshots{path: filepath.Join(dir, snapshotFile), store: s, withRoom: directly}
	if c.snapshot != nil {
		files.latest = describeSnapshot(c.snapshot)
	}
	return files, nil
}

func (c *contents) writeBolt(path string) (*store, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// Bolt must save its free list, by which checkTree tells old pages from current ones.
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path: path, BoltOptions: &bbolt.Options{PageSize: pageBytes},
	})
	if err != nil {
		return nil, err
	}
	s := &store{bolt: bolt, onFailure: func(error) {}, transact: directly}
	var first, last uint64
	if len(c.logs) > 0 {
		first, last = c.logs[0].Index, c.logs[len(c.logs)-1].Index
	}
	if err = s.write(first, last, c.logs); err == nil {
		err = s.writeStable(c.stable)
	}
	if err == nil {
		err = reserveSpace(path)
	}
	if err != nil {
		return nil, errors.Join(err, bolt.Close())
	}
	return s, nil
}

// reserveSpace fills a bolt file with zeros from its last page on. Bolt grows a file by leaving a hole,
// which takes no space until it is written, and never shortens one.
func reserveSpace(path string) error {
	used, err := checkHeaders(path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(make([]byte, spareBytes), used)
	if vfs.IsFull(err) {
		err = nil // What fitted is reserved.
	}
	return errors.Join(err, file.Sync(), file.Close())
}
