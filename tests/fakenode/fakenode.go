// Package fakenode runs one node's core, queues and fronts on fake time, for the tests beside them.
//
// The catalog, the network, the disk and the clock are stand-ins, so an hour passes at once and a
// test can take the lease away or raise an alarm. Everything else is the real code.
package fakenode

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/httpfront"
	"github.com/trefoil-mq/trefoil/httpfront/metrics"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
	"github.com/trefoil-mq/trefoil/links"
	"github.com/trefoil-mq/trefoil/mqttfront"
	"github.com/trefoil-mq/trefoil/raftq"
	"github.com/trefoil-mq/trefoil/stompfront"
	"github.com/trefoil-mq/trefoil/streamfront"
)

// Door is how clients reach one node, fake or real. Addresses are HOST:PORT.
type Door struct {
	AMQP, HTTP, Metrics string
	// Protocols has the other listeners, by the names of their flags.
	Protocols map[string]string
	Dial      func(network, address string) (net.Conn, error)
}

// Client returns an HTTP client that goes through the door, and leaves no connection open.
func (d Door) Client() *http.Client {
	dial := func(_ context.Context, network, address string) (net.Conn, error) { return d.Dial(network, address) }
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

// Node is a cluster of one.
type Node struct {
	Door
	*Catalog
	Broker *broker.Broker
	Alarms Alarms
	Disk   *crashfs.FS
	// Network is what the node's links can dial: at first only the node itself.
	Network Network
	stats   *stats.Collector
	journal *event.Journal

	mu  sync.Mutex
	log strings.Builder
}

// ConsumerTimeout is the node's, unless an option changes it.
const ConsumerTimeout = 30 * time.Minute

// Run runs a story on a new node, in parallel with other tests. The story cannot have subtests.
func Run(t *testing.T, story func(*testing.T, *Node), options ...func(*broker.Config)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { story(t, Start(t, options...)) })
}

// Start adds a node to a story. It is a cluster of its own.
func Start(t *testing.T, options ...func(*broker.Config)) *Node {
	n := &Node{Catalog: newCatalog(), Disk: crashfs.New()}
	n.start(t, options)
	return n
}

func (n *Node) start(t *testing.T, options []func(*broker.Config)) {
	logger, alone := slog.New(slog.NewTextHandler(n, nil)), mesh{new(sync.Map)}
	queues, err := raftq.Open(raftq.Config{Self: self, FS: n.Disk, Dir: "log", Table: n.Table, Mesh: alone, Clock: clock{}, Logger: logger, SegmentBytes: segmentBytes})
	if err != nil {
		t.Fatal(err)
	}
	disk := crashfs.New() // Tests break the other one.
	if err := disk.MakeDir("data"); err != nil {
		t.Fatal(err)
	}
	n.journal = event.Open(event.Config{Node: name, FS: disk, Dir: "data", Mesh: alone, Logger: logger, Now: time.Now, Version: n.Table.Version})
	config := broker.Config{
		Table: n.Table, Cluster: n.Catalog, Queues: queues, Mesh: alone, Alarms: &n.Alarms, Clock: clock{}, Logger: logger,
		ConsumerTimeout: ConsumerTimeout, OnEvent: n.journal.Add,
	}
	for _, option := range options {
		option(&config)
	}
	n.Broker = broker.New(config)
	queues.Start(n.Catalog)

	n.Protocols = map[string]string{}
	ports := map[string]*port{}
	open := func(number int) *port {
		ports[loopback(number).String()] = listen(number)
		return ports[loopback(number).String()]
	}
	n.Dial = func(_, address string) (net.Conn, error) { return cmp.Or(ports[address], ports[n.HTTP]).dial() }
	var fronts []*front.Server
	serve := func(start func(front.Config) *front.Server, listener net.Listener) string {
		fronts = append(fronts, start(front.Config{Listeners: []net.Listener{listener}, Broker: n.Broker, Logger: logger}))
		return listener.Addr().String()
	}
	httpPort := open(15672)
	n.AMQP, n.HTTP, n.Metrics = serve(amqpfront.Serve, open(5672)), httpPort.Addr().String(), httpPort.Addr().String()
	n.Protocols["stream"] = serve(streamfront.Serve, open(5552))
	n.Protocols["mqtt"], n.Protocols["stomp"] = serve(mqttfront.Options{}.Serve, open(1883)), serve(stompfront.Options{}.Serve, open(61613))
	n.Protocols["web-mqtt"] = serve(mqttfront.Options{}.Serve, mqttfront.Web.Listen(open(15675), []string{"https://*.example.com"}, logger))
	n.Protocols["web-stomp"] = serve(stompfront.Options{}.Serve, stompfront.Web.Listen(open(15674), nil, logger))
	n.Broker.Advertise(n.Protocols["stream"], "")
	n.Network.Connect(n.AMQP, n)
	supervisor := links.New(links.Config{
		Table: n.Table, Cluster: n.Catalog, Broker: n.Broker, Hungry: func(q *topology.Queue) bool { return n.stats.Hungry(q) }, Logger: logger, Dial: n.Network.dial,
	})
	web := &http.Server{Handler: n.site(queues, supervisor, alone, logger)}
	supervisor.Start()
	stopLimits, stopHistory := n.stats.WatchBytes(n.Broker.SetFull), n.stats.Record()
	go func() { _ = web.Serve(httpPort) }() // It ends at Close.
	t.Cleanup(func() {
		stopLimits()
		stopHistory()
		supervisor.Close()
		for _, f := range fronts {
			f.Close()
		}
		_ = web.Close() // Pipes close without errors.
		n.Broker.Close()
		n.journal.Close()
		if err := queues.Close(); err != nil {
			t.Error("closing the queues:", err)
		}
		if t.Failed() {
			t.Logf("the node's log:\n%s", n.Log())
		}
	})
	synctest.Wait()
}

// segmentBytes is small, since the disk is in memory.
const segmentBytes = 1 << 20

func (n *Node) site(queues *raftq.Host, supervisor *links.Supervisor, alone mesh, logger *slog.Logger) http.Handler {
	n.stats = stats.New(stats.Config{
		Self: self, Table: n.Table, Mesh: alone, Registry: n.Broker, Replicas: queues, Links: supervisor, Discards: n.Broker.Discards(),
		Date: time.Now, Lease: n.Catalog, Alarms: &n.Alarms, Host: func() stats.Host { return stats.Host{} },
		Listeners: []stats.Listener{{Protocol: "amqp", Address: n.AMQP}, {Protocol: "http", Address: n.HTTP}},
	})
	pages := http.NewServeMux()
	metrics.New().Mount(pages, metrics.Sources{Name: name, Table: n.Table, Cluster: n.Catalog, Stats: n.stats, Replicas: queues, Discards: n.Broker.Discards()})
	return httpfront.New(httpfront.Config{
		Table: n.Table, Cluster: n.Catalog, Broker: n.Broker, Stats: n.stats, Events: n.journal, Losses: queues, Logger: logger,
		Disk: alone.Disk, ClockOffset: func(ids.Node) time.Duration { return 0 }, Ready: func() error { return nil }, Profiles: http.NotFoundHandler(),
	}).Before(pages)
}

func (n *Node) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

// Log is all that the node has logged.
func (n *Node) Log() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.String()
}

// Events is what the node's list has, oldest first.
func (n *Node) Events() []*event.Record {
	return n.journal.List(context.Background(), func(*event.Record) bool { return true })
}
