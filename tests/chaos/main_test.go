package chaos

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// patience bounds every wait. It is long because tests share their machine.
const patience = 60 * time.Second

func TestMain(m *testing.M) {
	// Tests mostly wait, so run more of them than there are cores. -parallel overrides this.
	_ = flag.Set("test.parallel", "4")
	os.Exit(m.Run())
}

// A cluster belongs to one test.
type cluster struct {
	*testbed.Cluster
	t        testing.TB
	evidence string
}

// layOut prepares a cluster without starting it.
func layOut(t testing.TB, config testbed.Config) *cluster {
	t.Helper()
	bed, err := testbed.New(config)
	must(t, err)
	c := &cluster{Cluster: bed, t: t}
	t.Cleanup(c.end)
	return c
}

func start(t testing.TB, nodes int, flags ...string) *cluster {
	t.Helper()
	c := layOut(t, testbed.Config{Nodes: nodes, Flags: flags})
	must(t, c.StartAll())
	return c
}

// startInLab starts three nodes whose network can be cut, or skips the test.
func startInLab(t testing.TB) (*cluster, *netlab.Lab) {
	t.Helper()
	lab, err := netlab.New(3)
	if errors.Is(err, netlab.ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(lab.Close)
	c := layOut(t, testbed.Config{Nodes: 3, Network: lab})
	must(t, c.StartAll())
	return c, lab
}

func (c *cluster) end() {
	defer c.Close()
	for _, node := range c.Nodes() {
		// A fault may restart a node before anyone has noticed that it crashed.
		for _, sign := range []string{"panic: ", "fatal error: ", "WARNING: DATA RACE"} {
			if _, rest, found := strings.Cut(node.Log(), sign); found {
				c.t.Errorf("%s: %s%.2000s", node.Name(), sign, rest)
			}
		}
	}
	if c.t.Failed() {
		must(c.t, c.SaveLogs(c.evidenceDir()))
	}
}

// evidenceDir returns a folder that outlives the test.
func (c *cluster) evidenceDir() string {
	if c.evidence == "" {
		dir, err := os.MkdirTemp("", "trefoil-failed-")
		must(c.t, err)
		c.evidence = dir
		c.t.Log("the evidence is in", dir)
	}
	return c.evidence
}

// awaitReplicas waits until the running nodes can afford to lose one of them.
func (c *cluster) awaitReplicas() {
	c.t.Helper()
	for _, node := range c.Nodes() {
		if node.Running() {
			must(c.t, node.AwaitReplicas())
		}
	}
}

// awaitCopies waits until all copies of each queue end with the same entry. awaitReplicas allows for some lag.
func (c *cluster) awaitCopies() {
	c.t.Helper()
	c.awaitReplicas()
	eventually(c.t, "the copies are alike", func() bool {
		ends := map[string]string{}
		for _, node := range c.Nodes() {
			for line := range strings.Lines(scrape(c.t, node, "/metrics/per-object")) {
				if series, end, _ := strings.Cut(line, " "); strings.HasPrefix(series, "rabbitmq_raft_last_written_index{") {
					if ends[series] = cmp.Or(ends[series], end); ends[series] != end {
						return false
					}
				}
			}
		}
		return len(ends) > 0
	})
}

// revive starts nodes and waits until they are ready.
func (c *cluster) revive(nodes ...*testbed.Node) {
	c.t.Helper()
	for _, node := range nodes {
		must(c.t, node.Start())
	}
	for _, node := range nodes {
		must(c.t, node.AwaitReady())
	}
}

func (c *cluster) wipe(node *testbed.Node) {
	c.t.Helper()
	node.Kill()
	must(c.t, os.RemoveAll(node.DataDir()))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func receive[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value, ok := <-from:
		if !ok {
			t.Fatalf("the channel or connection closed while we waited for %s", what)
		}
		return value
	case <-time.After(patience):
		t.Fatalf("waited %s for %s", patience, what)
		panic("unreachable")
	}
}

func scrape(t testing.TB, node *testbed.Node, path string) string {
	t.Helper()
	response, err := http.Get("http://" + node.Address(testbed.Metrics) + path)
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	return string(page)
}

// metric returns the value of a series without labels.
func metric(t testing.TB, node *testbed.Node, name string) float64 {
	t.Helper()
	_, rest, _ := strings.Cut(scrape(t, node, "/metrics"), "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	must(t, err)
	return value
}
