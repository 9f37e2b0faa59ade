package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/cluster/internal/datadir"
	"github.com/trefoil-mq/trefoil/cluster/internal/feed"
	"github.com/trefoil-mq/trefoil/cluster/internal/gossip"
	"github.com/trefoil-mq/trefoil/cluster/internal/leader"
	"github.com/trefoil-mq/trefoil/cluster/internal/lease"
	"github.com/trefoil-mq/trefoil/cluster/internal/route"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/routing"
	"github.com/trefoil-mq/trefoil/rpc"
)

const (
	// shutdownTimeout bounds each of the two things that Close tells the peers. If one fails, they only notice later.
	shutdownTimeout = 500 * time.Millisecond
	// ceilingStep is how far ahead of the table the identity's version ceiling is set: one sync for
	// half that many changes.
	ceilingStep = 8192
)

// ErrClosed is the answer to calls on a cluster that has been closed.
var ErrClosed = errors.New("the node is shutting down")

// ErrRemoved is the failure of a node that an operator has removed. Its text begins the leader's reason.
var ErrRemoved = errors.New("this node was removed from the cluster")

// Config is what Start needs. Register the mesh's other handlers first: Start opens it to peers.
type Config struct {
	Directory *Directory
	// GossipAddress is the HOST:PORT to listen on. Advertise is the host that peers dial, if it is another.
	GossipAddress, Advertise string
	// Join lists gossip addresses, which may include this node's own.
	Join []string
	// Expect is how many nodes found a new cluster together. With 0, a node that has no Join founds one
	// alone, and a node that has one only ever joins.
	Expect int
	// Zone is where the node runs. It may be empty.
	Zone string
	// Release names this node's release to its peers. HoldFormat keeps the cluster's format level from rising.
	Release    string
	HoldFormat bool
	Secret     string
	// OtherSecrets are accepted from peers too.
	OtherSecrets []string
	Mesh         *rpc.Mesh
	// Table is the live table. It must be new, and the cluster is its only writer. It stays at version 0
	// until the node has reached the catalog's leader.
	Table  *routing.Table
	Logger *slog.Logger
	// OnFailure is called once, on a goroutine of its own, when the node cannot go on and should be stopped.
	OnFailure func(error)
	// OnPeer is told the name of each peer before a peering to it forms. It may be nil.
	OnPeer func(node ids.Node, name string)
	// ShortLived is for a node in a test: it never forgets dead peers, and so leaves no goroutine behind at Close.
	ShortLived bool
	// WatchDisk runs each write of the catalog, to time it. It may be nil.
	WatchDisk func(write func() error) error
}

// Cluster is a node's membership of a cluster.
type Cluster struct {
	config  Config
	dir     *datadir.Dir
	gossip  *gossip.Gossip
	network *route.Network
	holder  *lease.Holder

	// These are set once the node belongs to a cluster. Then joined is closed.
	catalog *catalog.Catalog
	feed    *feed.Feed
	router  *route.Router
	joined  chan struct{}

	leader        atomic.Pointer[leader.Leader]
	lastGrant     atomic.Pointer[clusterpb.Reply]
	claimant      atomic.Pointer[Claim]
	settled       atomic.Uint64 // every lease holder has this version
	vacated       atomic.Bool   // the node is leaving, and has handed over every replica
	leaseChanged  wake.Signal
	votersChanged chan struct{}
	sequences     sequences
	submitting    *semaphore.Weighted

	// living ends first, with the incarnation; running ends everything else.
	living, running         context.Context
	stopLiving, stopRunning context.CancelFunc
	life, workers           sync.WaitGroup
	failOnce, closeOnce     sync.Once
	closeErr                error
}

