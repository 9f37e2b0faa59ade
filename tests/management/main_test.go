package management

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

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
			if failed && !strings.Contains(line, "HTTP API") {
				fmt.Fprint(out, node.Name(), ": ", line)
			}
		}
	}
}

// inOwnVHost returns guest on the shared cluster, with a new vhost that stands for {v} in paths.
func inOwnVHost(t *testing.T) operator {
	t.Helper()
	t.Parallel()
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	o := guestOf(t, shared)
	o.vhost = t.Name() + "/v"
	o.must(201, "PUT vhosts/{v}", "")
	t.Cleanup(func() { o.must(204, "DELETE vhosts/{v}", "") })
	return o
}

// onOwnCluster returns guest on a new cluster.
func onOwnCluster(t *testing.T, nodes int, flags ...string) operator {
	t.Helper()
	t.Parallel()
	cluster, err := testbed.Start(nodes, flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeCluster(cluster, t.Failed(), t.Output()) })
	return guestOf(t, cluster)
}

func guestOf(t *testing.T, cluster *testbed.Cluster) operator {
	return operator{t: t, cluster: cluster, node: cluster.Node(0), user: "guest", password: "guest", vhost: "/"}
}
