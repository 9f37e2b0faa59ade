package raftq

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/raftq/internal/raftstore"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// never is the value for Raft's timers, which cannot be switched off. Raft adds up to as much again.
	never = 10 * 365 * 24 * time.Hour
	// maxAppendEntries bounds the entries in one append, and in one step of the applier.
	maxAppendEntries = 16
)

var quietLogger = hclog.NewNullLogger()

// group is a replica's running Raft, from waking to stopping.
type group struct {
	*replica
	raft   *raft.Raft
	store  *raftstore.Store
	rpcs   chan raft.RPC
	ctx    context.Context // ends when the group begins to stop
	cancel context.CancelFunc

	// resumed is the term that a dormant leader goes on with, or 0.
	resumed uint64
	// sleptLong means that it had rested for seldomUsed, or had never run.
	sleptLong bool
	leader    atomic.Pointer[leader]
	ballot    atomic.Pointer[ballot]
	// followed is the last term in which a leader's append was taken.
	followed atomic.Uint64
	// heard is when a leader or a candidate was last heard from.
	heard moment
	// appliedAt is when a follower last let Raft apply.
	appliedAt moment
	// changed fires when Raft's role has changed or a vote has come in.
	changed wake.Signal
}

// startGroup is called with the replica's lifecycle turn.
func startGroup(r *replica, resumed uint64) (*group, error) {
	g := &group{replica: r, resumed: resumed, rpcs: make(chan raft.RPC)}
	g.sleptLong = r.host.now()-r.stoppedAt.Load() > seldomUsed.Milliseconds()
	r.dormancy.term.Store(0)
	g.ctx, g.cancel = context.WithCancel(r.ctx)
	g.heard.begin()
	g.appliedAt.begin()
	r.woke.Store(true)
	g.store = raftstore.New(raftstore.Options{
		Log: r.host.log, Group: r.log(), Volatile: r.volatile, Stopped: g.ctx.Done(), Resumes: resumed != 0,
		Alone: g.alone, Snapshot: r.raftSnapshotMeta, Appended: r.appended, Earlier: wal.Ticket(r.written.Load()),
	})
	if err := g.checkConfigurations(); err != nil {
		g.cancel()
		return nil, err
	}
	var err error
	if g.raft, err = raft.NewRaft(raftConfig(serverID(r.self())), applier{g}, g.store, g.store, g.store, transport{g}); err != nil {
		g.cancel()
		return nil, fmt.Errorf("starting the queue's group: %w", err)
	}
	g.raft.RegisterObserver(raft.NewObserver(nil, false, g.observe))
	if resumed != 0 {
		g.replayElection()
	}
	r.awake.Store(g)
	r.host.work.setAwake(r, true)
	return g, nil
}

func raftConfig(self raft.ServerID) *raft.Config {
	return &raft.Config{
		ProtocolVersion: raft.ProtocolVersionMax, LocalID: self, Logger: quietLogger,
		HeartbeatTimeout: never, ElectionTimeout: never, LeaderLeaseTimeout: never, CommitTimeout: never, SnapshotInterval: never,
		MaxAppendEntries: maxAppendEntries, BatchApplyCh: true,
		NoSnapshotRestoreOnStart: true, NoLegacyTelemetry: true, PreVoteDisabled: true,
	}
}

// checkConfigurations reads what NewRaft is about to, which would panic on damage.
func (g *group) checkConfigurations() error {
	_, err := g.storedConfiguration()
	if err != nil {
		g.failedToRead(err)
	}
	return err
}

// observe runs on Raft's main goroutine, which waits for it, so a leader value exists exactly while the replica leads.
func (g *group) observe(o *raft.Observation) bool {
	state, ok := o.Data.(raft.RaftState)
	if !ok {
		return false
	}
	if old := g.leader.Swap(nil); old != nil {
		old.end()
	}
	if state == raft.Leader {
		g.leader.Store(newLeader(g, o.Raft.CurrentTerm()))
	}
	g.changed.Fire()
	return false
}

func (g *group) shutDown() {
	g.cancel()
	_ = g.raft.Shutdown().Error() // It only waits, and never fails.
	if old := g.leader.Swap(nil); old != nil {
		old.end()
	}
}

// latest is the newest configuration in the log, committed or not.
func (g *group) latest() raft.Configuration { return g.raft.GetConfiguration().Configuration() }

func (g *group) alone() bool {
	voters := 0
	for _, server := range g.latest().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters <= 1
}

// storedConfiguration is latest for a replica that may be asleep.
func (r *replica) storedConfiguration() (raft.Configuration, error) {
	log := r.log()
	configuration := r.configurationIn(r.meta.Load())
	snapshot, _, _ := log.SnapshotInfo()
	last, _ := log.Last()
	for index := snapshot + 1; index <= last; index++ {
		if _, kind, _, _ := log.Describe(index); raft.LogType(kind) == raft.LogConfiguration {
			entry, err := log.ReadEntry(index)
			if err != nil {
				return raft.Configuration{}, err
			}
			configuration = raft.DecodeConfiguration(entry.Data)
		}
	}
	return configuration, nil
}

// serverID is a replica's name and address in Raft: its node and its epoch, in hexadecimal.
func serverID(r topology.Replica) raft.ServerID {
	return raft.ServerID(strconv.FormatUint(uint64(r.Node), 16) + "." + strconv.FormatUint(uint64(r.Epoch), 16))
}

// replicaOf reverses serverID. Anything else gives the zero replica, which no node has.
func replicaOf(id raft.ServerID) topology.Replica {
	nodeText, epochText, _ := strings.Cut(string(id), ".")
	node, _ := strconv.ParseUint(nodeText, 16, 64)
	epoch, _ := strconv.ParseUint(epochText, 16, 64)
	return topology.Replica{Node: ids.Node(node), Epoch: ids.Version(epoch)}
}

func voter(r topology.Replica) raft.Server {
	id := serverID(r)
	return raft.Server{Suffrage: raft.Voter, ID: id, Address: raft.ServerAddress(id)}
}

func votersOf(c raft.Configuration) []topology.Replica {
	var voters []topology.Replica
	for _, server := range c.Servers {
		if server.Suffrage == raft.Voter {
			voters = append(voters, replicaOf(server.ID))
		}
	}
	return voters
}

func includes(c raft.Configuration, id raft.ServerID) bool {
	return slices.ContainsFunc(c.Servers, func(s raft.Server) bool { return s.ID == id })
}

// majority reports whether more than half of the voters count.
func majority(voters []topology.Replica, counts func(topology.Replica) bool) bool {
	n := 0
	for _, v := range voters {
		if counts(v) {
			n++
		}
	}
	return 2*n > len(voters)
}

func (r *replica) appended() {
	if r.progress.Fire(); r.stream == nil {
		r.host.commits.Add(1)
	}
}
