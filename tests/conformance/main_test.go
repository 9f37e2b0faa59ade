package conformance

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// shared is the broker that the cases of the current pass have in common.
var shared *broker

// A broker is a list of running nodes, or a cluster of Trefoil that starts when a case first needs it.
type broker struct {
	given []string
	size  int

	start   sync.Once
	cluster *testbed.Cluster
	err     error
}

func TestMain(m *testing.M) {
	// Cases mostly wait, so run more of them than there are cores. -parallel overrides this.
	_ = flag.Set("test.parallel", "24")
	flag.Parse()
	passes := []*broker{{size: 3}, {size: 1}}
	if given := strings.Fields(strings.ReplaceAll(os.Getenv("AMQP_URLS"), ",", " ")); len(given) > 0 {
		passes = []*broker{{given: given}}
	}
	status := 0
	for _, shared = range passes {
		status = max(status, m.Run())
		if !shared.close(status != 0) {
			status = 1
		}
	}
	os.Exit(status)
}

func (b *broker) urls() ([]string, error) {
	if b.given != nil {
		return b.given, nil
	}
	b.start.Do(func() { b.cluster, b.err = testbed.Start(b.size) })
	if b.err != nil {
		return nil, b.err
	}
	return b.cluster.URLs(), nil
}

// close ends the cluster, if there is one, and reports whether all its nodes outlived the cases.
func (b *broker) close(showLogs bool) (survived bool) {
	if b.cluster == nil {
		return true
	}
	defer b.cluster.Close()
	survived = true
	for _, node := range b.cluster.Nodes() {
		if !node.Running() {
			survived = false
			fmt.Printf("FAIL: %s exited during the cases\n", node.Name())
		}
		if showLogs || !node.Running() {
			fmt.Println(logTail(node))
		}
	}
	return survived
}

// logTail returns the end of a node's output, or the start of its panic.
func logTail(node *testbed.Node) string {
	const shown = 4000 // bytes: a stack trace or a few dozen lines
	log := node.Log()
	start := strings.Index(log, "panic: ")
	if start < 0 {
		start = max(0, len(log)-shown)
	}
	return fmt.Sprintf("output of %s:\n%s", node.Name(), log[start:min(start+shown, len(log))])
}

// onceIsEnough keeps a slow case in which other nodes play no part out of the pass on three.
func onceIsEnough(t *testing.T) {
	if shared.size == 3 {
		t.Skip("runs on one node")
	}
}

// trefoil is setup for a case that only Trefoil passes.
func trefoil(t *testing.T) *fixture {
	t.Helper()
	f := setup(t)
	f.skipUnlessTrefoil()
	return f
}

func (f *fixture) skipUnlessTrefoil() {
	f.Helper()
	// The product property says RabbitMQ, for the sake of clients, so look at all of them.
	if shared.given != nil && !strings.Contains(fmt.Sprint(f.admin.conn.Properties), "Trefoil") {
		f.Skip("only Trefoil promises this")
	}
}

// trefoilCase is subcase for a case that only Trefoil passes.
func trefoilCase(t *testing.T, name string, body func(f *fixture)) {
	t.Run(name, func(t *testing.T) { body(trefoil(t)) })
}

// eachTrefoilQueueType is eachQueueType for a case that only Trefoil passes.
func eachTrefoilQueueType(t *testing.T, body func(f *fixture)) {
	eachQueueType(t, func(f *fixture) {
		f.skipUnlessTrefoil()
		body(f)
	})
}

// ownCluster is setup for a case that needs flags or restarts. It connects to the first node of a
// cluster as large as the shared one.
func ownCluster(t *testing.T, flags ...string) (*fixture, *testbed.Cluster) {
	t.Helper()
	if shared.given != nil {
		t.Skip("starts its own nodes, so it does not run with AMQP_URLS")
	}
	t.Parallel()
	cluster, err := testbed.Start(shared.size, flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, node := range cluster.Nodes() {
			if t.Failed() {
				t.Log(logTail(node))
			}
		}
		cluster.Close()
	})
	f := &fixture{T: t, nodes: cluster.URLs(), url: cluster.Node(0).URL()}
	f.reconnect()
	return f, cluster
}

// reconnect gives the fixture a new connection of its own.
func (f *fixture) reconnect() {
	f.Helper()
	f.admin = f.connect().channel().confirming()
}
