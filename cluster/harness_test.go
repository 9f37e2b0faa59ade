package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/routing"
	"github.com/trefoil-mq/trefoil/rpc"
)

// deadline is generous, since the machine may be busy with other tests.
const deadline = 30 * time.Second

// node is a data directory and, while it runs, the process on it.
type node struct {
	*Cluster
	t      testing.TB
	name   string
	path   string
	secret string
	listen string
	join   []string
	expect int
	hold   bool

	directory *Directory
	mesh      *rpc.Mesh
	table     *routing.Table
	failures  chan error
	log       logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// newNode prepares a node. Each test has its own secret, so a reused port never joins two tests.
func newNode(t testing.TB, name string, join ...*node) *node {
	n := &node{
		t: t, name: name, path: filepath.Join(t.TempDir(), "data"), listen: "127.0.0.1:0",
		secret: fmt.Sprintf("the secret of %s in process %d", t.Name(), os.Getpid()),
	}
	for _, other := range join {
		n.join = append(n.join, other.GossipAddress())
	}
	t.Cleanup(func() {
		n.kill()
		if t.Failed() {
			t.Logf("log of %s:\n%s", n.name, &n.log)
		}
	})
	return n
}

func (n *node) tryStart() (err error) {
	if n.directory, err = OpenDirectory(n.path, n.name); err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(&n.log, nil))
	n.mesh, err = rpc.Listen(rpc.Config{Self: n.directory.Node(), Address: "127.0.0.1:0", Secret: n.secret, Logger: logger})
	if err != nil {
		n.t.Fatal(err)
	}
	failures := make(chan error, 1)
	n.table, n.failures = routing.NewTable(), failures
	n.Cluster, err = Start(Config{
		Directory: n.directory, GossipAddress: n.listen, Join: n.join, Expect: n.expect, Secret: n.secret,
		Release: "v2", HoldFormat: n.hold,
		Mesh: n.mesh, Table: n.table, Logger: logger, OnFailure: func(err error) { failures <- err },
	})
	if err != nil {
		n.mesh.Close()
		n.directory.Close()
	}
	return err
}

func (n *node) start() *node {
	n.t.Helper()
	if err := n.tryStart(); err != nil {
		n.t.Fatal(err)
	}
	return n
}

// restart starts a stopped node on new ports, with one running node to join.
func (n *node) restart(through *node) *node {
	n.t.Helper()
	n.listen, n.join = "127.0.0.1:0", []string{through.GossipAddress()}
	return n.start()
}

// stop is a clean shutdown.
func (n *node) stop() {
	if n.Cluster == nil {
		return
	}
	if err := n.Close(); err != nil {
		n.t.Error(err)
	}
	n.mesh.Close()
	n.directory.Close()
	n.Cluster = nil
}

// kill stops nodes without a word to their peers.
func (n *node) kill(others ...*node) {
	all := append([]*node{n}, others...)
	for _, victim := range all {
		if victim.Cluster != nil {
			victim.stopRunning()
			victim.mesh.Close()
		}
	}
	for _, victim := range all {
		victim.stop()
	}
}

func (n *node) wipe() {
	if err := os.RemoveAll(n.path); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) id() ids.Node { return n.directory.Node() }

func (n *node) try(change topology.Change) (topology.Result, error) {
	ctx, cancel := context.WithTimeout(n.t.Context(), deadline)
	defer cancel()
	return n.Submit(ctx, change)
}

func (n *node) must(change topology.Change) topology.Result {
	n.t.Helper()
	result, err := n.try(change)
	if err != nil {
		n.t.Fatalf("%s: %T: %v", n.name, change, err)
	}
	return result
}

func (n *node) queue(name string) *topology.Queue { return n.table.Queue("/", name) }

func (n *node) failure(want string) {
	n.t.Helper()
	select {
	case err := <-n.failures:
		if !strings.Contains(err.Error(), want) {
			n.t.Fatalf("%s failed with %q, want %q", n.name, err, want)
		}
	case <-time.After(deadline):
		n.t.Fatalf("%s did not fail with %q", n.name, want)
	}
}

func (n *node) awaitLog(want string) {
	n.t.Helper()
	eventually(n.t, n.name+" logs "+want, func() bool { return strings.Contains(n.log.String(), want) })
}

func durable(name string) topology.DeclareQueue {
	return topology.DeclareQueue{VHost: "/", Name: name, Durable: true}
}

