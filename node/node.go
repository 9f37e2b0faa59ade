package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/auth"
	"github.com/trefoil-mq/trefoil/broker/auth/oauth"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/httpfront/metrics"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/clock"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs"
	"github.com/trefoil-mq/trefoil/links"
	"github.com/trefoil-mq/trefoil/node/internal/diskwatch"
	"github.com/trefoil-mq/trefoil/raftq"
	"github.com/trefoil-mq/trefoil/routing"
	"github.com/trefoil-mq/trefoil/rpc"
)

// DefaultConsumerTimeout is RabbitMQ's.
const DefaultConsumerTimeout = 30 * time.Minute

// handOverTime bounds the wait for other nodes to take over the queues that a stopping node leads.
// After it they hold elections instead.
const handOverTime = 2 * time.Second

// Config describes a node. Most fields are flags of `trefoil serve`, and errors name them so.
type Config struct {
	Name, Data string
	// Listen is where to listen. A port of 0 is chosen by the system.
	Listen    Addresses
	Advertise string
	Zone      string
	Join      []string
	Expect    int
	Secret    string
	// OtherSecrets are accepted from peers too, while the secret is being replaced.
	OtherSecrets []string
	HoldFormat   bool

	Protocols  Protocols
	TLS        TLS
	Provisions Provisions
	Proxies    Proxies
	// OAuth and Directory vouch for users that the cluster does not have. Each may be nil.
	OAuth     *oauth.Provider
	Directory auth.Provider

	// Zero selects the default of each size, and switches ConsumerTimeout off.
	MaxMessageSize             int
	MemoryLimit, DiskFreeLimit alarm.Limit
	ConsumerTimeout            time.Duration

	Version string
	Logger  *slog.Logger     // Nil discards.
	LogFS   vfs.FS           // Holds the queues' log. Nil is the operating system's.
	Now     func() time.Time // The wall clock. Nil is time.Now.
	// Advanced is how far a test has moved the queues' time on. Listener gives a test's own for an address. Both may be nil.
	Advanced func() time.Duration
	Listener func(address string) net.Listener
	// ShortLived is for a node in a test. Package cluster documents it.
	ShortLived bool
	// Profiles serves /debug/pprof to administrators. It may be nil.
	Profiles http.Handler
	// DroppedLogLines counts what Logger could not write. It may be nil.
	DroppedLogLines func() uint64
}

// Node is a running broker.
type Node struct {
	config    Config
	logger    *slog.Logger
	listeners listeners
	directory *cluster.Directory
	mesh      *rpc.Mesh
	table     *routing.Table
	queues    *raftq.Host
	alarms    *alarm.Monitor
	cluster   *cluster.Cluster
	journal   *event.Journal
	broker    *broker.Broker
	fronts    []*front.Server
	links     *links.Supervisor
	metrics   *metrics.Metrics
	stats     *stats.Collector
	clock     *clock.Clock
	watchdog  *diskwatch.Watchdog
	names     logging.Names
	logFull   atomic.Bool

	certificates *certs.Store // nil without TLS
	provisioned  chan struct{}

	failures  chan error
	stopping  atomic.Bool
	givesIn   atomic.Bool    // to the cluster that has claimed it
	closers   []func() error // run last to first
	closeOnce sync.Once
	closeErr  error
}

// Start starts a node. It waits for no peer: see AwaitReady.
func Start(config Config) (*Node, error) {
	n := &Node{config: config, logger: config.Logger, table: routing.NewTable(), metrics: metrics.New(), failures: make(chan error, 1)}
	if n.logger == nil {
		n.logger = slog.New(slog.DiscardHandler)
	}
	n.logger = n.names.Logger(n.logger)
	for _, step := range []func() error{n.listen, n.listenWithTLS, n.listenForProtocols, n.openData, n.join, n.provision, n.serveClients, n.serveHTTP, n.runLinks, n.watchQueues, n.watchNodes, n.watchClaim} {
		if err := step(); err != nil {
			_ = n.release() // The cause is the one line worth reading.
			return nil, err
		}
	}
	return n, nil
}

// openData starts everything that must be in place before the first peer calls.
func (n *Node) openData() (err error) {
	config := n.config
	if n.directory, err = cluster.OpenDirectory(config.Data, config.Name); err != nil {
		return err
	}
	n.atClose(n.directory.Close)
	n.atClose(n.giveIn)

	n.mesh, err = rpc.Listen(rpc.Config{Self: n.directory.Node(), Address: config.Listen.RPC, Secret: config.Secret, OtherSecrets: config.OtherSecrets, Logger: n.logger})
	if err != nil {
		return err
	}
	n.atClose(n.mesh.Close)

	n.alarms = alarm.Start(alarm.Config{
		Dir: config.Data, MemoryLimit: config.MemoryLimit, DiskFreeLimit: config.DiskFreeLimit, LogFull: n.logFull.Load,
		Mesh: n.mesh, Logger: n.logger,
	})
	n.atClose(func() error { n.alarms.Close(); return nil })
	n.watchdog = diskwatch.Start(diskwatch.Config{Dir: config.Data, Mesh: n.mesh, Others: n.otherMembers, Logger: n.logger})
	n.atClose(func() error { n.watchdog.Close(); return nil })
	if err := n.openClock(); err != nil {
		return err
	}
	n.openJournal()

	n.queues, err = raftq.Open(raftq.Config{
		Self: n.directory.Node(), NewNode: n.directory.IsNew(), FS: n.watchdog.FS(cmp.Or(config.LogFS, vfs.OS)), Dir: filepath.Join(config.Data, "log"),
		StreamFS: cmp.Or(config.LogFS, vfs.OS), // Their syncs are large, so a long one says nothing of the disk.
		Table:    n.table, Mesh: n.mesh, Clock: n.clock, Logger: n.logger, OnFailure: n.fail, OnSync: n.metrics.ObserveSync,
		OnFull: func(full bool) { n.logFull.Store(full); n.alarms.Check() },
	})
	if err != nil {
		return err
	}
	n.atClose(n.queues.Close)
	n.mesh.Respond(peer.Drain, n.answerLeading)
	return nil
}

