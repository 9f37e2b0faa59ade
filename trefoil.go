package trefoil

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/trefoil-mq/trefoil/broker/definitions"
	"github.com/trefoil-mq/trefoil/node"
)

// Config describes a node. Only DataDir is required. Addresses are HOST:PORT, and the system chooses a port of 0.
// Limits and timeouts are the defaults of `trefoil serve`.
type Config struct {
	// DataDir holds the node's messages and definitions. It is created if need be, and only one node may use it.
	DataDir string
	// Name is unique in the cluster. By default it is the name in DataDir, or else the host's.
	Name string

	// AMQP, HTTP and Metrics are where to serve clients, the management API with its console, and
	// Prometheus. An empty one is not served.
	AMQP, HTTP, Metrics string

	// User and Password take the place of guest, once in the cluster's life.
	User, Password string
	// Definitions is a RabbitMQ definitions document, which is imported at each start.
	Definitions []byte

	// RPC and Gossip are where to listen for other nodes. By default each is a free port on loopback.
	RPC, Gossip string
	// Advertise is the host that other nodes dial, if it is not the one listened on.
	Advertise string
	// Join lists the Gossip addresses of the cluster's nodes. Without it the node is a cluster of its own.
	Join []string
	// Expect founds a new cluster when exactly so many nodes agree to. Without it, Join only joins.
	Expect int
	// Secret is the same on every node, and has 16 characters or more. Beyond loopback it is required.
	Secret string

	// Logger takes the node's log. Nil discards it.
	Logger *slog.Logger
}

// Node is a running broker. It is safe for concurrent use.
type Node struct {
	node *node.Node
	stop context.CancelFunc
	done chan struct{}
	err  error // set before done is closed
}

// Start starts a node, and returns once it serves clients. In a cluster that takes a majority of the
// nodes, so start them at the same time. ctx bounds only that wait.
func Start(ctx context.Context, config Config) (*Node, error) {
	if config.DataDir == "" {
		return nil, errors.New("trefoil: Config.DataDir is empty: name a directory for the node's data")
	}
	if (config.User == "") != (config.Password == "") {
		return nil, errors.New("trefoil: Config.User and Config.Password go together: set both or neither")
	}
	inner, err := node.Start(config.forNode())
	if err != nil {
		return nil, inConfigTerms(err)
	}
	if err := inner.AwaitReadyOrFailure(ctx); err != nil {
		_ = inner.Close() // The cause is the one line worth reading.
		return nil, inConfigTerms(fmt.Errorf("the node did not become ready: %w", err))
	}
	running, stop := context.WithCancel(context.Background())
	n := &Node{node: inner, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(n.done)
		select {
		case n.err = <-inner.Failures():
		case <-running.Done():
		}
		n.err = inConfigTerms(cmp.Or(n.err, inner.Close()))
	}()
	return n, nil
}

func (c *Config) forNode() node.Config {
	const anyPort = "127.0.0.1:0"
	config := node.Config{
		Name: c.Name, Data: c.DataDir, Advertise: c.Advertise, Join: c.Join, Expect: c.Expect, Secret: c.Secret,
		Listen:          node.Addresses{AMQP: c.AMQP, HTTP: c.HTTP, Metrics: c.Metrics, RPC: cmp.Or(c.RPC, anyPort), Gossip: cmp.Or(c.Gossip, anyPort)},
		Provisions:      node.Provisions{FirstUser: c.User, FirstPassword: c.Password},
		ConsumerTimeout: node.DefaultConsumerTimeout, Version: node.Version(), Logger: c.Logger,
	}
	if c.Definitions != nil {
		config.Provisions.Definitions = []definitions.File{{Data: c.Definitions}}
	}
	return config
}

// AMQPAddr is the address on which the node serves AMQP, or "".
func (n *Node) AMQPAddr() string { return n.node.Addresses().AMQP }

// HTTPAddr is the address on which the node serves the management API, or "".
func (n *Node) HTTPAddr() string { return n.node.Addresses().HTTP }

// MetricsAddr is the address on which the node serves Prometheus, or "".
func (n *Node) MetricsAddr() string { return n.node.Addresses().Metrics }

// Done is closed once the node has stopped, by Close or after a failure such as that of its disk.
func (n *Node) Done() <-chan struct{} { return n.done }

// Close ends the clients' connections, hands the node's duties to its peers and stops it. If the node
// had stopped by itself, it returns why. If a peer is down, one goroutine may wait some seconds more for its answer.
func (n *Node) Close() error {
	n.stop()
	<-n.done
	return n.err
}