func transient(name string) topology.DeclareQueue {
	return topology.DeclareQueue{VHost: "/", Name: name}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(deadline); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func awaitLeases(t testing.TB, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		eventually(t, n.name+" has a lease", n.Leased)
	}
}

// awaitVoters waits until the catalog's voters are exactly these processes, in the view of each.
func awaitVoters(t testing.TB, nodes ...*node) {
	t.Helper()
	awaitLeases(t, nodes...)
	eventually(t, "the voters are as expected", func() bool {
		for _, n := range nodes {
			voters := n.catalog.Voters()
			if len(voters) != len(nodes) || len(n.voters()) != len(nodes) ||
				slices.ContainsFunc(nodes, func(other *node) bool { return !slices.Contains(voters, other.catalog.Self()) }) {
				return false
			}
		}
		return true
	})
}

// freeAddress finds a port for nodes that must know each other's before they start. It stays below
// the ports that the system hands out, which another test could be given meanwhile.
func freeAddress(t testing.TB) string {
	const first, count = 10000, 20000
	for range count {
		address := fmt.Sprintf("127.0.0.1:%d", first+(os.Getpid()*101+int(portsTried.Add(1)))%count)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}

var portsTried atomic.Int32

// founders prepares nodes that have --expect and the same --join list.
func founders(t testing.TB, count int) (nodes []*node) {
	var join []string
	for i := range count {
		n := newNode(t, fmt.Sprint("n", i+1))
		n.listen, n.expect = freeAddress(t), count
		nodes, join = append(nodes, n), append(join, n.listen)
	}
	for _, n := range nodes {
		n.join = join
	}
	return nodes
}

// trio starts a cluster of three and returns the catalog's leader first.
func trio(t testing.TB) (leader, second, third *node) {
	t.Helper()
	nodes := founders(t, 3)
	for _, n := range nodes {
		n.start()
	}
	awaitLeases(t, nodes...)
	i := -1
	eventually(t, "a node leads", func() bool {
		i = slices.IndexFunc(nodes, func(n *node) bool { return n.leader.Load() != nil })
		return i >= 0
	})
	return nodes[i], nodes[(i+1)%3], nodes[(i+2)%3]
}

// joined starts a further node and waits for its lease.
func joined(t testing.TB, name string, through *node) *node {
	t.Helper()
	n := newNode(t, name, through).start()
	awaitLeases(t, n)
	return n
}

// seats lists the voters in this node's own catalog.
func (n *node) seats() []catalog.Server {
	if !n.hasJoined() {
		return nil
	}
	return n.catalog.Voters()
}

func (n *node) member(name string) topology.Member {
	for _, member := range n.table.Members() {
		if member.Name == name {
			return member
		}
	}
	return topology.Member{}
}

// cut breaks the peerings from this node to others, until mend is called. Gossip goes on.
func (n *node) cut(others ...*node) (mend func()) {
	for _, other := range others {
		eventually(n.t, "the peering is up", func() bool { return n.mesh.Reachable(other.id()) })
		n.mesh.RemovePeer(other.id())
	}
	return func() {
		for _, other := range others {
			n.mesh.SetPeer(other.id(), other.mesh.Addr().String())
		}
	}
}

// has fails the test unless the node's table has these queues right now.
func (n *node) has(names ...string) {
	n.t.Helper()
	for _, name := range names {
		if n.queue(name) == nil {
			n.t.Fatalf("%s lacks queue %q", n.name, name)
		}
	}
}

func senders(nodes ...*node) (all []ids.Sender) {
	for _, n := range nodes {
		all = append(all, n.Sender())
	}
	return all
}

// awaitSameTables waits until the nodes' tables are equal, byte for byte.
func awaitSameTables(t testing.TB, nodes ...*node) {
	t.Helper()
	export := func(n *node) []byte {
		var buffer bytes.Buffer
		_, err := n.table.Export(&buffer)
		check(t, err)
		return buffer.Bytes()
	}
	for _, n := range nodes[1:] {
		eventually(t, n.name+" has the same table", func() bool {
			return n.table.Version() == nodes[0].table.Version() && bytes.Equal(export(n), export(nodes[0]))
		})
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// refused checks that an error is one line with all these parts.
func refused(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got error %v, want one line with %q", err, part)
		}
	}
}

func code(err error) errs.Kind {
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return refusal.Kind
	}
	return 0
}