// Start starts the node's part in the cluster. It does not wait for peers.
func Start(config Config) (*Cluster, error) {
	if config.Expect < 0 {
		return nil, fmt.Errorf("--expect is %d: give the number of nodes that found the cluster", config.Expect)
	}
	if err := checkZone(config.Zone); err != nil {
		return nil, err
	}
	if err := secret.Check(config.Secret, config.GossipAddress); err != nil {
		return nil, err
	}
	join, err := gossip.CleanAddresses(config.Join)
	if err != nil {
		return nil, err
	}
	config.Join = join
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	c := &Cluster{config: config, dir: config.Directory.dir, joined: make(chan struct{}), votersChanged: make(chan struct{}, 1)}
	if c.dir.Repaired != nil {
		config.Logger.Warn("one copy of the node's identity was damaged or missing, and is restored from the other", "found", c.dir.Repaired)
	}
	c.submitting = semaphore.NewWeighted(maxSubmits)
	c.holder = lease.NewHolder(c.dir.Node())
	c.holder.Watch(c.leaseChanged.Fire)
	if err := c.startGossip(); err != nil {
		return nil, err
	}
	c.running, c.stopRunning = context.WithCancel(context.Background())
	c.living, c.stopLiving = context.WithCancel(c.running)
	config.Mesh.Respond(peer.Cluster, c.respond)
	config.Mesh.Handle(peer.Cluster, c.receive)

	if c.dir.Identity().Cluster == "" {
		c.life.Go(c.form)
	} else if err := c.enter(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) startGossip() (err error) {
	identity := c.dir.Identity()
	self := &clusterpb.NodeMeta{
		Node: identity.Node, Boot: identity.Boot, Name: identity.Name,
		Cluster: identity.Cluster, RecoveredFrom: identity.Supersedes, Expect: uint32(c.config.Expect),
		Release: c.config.Release[:min(len(c.config.Release), maxReleaseBytes)], HighestFormat: uint32(format.Highest), HoldsFormat: c.config.HoldFormat,
	}
	if len(c.config.Join) == 0 {
		self.Expect = max(self.Expect, 1)
	}
	var otherKeys [][]byte
	for _, other := range c.config.OtherSecrets {
		otherKeys = append(otherKeys, secret.Key(other, "gossip"))
	}
	c.gossip, err = gossip.Start(gossip.Config{
		Address: c.config.GossipAddress, Advertise: c.config.Advertise, Key: secret.Key(c.config.Secret, "gossip"), OtherKeys: otherKeys,
		Self: self, RPCAddress: c.config.Mesh.Addr().String(), Join: c.config.Join, Remembered: identity.Peers,
		Connected: c.config.Mesh.Reachable, Logger: c.config.Logger, OwnAccountOnly: c.config.Secret == "", NoProbes: c.config.ShortLived,
	})
	return err
}

// enter starts everything that needs the cluster's id.
func (c *Cluster) enter() (err error) {
	mesh, id := c.config.Mesh, c.dir.Identity().Cluster
	catalogTable := routing.NewTable()
	c.feed = feed.New(feed.Config{
		Self: c.dir.Node(), Cluster: id, Table: c.config.Table, Catalog: catalogTable, Network: c.gossip,
		Peers: mesh.Peers, Reserve: c.reserve, Logger: c.config.Logger, OnFailure: c.fail,
	})
	c.catalog, err = catalog.Open(catalog.Config{
		Dir: c.dir, Network: mesh, Table: catalogTable, OnCommit: c.feed.Offer, Logger: c.config.Logger, OnFailure: c.fail,
		WatchDisk: c.config.WatchDisk,
	})
	if err != nil {
		return err
	}
	c.dir.KeepReserve()
	identity := c.dir.Identity()
	c.network = &route.Network{
		Mesh: mesh, Origin: &clusterpb.Origin{
			Node: identity.Node, Boot: identity.Boot, Generation: identity.Generation,
			HighestFormat: uint32(format.Highest), HoldsFormat: c.config.HoldFormat,
		},
		Local: c.answer, LocalNotify: c.notify,
	}
	c.router = route.New(c.network, c.catalog)
	close(c.joined)

	c.gossip.SetReceiver(c.feed)
	c.config.Table.Watch(c.tableChanged)
	mesh.Watch(func(node ids.Node, up bool) {
		c.router.PeerChanged(node, up)
		c.catalog.PeersChanged()
	})
	mesh.SetCluster(id)
	for _, worker := range []func(context.Context){c.trackPeers, c.watchForeignNodes, c.feed.Run, c.router.Run, c.lead, c.report, c.explainWaiting, c.recordFormat, c.recordZone} {
		c.workers.Go(func() { worker(c.running) })
	}
	c.life.Go(func() { c.live(c.living) })
	return nil
}

func (c *Cluster) hasJoined() bool {
	select {
	case <-c.joined:
		return true
	default:
		return false
	}
}

// reserve keeps the stored ceiling well above the table, so that Recover never reuses a version.
func (c *Cluster) reserve(version ids.Version) error {
	if uint64(version)+ceilingStep/2 < c.dir.Identity().VersionCeiling {
		return nil
	}
	return c.dir.Update(func(identity *clusterpb.Identity) { identity.VersionCeiling = uint64(version) + ceilingStep })
}

// fail gives up the lease for good and tells the owner, who may call Close from OnFailure.
func (c *Cluster) fail(err error) {
	c.failOnce.Do(func() {
		c.stopLiving()
		if c.config.OnFailure != nil {
			go c.config.OnFailure(err)
		} else {
			c.config.Logger.Error("the node cannot go on", "error", err)
		}
	})
}

// Close ends the node's incarnation, hands over the catalog if it leads it, and stops. Close the mesh after it.
func (c *Cluster) Close() error {
	c.closeOnce.Do(func() {
		c.stopLiving()
		c.life.Wait()
		if c.hasJoined() {
			c.handOver()
		}
		c.stopRunning()
		if c.hasJoined() {
			c.closeErr = c.catalog.Close()
		}
		c.workers.Wait()
		c.closeErr = errors.Join(c.closeErr, c.gossip.Close())
	})
	return c.closeErr
}

func (c *Cluster) handOver() {
	if leader := c.leader.Load(); leader != nil {
		done := make(chan struct{})
		c.workers.Go(func() {
			defer close(done)
			leader.HandOver()
		})
		wake.Sleep(c.running, shutdownTimeout, done)
	}
}

// lead does the leader's work whenever Raft makes this node the catalog's leader.
func (c *Cluster) lead(ctx context.Context) {
	changes := c.catalog.LeadershipChanges()
	for ctx.Err() == nil {
		if !c.catalog.Leading() {
			select {
			case <-changes:
			case <-ctx.Done():
			}
			continue
		}
		select {
		case <-changes: // It announces the leadership that we have just seen.
		default:
		}
		leader, err := leader.Begin(ctx, leader.Config{
			Catalog: c.catalog, Feed: c.feed, Network: c.network, Logger: c.config.Logger,
			RefuseFormat: func(needed format.Level) error { return c.refuseFormat(needed, "this change") },
		})
		if err != nil {
			wake.Sleep(ctx, retryPause, nil)
			continue
		}
		c.config.Logger.Debug("leading the catalog")
		c.leader.Store(leader)
		leader.Announce()
		select {
		case <-changes:
		case <-leader.Over():
		}
		c.leader.Store(nil)
		leader.End()
	}
}
