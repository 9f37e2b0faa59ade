package trefoiltest

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/broker/definitions"
)

// Cluster is some nodes that share their queues.
type Cluster struct {
	t           testing.TB
	nodes       []*Node
	secret      string
	definitions []definitions.File
	advanced    atomic.Int64
	log         lockedBuffer
}

// Option changes how brokers start.
type Option func(*Cluster)

// WithDefinitions starts from a RabbitMQ definitions document: vhosts, users, queues, bindings and policies.
func WithDefinitions(document []byte) Option {
	return func(c *Cluster) { c.definitions = append(c.definitions, definitions.File{Data: document}) }
}

// readyTimeout bounds the wait for nodes to serve clients, on a machine that is very busy.
const readyTimeout = time.Minute

// Start starts a broker of one node, and waits until it serves clients.
func Start(t testing.TB, options ...Option) *Node {
	t.Helper()
	return StartCluster(t, 1, options...).Node(0)
}

// StartCluster starts so many nodes, and waits until all serve clients. With three, any one may be lost.
func StartCluster(t testing.TB, nodes int, options ...Option) *Cluster {
	t.Helper()
	if nodes < 1 {
		t.Fatalf("trefoiltest: a cluster of %d nodes: ask for 1 or more", nodes)
	}
	c, dir := &Cluster{t: t, secret: rand.Text()}, t.TempDir()
	for _, option := range options {
		option(c)
	}
	t.Cleanup(c.close)
	for i := range nodes {
		c.nodes = append(c.nodes, newNode(c, fmt.Sprint("node", i), dir))
	}
	for _, n := range c.nodes {
		n.start()
	}
	c.awaitReady()
	c.definitions = nil // A restart must not bring back what the test has deleted.
	return c
}

// Node returns a node, counting from 0.
func (c *Cluster) Node(i int) *Node { return c.nodes[i] }

// Advance moves the time of all queues on, for delays, retries, TTLs and the expiry of queues and of
// deduplication keys. Heartbeats and consumer timeouts keep to real time.
func (c *Cluster) Advance(d time.Duration) {
	c.t.Helper()
	if d < 0 {
		c.t.Fatalf("trefoiltest: cannot advance the clock by %v: it only goes forwards", d)
	}
	c.advanced.Add(int64(d))
	for _, n := range c.nodes {
		if n.running != nil {
			n.running.ClockAdvanced()
		}
	}
}

// awaitReady waits for the nodes that run and are not cut off, if they are a majority.
func (c *Cluster) awaitReady() {
	c.t.Helper()
	connected := slices.DeleteFunc(slices.Clone(c.nodes), func(n *Node) bool { return n.running == nil || n.cut })
	if 2*len(connected) <= len(c.nodes) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), readyTimeout)
	defer cancel()
	for _, n := range connected {
		if err := n.running.AwaitReadyOrFailure(ctx); err != nil {
			c.t.Fatalf("trefoiltest: %s did not become ready: %v", n.name, strings.ReplaceAll(err.Error(), "--definitions", "WithDefinitions"))
		}
	}
}

func (c *Cluster) close() {
	var closing sync.WaitGroup
	for _, n := range c.nodes {
		closing.Go(func() {
			n.Kill()
			n.amqp.close()
			n.http.close()
		})
	}
	if closing.Wait(); c.t.Failed() {
		c.t.Logf("the broker's log:\n%s", c.log.text.String())
	}
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}
