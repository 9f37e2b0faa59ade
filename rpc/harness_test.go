package rpc

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

const (
	testSecret = "a secret for the tests"
	testTopic  = peer.Queues
	patience   = time.Minute
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testNode is a mesh that writes down its log, and its events and the heads of its messages in order.
type testNode struct {
	*Mesh

	mu      sync.Mutex
	log     bytes.Buffer
	history []string
}

func startNode(t testing.TB, id ids.Node) *testNode {
	return startNodeWith(t, id, testSecret, "cluster")
}

func startNodeWith(t testing.TB, id ids.Node, secret, cluster string) *testNode {
	t.Helper()
	n := new(testNode)
	mesh, err := Listen(Config{Self: id, Address: "127.0.0.1:0", Secret: secret, Logger: slog.New(slog.NewTextHandler(n, nil))})
	if err != nil {
		t.Fatal(err)
	}
	n.Mesh = mesh
	t.Cleanup(func() {
		_ = mesh.Close()
		if t.Failed() {
			t.Logf("log of node %d:\n%s", id, n.log.String())
		}
	})
	mesh.Watch(func(_ ids.Node, up bool) { n.record(map[bool]string{true: "up", false: "down"}[up]) })
	mesh.Handle(testTopic, func(_ ids.Node, m peer.Message) { n.record(string(m.Head)) })
	mesh.SetCluster(cluster)
	return n
}

func (n *testNode) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(p)
}

func (n *testNode) logged(text string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Count(n.log.String(), text)
}

func (n *testNode) record(event string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.history = append(n.history, event)
}

func (n *testNode) events() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.history)
}

func (n *testNode) awaitEvents(t testing.TB, want ...string) {
	t.Helper()
	await(t, fmt.Sprint("events ", want), func() bool { return len(n.events()) >= len(want) })
	if got := n.events()[:len(want)]; !slices.Equal(got, want) {
		t.Fatalf("node %d saw %v, want %v", n.self, got, want)
	}
}

func (n *testNode) awaitLog(t testing.TB, text string) {
	t.Helper()
	await(t, "a log line with "+text, func() bool { return n.logged(text) > 0 })
}

func (n *testNode) say(t testing.TB, to ids.Node, text string) {
	t.Helper()
	if !n.Send(to, testTopic, peer.Message{Head: []byte(text)}) {
		t.Fatalf("node %d refused to send %q", n.self, text)
	}
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func take[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

func introduce(a, b *testNode) {
	b.SetPeer(a.self, a.Addr().String())
	a.SetPeer(b.self, b.Addr().String())
}

func awaitLink(t testing.TB, a, b *testNode) {
	t.Helper()
	await(t, "the peering", func() bool { return a.Reachable(b.self) && b.Reachable(a.self) })
}

// startPair connects nodes 1 and 2.
func startPair(t testing.TB) (a, b *testNode) {
	t.Helper()
	a, b = startNode(t, 1), startNode(t, 2)
	introduce(a, b)
	awaitLink(t, a, b)
	return a, b
}

// startProxiedPair connects nodes 1 and 2 through a proxy in front of each.
func startProxiedPair(t testing.TB) (a, b *testNode, toA, toB *proxy) {
	t.Helper()
	a, b = startNode(t, 1), startNode(t, 2)
	toA, toB = startProxy(t, a.Addr()), startProxy(t, b.Addr())
	b.SetPeer(1, toA.Addr().String())
	a.SetPeer(2, toB.Addr().String())
	awaitLink(t, a, b)
	return a, b, toA, toB
}

// proxy forwards TCP connections, which it numbers from 0. A frozen one passes on nothing, not
// even that it was closed.
type proxy struct {
	net.Listener

	mu      sync.Mutex
	changed sync.Cond
	frozen  func(connection int) bool
	conns   []net.Conn // Two for each connection.
}

func startProxy(t testing.TB, target net.Addr) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{Listener: listener}
	p.changed.L = &p.mu
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", target.String())
			if err != nil {
				_ = in.Close()
				continue
			}
			p.mu.Lock()
			number := len(p.conns) / 2
			p.conns = append(p.conns, in, out)
			p.mu.Unlock()
			copying.Go(func() { p.forward(number, in, out) })
			copying.Go(func() { p.forward(number, out, in) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.cut()
		p.freeze(nil)
		copying.Wait()
	})
	return p
}

func (p *proxy) forward(number int, from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for p.frozen != nil && p.frozen(number) {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func everything(int) bool { return true }

// freeze stops the chosen connections and thaws the others.
func (p *proxy) freeze(chosen func(connection int) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = chosen
	p.changed.Broadcast()
}

// cut closes every connection, as the kernel does for a killed process.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
}

func (p *proxy) connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) / 2
}
