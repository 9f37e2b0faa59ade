package management

import (
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

const patience = 30 * time.Second

var (
	shared      *testbed.Cluster
	startShared = sync.OnceValue(func() (err error) {
		shared, err = testbed.Start(3)
		return err
	})
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // The tests mostly wait.
	status := m.Run()
	if shared != nil {
		closeCluster(shared, status != 0, os.Stdout)
	}
	os.Exit(status)
}

func closeCluster(cluster *testbed.Cluster, failed bool, out io.Writer) {
	defer cluster.Close()
	for _, node := range cluster.Nodes() {
		for line := range strings.Lines(node.Log()) {
			if failed && !strings.Contains(line, "user=guest") {
				fmt.Fprint(out, node.Name(), ": ", line)
			}
		}
	}
}

// inOwnVHost returns guest on the shared cluster, with a new vhost that stands for {v} in paths.
func inOwnVHost(t *testing.T) operator.Operator {
	t.Helper()
	t.Parallel()
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	return guestOf(t, shared).InOwnVHost()
}

// onOwnCluster returns guest on a new cluster.
func onOwnCluster(t *testing.T, nodes int, flags ...string) (operator.Operator, *testbed.Cluster) {
	t.Helper()
	t.Parallel()
	cluster, err := testbed.Start(nodes, flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeCluster(cluster, t.Failed(), t.Output()) })
	return guestOf(t, cluster), cluster
}

func guestOf(t *testing.T, cluster *testbed.Cluster) operator.Operator {
	var doors []fakenode.Door
	for _, n := range cluster.Nodes() {
		doors = append(doors, fakenode.Door{AMQP: n.Address(testbed.AMQP), HTTP: n.Address(testbed.HTTP), Metrics: n.Address(testbed.Metrics), Dial: net.Dial})
	}
	return operator.Guest(t, doors...)
}
