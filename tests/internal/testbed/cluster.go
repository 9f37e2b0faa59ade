package testbed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// maxNodes is how many nodes a block of ports has room for.
const maxNodes = 9

// Secret is the cluster secret of every node.
const Secret = "a-secret-for-tests-only"

// A Cluster is a set of nodes with their ports and data.
type Cluster struct {
	config Config
	dir    string
	ports  *Ports

	mu    sync.Mutex
	nodes []*Node
}

// Config describes a cluster.
type Config struct {
	Nodes   int      // How many nodes form it.
	Flags   []string // Added to each node's command line.
	Network Network  // Nil for this machine's loopback.
}

// A Network gives each node a network stack of its own.
type Network interface {
	// Host returns the IP address at which its peers reach a node.
	Host(node int) string
	// Do runs f so that the sockets and processes that it makes are on the node's stack.
	Do(node int, f func() error) error
}

type sharedLoopback struct{}

func (sharedLoopback) Host(int) string                { return "127.0.0.1" }
func (sharedLoopback) Do(_ int, f func() error) error { return f() }

// Start forms a cluster of n nodes and waits until all are ready.
func Start(n int, extraFlags ...string) (*Cluster, error) {
	c, err := New(Config{Nodes: n, Flags: extraFlags})
	if err != nil {
		return nil, err
	}
	if err := c.StartAll(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// New lays out a cluster without starting any node.
func New(config Config) (*Cluster, error) {
	if config.Nodes < 1 || config.Nodes > maxNodes {
		return nil, fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxNodes, config.Nodes)
	}
	if config.Network == nil {
		config.Network = sharedLoopback{}
	}
	if _, err := Binary(); err != nil {
		return nil, err
	}
	ports, err := ReservePorts()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "trefoil-testbed-")
	if err != nil {
		ports.Release()
		return nil, err
	}
	c := &Cluster{config: config, dir: dir, ports: ports}
	for i := range config.Nodes {
		c.nodes = append(c.nodes, &Node{cluster: c, index: i})
	}
	return c, nil
}

// StartAll starts the nodes that are not running and waits until all are ready.
func (c *Cluster) StartAll() error {
	nodes := c.Nodes()
	for _, n := range nodes {
		if !n.Running() {
			if err := n.Start(); err != nil {
				return err
			}
		}
	}
	for _, n := range nodes {
		if err := n.AwaitReady(); err != nil {
			return err
		}
	}
	return nil
}

// KillAll kills every node before any can react to the loss of another.
func (c *Cluster) KillAll() {
	nodes := c.Nodes()
	for _, n := range nodes {
		n.Freeze()
	}
	for _, n := range nodes {
		n.Kill()
	}
}

// NewNode lays out one more node, which joins the cluster when it is started.
func (c *Cluster) NewNode() (*Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.nodes) == maxNodes {
		return nil, errors.New("the cluster has no ports left for another node")
	}
	n := &Node{cluster: c, index: len(c.nodes)}
	c.nodes = append(c.nodes, n)
	return n, nil
}

// Add starts one more node and waits until it is ready.
func (c *Cluster) Add() (*Node, error) {
	n, err := c.NewNode()
	if err != nil {
		return nil, err
	}
	if err := n.Start(); err != nil {
		return nil, err
	}
	return n, n.AwaitReady()
}

// Node returns the node at index i, counted from 0.
func (c *Cluster) Node(i int) *Node { return c.Nodes()[i] }

// Nodes returns every node, running or not.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// URLs returns the AMQP URL of every node.
func (c *Cluster) URLs() []string {
	var urls []string
	for _, n := range c.Nodes() {
		urls = append(urls, n.URL())
	}
	return urls
}

// SaveLogs copies each node's output into dir, which outlives Close.
func (c *Cluster) SaveLogs(dir string) error {
	for _, n := range c.Nodes() {
		if err := os.WriteFile(filepath.Join(dir, n.Name()+".log"), []byte(n.Log()), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// Close kills the nodes and deletes their data and output.
func (c *Cluster) Close() {
	c.KillAll()
	c.ports.Release()
	_ = os.RemoveAll(c.dir) // What cannot be deleted is left to the system's temporary folder.
}

// join lists the gossip addresses of the founders.
func (c *Cluster) join() string {
	var addresses []string
	for _, n := range c.Nodes()[:c.config.Nodes] {
		addresses = append(addresses, n.Address(Gossip))
	}
	return strings.Join(addresses, ",")
}
