package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// The pace leaves two cores room for the nodes to catch up after a fault.
const (
	tick            = 20 * time.Millisecond
	publishesByTick = 3 // For each node.
	// sleepyPause is longer than the five idle seconds after which a queue sleeps.
	sleepyPause = 7 * time.Second
	// inboxSize bounds the work that waits for a client that is stuck. More is dropped, unrecorded.
	inboxSize = 256
)

// A Node is a way into the cluster.
type Node interface {
	Index() int
	URL() string
	Address(testbed.Listener) string
	Dial(network, address string) (net.Conn, error)
}

// A Workload is the clients of one run.
type Workload struct {
	*history.Recorder
	seed        uint64
	prefix      string
	links       bool // and all else that the first release lacks
	connections atomic.Int64

	producing, running  context.Context
	stopProducing, stop context.CancelFunc
	producers, clients  sync.WaitGroup

	mu      sync.Mutex
	sites   []*site
	churned []string
}

// A site is a node with the inboxes of its clients.
type site struct {
	Node
	// Probes have a publisher of their own, so that they do not wait behind the other traffic.
	traffic, probes, bursts publisher
	lookups                 chan string
}

// Start declares the queues and starts clients on the nodes. For the first release no queue is ordered, and there are no links and no other protocols.
func Start(seed uint64, firstRelease bool, nodes ...Node) (*Workload, error) {
	declared := slices.Clone(queues)
	for i := range declared {
		declared[i].Ordered, declared[i].Stream = declared[i].Ordered && !firstRelease, declared[i].Stream && !firstRelease
	}
	w := &Workload{Recorder: history.NewRecorder(declared), seed: seed, links: !firstRelease, prefix: fmt.Sprintf("chaos-%08x.", rand.Uint32())}
	w.running, w.stop = context.WithCancel(context.Background())
	w.producing, w.stopProducing = context.WithCancel(w.running)
	err := w.once(nodes[0], func(c *client) error { return w.declare(c.channel) })
	if err == nil && w.links {
		err = w.startLinks(nodes)
	}
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("declare the workload's queues: %w", err)
	}
	for _, node := range nodes {
		w.Attach(node)
	}
	for i, queue := range []string{left, right, dead, sleepy, probed, bulk, delayed, pausing, unique, replayed, carried, federated} {
		w.consume(nodes[i%len(nodes)], queue)
	}
	if w.links {
		err = w.startDevices(nodes[0])
	}
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("start the workload's MQTT clients: %w", err)
	}
	return w, nil
}

// Attach starts clients on one more node.
func (w *Workload) Attach(node Node) {
	s := &site{Node: node, lookups: make(chan string, inboxSize)}
	s.traffic.orders, s.probes.orders, s.bursts.orders = make(chan order, inboxSize), make(chan order, inboxSize), make(chan order)
	s.traffic.window, s.probes.window, s.bursts.window = window, window, burstWindow
	w.mu.Lock()
	w.sites = append(w.sites, s)
	w.mu.Unlock()

	for _, p := range []*publisher{&s.traffic, &s.probes, &s.bursts} {
		w.keep(w.running, &w.clients, node, func(c *client) error { return c.publish(p) })
	}
	if w.links { // It takes its turns at the same inbox.
		w.keep10(node, func(c client10) error { return c.publish(&s.traffic) })
		w.follow(node)
	}
	w.consume(node, shared)
	w.consume(node, retried)
	w.consume(node, ordered)
	w.keep(w.producing, &w.producers, node, (*client).bind)
	w.keep(w.producing, &w.producers, node, (*client).churn)
	w.keep(w.producing, &w.producers, node, func(c *client) error { return c.observe(s.lookups) })
	w.producers.Go(func() { w.pace(s) })
	w.clients.Go(func() { w.replay(node) })
}

// consume uses each protocol for about half of the consumers.
func (w *Workload) consume(node Node, queue string) {
	if w.links && (node.Index()+len(queue))%2 == 0 {
		w.keep10(node, func(c client10) error { return c.consume(queue) })
		return
	}
	w.keep(w.running, &w.clients, node, func(c *client) error { return c.consume(queue) })
}

func (w *Workload) pace(s *site) {
	random := rand.New(rand.NewPCG(w.seed, uint64(s.Index())))
	for ticks := time.Duration(0); w.pause(tick); ticks++ {
		for range publishesByTick {
			offer(s.traffic.orders, randomOrder(random, w.Now(), w.links))
		}
		if s.Index() == 0 && ticks%(sleepyPause/tick) == 0 {
			offer(s.traffic.orders, toQueue(sleepy, 100))
		}
		for i := 0; s.Index() == 0 && ticks%(floodPause/tick) == 0 && i < floodSize; i++ {
			offer(s.traffic.orders, toAccount("flood", i%floodAccounts, 16))
		}
	}
}

// pause waits, and reports whether the workload is still producing.
func (w *Workload) pause(d time.Duration) bool {
	select {
	case <-w.producing.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func offer[T any](inbox chan<- T, work T) {
	select {
	case inbox <- work:
	default:
	}
}

func (w *Workload) allSites() []*site {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.sites)
}

// Burst publishes this many bytes through a node, as fast as it takes them, or until ctx ends.
func (w *Workload) Burst(ctx context.Context, node int, bytes int) {
	s := w.allSites()[node]
	for ; bytes > 0; bytes -= maxBody {
		select {
		case s.bursts.orders <- toQueue(bulk, maxBody):
		case <-ctx.Done():
			return
		}
	}
}

// Confirms counts the steady traffic that a node has confirmed. Confirms are counted in the order
// of their publishes, so one stuck queue soon stops the count.
func (w *Workload) Confirms(node int) int64 { return w.allSites()[node].traffic.confirms.Load() }

// Drain stops new work and starts reading the backlog, through the last node.
func (w *Workload) Drain() error {
	w.stopProducing()
	done := make(chan struct{})
	go func() {
		w.producers.Wait() // At the latest, Close ends it.
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(callTimeout):
		return fmt.Errorf("a declare, bind or delete had no answer %s after the last fault", callTimeout)
	}
	sites := w.allSites()
	if w.consume(sites[len(sites)-1], backlog); w.links {
		w.readThrough(sites[len(sites)-1])
	}
	return nil
}

// Close ends the clients. The history holds no trace of that.
func (w *Workload) Close() {
	w.stop()
	w.producers.Wait()
	w.clients.Wait()
}
