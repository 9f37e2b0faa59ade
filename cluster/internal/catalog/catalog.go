package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
)

const (
	// raftTimeout is each of Raft's own timers. They are a fallback, since nodes call an election as soon
	// as their peerings say that the leader is gone, and a shorter one would only add idle heartbeats.
	raftTimeout = 2 * time.Second
	// snapshotEntries bounds the log, which is read whole at each start. Renewals alone fill it in 9 minutes.
	snapshotEntries = 2048
	snapshotCheck   = 5 * time.Second
	// trailingEntries lets a voter that was away for some minutes catch up without a snapshot.
	trailingEntries = 1024
	// cachedEntries spares bolt the reads of entries that were just written.
	cachedEntries = 64
	// closePause is how often Close looks whether the last caller has left.
	closePause = time.Millisecond
)

// Config is what Open needs.
type Config struct {
	Dir     *datadir.Dir
	Network Network
	// Table is a new table for the catalog's own use.
	Table *routing.Table
	// OnCommit gets the changes of each entry as it is applied.
	OnCommit  func(first ids.Version, changes [][]byte)
	Logger    *slog.Logger
	OnFailure func(error)
	// WatchDisk runs each write to the log, to time it. It may be nil.
	WatchDisk func(write func() error) error
}

// Catalog is this node's copy of the catalog.
type Catalog struct {
	self      Server
	raft      *raft.Raft
	started   atomic.Bool // raft is set
	state     *state
	files     *snapshots
	transport *transport
	// callers is read-locked by all who wait on Raft, whose Shutdown can leave them unanswered.
	callers sync.RWMutex
}

// Open checks the files and starts Raft.
func Open(config Config) (*Catalog, error) {
	files, err := openFiles(config.Dir, config.Logger, config.OnFailure)
	if err != nil {
		return nil, err
	}
	files.withRoom, files.store.transact = config.Dir.WithRoom, config.Dir.WithRoom
	if watch := config.WatchDisk; watch != nil {
		files.store.transact = func(write func() error) error { return watch(func() error { return config.Dir.WithRoom(write) }) }
	}
	c := &Catalog{
		self:  Server{Node: config.Dir.Node(), Generation: config.Dir.Identity().Generation},
		state: newState(config.Table, config.OnCommit, config.OnFailure),
		files: files,
	}
	settings := raftSettings(c.self, config.Logger)
	streams := newStreams(c.self, config.Network)
	c.transport = &transport{
		NetworkTransport: raft.NewNetworkTransportWithLogger(streams, pooledStreams, streamTimeout, settings.Logger),
		streams:          streams,
		wanted:           c.replicatesTo,
		voterIndexes:     &voterIndexes{store: files.store, voters: c.voterIDs, logger: config.Logger},
	}
	logs, err := raft.NewLogCache(cachedEntries, raftLog{files.store, files})
	if err == nil {
		c.raft, err = raft.NewRaft(settings, c.state, logs, haltingStore{files.store, streams.peers.Done()}, files, c.transport)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the catalog: %w", err), c.transport.Close(), files.store.bolt.Close())
	}
	c.started.Store(true)
	return c, nil
}

func raftSettings(self Server, logger *slog.Logger) *raft.Config {
	settings := raft.DefaultConfig()
	settings.LocalID = self.id()
	settings.HeartbeatTimeout, settings.ElectionTimeout = raftTimeout, raftTimeout
	settings.LeaderLeaseTimeout, settings.CommitTimeout = raftTimeout, raftTimeout
	settings.SnapshotThreshold, settings.SnapshotInterval = snapshotEntries, snapshotCheck
	settings.TrailingLogs = trailingEntries
	settings.ShutdownOnRemove = false
	settings.NoLegacyTelemetry = true
	settings.Logger = hclog.NewNullLogger()
	if logger.Enabled(context.Background(), slog.LevelDebug) {
		settings.Logger = hclog.New(&hclog.LoggerOptions{
			Name: "catalog", Level: hclog.Debug, DisableTime: true,
			Output: slog.NewLogLogger(logger.Handler(), slog.LevelDebug).Writer(),
		})
	}
	return settings
}

func (c *Catalog) replicatesTo(term uint64, to raft.ServerID) bool {
	return c.started.Load() && c.Leading() && c.Term() == term &&
		slices.ContainsFunc(c.Members(), func(member RaftMember) bool { return member.id() == to })
}

func (c *Catalog) voterIDs() (ids []raft.ServerID) {
	if c.started.Load() {
		for _, voter := range c.Voters() {
			ids = append(ids, voter.id())
		}
	}
	return ids
}

// Propose wraps a change that the leader makes of its own accord.
func Propose(change topology.Change) *clusterpb.Proposal {
	return &clusterpb.Proposal{Change: topology.MarshalChange(change)}
}

// Commit commits and applies one entry. After an error it may or may not have been committed.
func (c *Catalog) Commit(proposals []*clusterpb.Proposal) (*Commit, error) {
	c.transport.voterIndexes.note(c.self.id(), c.raft.CommitIndex())
	data, err := proto.Marshal(&clusterpb.Entry{Format: uint32(c.Table().Format()), Proposals: proposals, Held: c.transport.voterIndexes.all()})
	if err != nil {
		return nil, err
	}
	var future raft.ApplyFuture
	if err := c.await(func() raft.Future { future = c.raft.Apply(data, 0); return future }); err != nil {
		return nil, err
	}
	if err, failed := future.Response().(error); failed {
		return nil, err
	}
	return future.Response().(*Commit), nil
}

func (c *Catalog) await(start func() raft.Future) error {
	c.callers.RLock()
	defer c.callers.RUnlock()
	if c.transport.streams.peers.Err() != nil {
		return raft.ErrRaftShutdown
	}
	return start().Error()
}

// Self is this node's server.
func (c *Catalog) Self() Server { return c.self }

// Table is the catalog's own table, to be read only. It is current on a leader that has committed an entry.
func (c *Catalog) Table() *routing.Table { return c.state.table }

// BegunBy returns the boot number of the process that began a node's latest incarnation, or 0.
func (c *Catalog) BegunBy(node ids.Node) uint64 { return c.state.begunBy(node) }

// Removed says whether a node was a member and has been removed for good.
func (c *Catalog) Removed(node ids.Node) bool { return c.state.isRemoved(node) }

// PeersChanged wakes the appends that wait for a peer.
func (c *Catalog) PeersChanged() { c.transport.peersChanged.Fire() }

// Close stops Raft. Calls that are under way fail.
func (c *Catalog) Close() error {
	c.transport.streams.isolate()
	for !c.callers.TryLock() {
		if c.Leading() {
			_ = c.stepDown() // That fails what is in flight. If it does not work, Raft's own timer will.
		}
		time.Sleep(closePause)
	}
	c.callers.Unlock()
	err := c.raft.Shutdown().Error()
	c.transport.CloseStreams()
	return errors.Join(err, c.files.store.bolt.Close())
}