func (n *Node) otherMembers() (others []ids.Node) {
	for _, member := range n.table.Members() {
		if member.ID != n.directory.Node() {
			others = append(others, member.ID)
		}
	}
	return others
}

func (n *Node) join() (err error) {
	config := n.config
	n.cluster, err = cluster.Start(cluster.Config{
		Directory: n.directory, GossipAddress: config.Listen.Gossip, Advertise: config.Advertise, Zone: config.Zone,
		Join: config.Join, Expect: config.Expect, Secret: config.Secret, OtherSecrets: config.OtherSecrets,
		Release: config.Version, HoldFormat: config.HoldFormat,
		Mesh: n.mesh, Table: n.table, Logger: n.logger, OnFailure: n.fail, OnPeer: n.names.Learn, WatchDisk: n.watchdog.Watch,
		ShortLived: config.ShortLived,
	})
	if err != nil {
		return err
	}
	n.atClose(n.cluster.Close)
	n.clock.Start(n.clockRole)
	n.atClose(n.handOver)

	providers := auth.Providers{Directory: config.Directory}
	if config.OAuth != nil {
		providers.Tokens = config.OAuth
	}
	n.broker = broker.New(broker.Config{
		Table: n.table, Cluster: n.cluster, Queues: n.queues, Mesh: n.mesh, Alarms: n.alarms, Clock: n.clock, Logger: n.logger,
		MaxMessageSize: config.MaxMessageSize, ConsumerTimeout: config.ConsumerTimeout, OnEvent: n.journal.Add, Providers: providers,
	})
	n.atClose(func() error { n.broker.Close(); return nil })
	n.links = links.New(links.Config{
		Table: n.table, Cluster: n.cluster, Broker: n.broker, Hungry: func(q *topology.Queue) bool { return n.stats.Hungry(q) }, Logger: n.logger,
	})
	n.queues.Start(n.cluster)
	return nil
}

func (n *Node) runLinks() error {
	n.links.Start()
	n.atClose(func() error { n.links.Abort(); return nil })
	return nil
}

func (n *Node) watchQueues() error {
	stopLimits, stopHistory := n.stats.WatchBytes(n.broker.SetFull), n.stats.Record()
	n.atClose(func() error { stopLimits(); stopHistory(); return nil })
	return nil
}

// Name is the node's name, which may have come from its data directory.
func (n *Node) Name() string { return n.directory.Name() }

// Failures yields the first error after which the node cannot go on, such as a failed sync.
// The owner must then call Close.
func (n *Node) Failures() <-chan error { return n.failures }

func (n *Node) fail(err error) {
	if !n.stopping.Swap(true) {
		n.failures <- err
	}
}

// closeClients is the first step of Close: it stops the links, and ends every client's connection.
// CloseAll calls it on each node first, while there is still a majority to take back their deliveries.
func (n *Node) closeClients() {
	if !n.stopping.Swap(true) {
		n.emit(event.NodeStopping, n.Name(), nil)
	}
	n.links.Close()
	var closing sync.WaitGroup
	for _, f := range n.fronts {
		closing.Go(f.Close)
	}
	closing.Wait()
}

// Isolate cuts the node off from its peers, or undoes that.
func (n *Node) Isolate(isolated bool) { n.mesh.Isolate(isolated) }

// Kill is Close as a crash would look to clients and peers: nobody is told, and nothing is handed over.
func (n *Node) Kill() error {
	n.stopping.Store(true)
	n.Isolate(true)
	for _, f := range n.fronts {
		f.HangUp()
	}
	n.links.Abort()
	n.broker.Close()
	return n.Close()
}

// CloseAll stops the nodes of one cluster together.
func CloseAll(nodes ...*Node) error {
	var closing errgroup.Group
	for _, n := range nodes {
		closing.Go(func() error { n.closeClients(); return nil })
	}
	_ = closing.Wait()
	for _, n := range nodes {
		closing.Go(n.Close)
	}
	return closing.Wait()
}

// Close ends the clients' connections, gives the node's duties to its peers and stops it.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.closeClients()
		n.closeErr = n.release()
	})
	return n.closeErr
}

func (n *Node) handOver() error {
	ctx, cancel := context.WithTimeout(context.Background(), handOverTime)
	defer cancel()
	n.queues.HandOver(ctx)
	return nil
}

func (n *Node) atClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *Node) release() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
