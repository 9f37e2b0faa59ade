package trefoiltest

import (
	"cmp"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/node"
)

// Node is one broker. Its addresses stay the same through restarts.
type Node struct {
	cluster    *Cluster
	name, dir  string
	amqp, http *port
	running    *node.Node // nil while it is killed
	cut        bool
}

// diskFreeLimit is lower than a server's, since tests often run on small disks.
const diskFreeLimit = 16 << 20

func newNode(c *Cluster, name, parent string) *Node {
	return &Node{cluster: c, name: name, dir: filepath.Join(parent, name), amqp: openPort(c.t), http: openPort(c.t)}
}

// URL is where AMQP clients connect, as guest to the vhost "/".
func (n *Node) URL() string { return "amqp://guest:guest@" + n.amqp.address() + "/" }

// HTTPURL is the root of the management API and the console, with guest's login.
func (n *Node) HTTPURL() string { return "http://guest:guest@" + n.http.address() }

// Advance is Cluster.Advance on the node's cluster.
func (n *Node) Advance(d time.Duration) {
	n.cluster.t.Helper()
	n.cluster.Advance(d)
}

// Kill ends the node as a crash would: its connections break, and its peers are not told. Its data stays.
func (n *Node) Kill() {
	if n.running == nil {
		return
	}
	var failure error
	select {
	case failure = <-n.running.Failures():
	default:
	}
	if err := cmp.Or(failure, n.running.Kill()); err != nil {
		n.cluster.t.Errorf("trefoiltest: %s failed: %v", n.name, err)
	}
	n.running = nil
}

// Restart starts the node again on its data, after killing it if it runs. It waits until the node
// serves clients, unless it is cut off or too few others run.
func (n *Node) Restart() {
	n.cluster.t.Helper()
	n.Kill()
	n.start()
	n.cluster.awaitReady()
}

// Cut separates the node from its peers. Clients still reach it, but it confirms nothing.
func (n *Node) Cut() { n.isolate(true) }

// Heal undoes Cut, and waits as Restart does.
func (n *Node) Heal() {
	n.cluster.t.Helper()
	n.isolate(false)
	n.cluster.awaitReady()
}

func (n *Node) isolate(cut bool) {
	if n.cut = cut; n.running != nil {
		n.running.Isolate(cut)
	}
}

func (n *Node) start() {
	const anyPort = "127.0.0.1:0"
	c := n.cluster
	c.t.Helper()
	config := node.Config{
		Name: n.name, Data: n.dir, Expect: len(c.nodes), Secret: c.secret, ShortLived: true,
		Listen:          node.Addresses{AMQP: n.amqp.address(), HTTP: n.http.address(), RPC: anyPort, Gossip: anyPort},
		Provisions:      node.Provisions{Definitions: c.definitions},
		ConsumerTimeout: node.DefaultConsumerTimeout, DiskFreeLimit: alarm.Limit{Bytes: diskFreeLimit},
		Version: node.Version(), Logger: slog.New(slog.NewTextHandler(&c.log, nil)).With("node", n.name),
		Advanced: func() time.Duration { return time.Duration(c.advanced.Load()) },
		Listener: func(address string) net.Listener {
			if address == n.amqp.address() {
				return n.amqp.listen()
			}
			return n.http.listen()
		},
	}
	for _, other := range c.nodes {
		if other.running != nil {
			config.Join = append(config.Join, other.running.Addresses().Gossip)
		}
	}
	var err error
	if n.running, err = node.Start(config); err != nil {
		c.t.Fatalf("trefoiltest: %s cannot start: %v", n.name, err)
	}
	n.isolate(n.cut)
}
