package chaos

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// startInZones starts one node for each letter.
func startInZones(t *testing.T, zones string) *cluster {
	t.Helper()
	c := layOut(t, testbed.Config{Nodes: len(zones)})
	for i, node := range c.Nodes() {
		node.Flags = []string{"--zone", zones[i : i+1]}
	}
	must(t, c.StartAll())
	return c
}

// eventually waits until complaint has nothing to say.
func (c *cluster) eventually(complaint func() string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if problem := complaint(); problem == "" {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatal(problem)
		}
	}
}

// awaitStatus waits until `trefoil status` on the last node has said something for two rounds of rebalancing.
func (c *cluster) awaitStatus(words string) {
	c.t.Helper()
	since := time.Now()
	c.eventually(func() string {
		status, _ := c.Node(len(c.Nodes()) - 1).Ask("status")
		if !strings.Contains(status, words) {
			since = time.Now()
		}
		if time.Since(since) < 1200*time.Millisecond {
			return fmt.Sprintf("the status does not keep saying %q:\n%s", words, status)
		}
		return ""
	})
}

// resize gives every queue a number of replicas, and waits until they are filled.
func (c *cluster) resize(size int) {
	c.t.Helper()
	_, err := c.Node(0).Ask("policies", "set", "size", "", fmt.Sprintf(`{"target-group-size": %d}`, size), "--operator")
	must(c.t, err)
	c.eventually(func() string {
		var queues []struct {
			Name            string
			Exclusive       bool
			Members, Online []string
		}
		list, err := c.Node(0).Ask("queues", "list", "--json")
		must(c.t, err)
		must(c.t, json.Unmarshal([]byte(list), &queues))
		for _, q := range queues {
			if !q.Exclusive && (len(q.Members) != size || len(q.Online) != size) {
				return fmt.Sprintf("%+v does not have %d replicas", q, size)
			}
		}
		return ""
	})
	c.awaitReplicas()
}

// outlive kills nodes at once, sees the others go on, and brings them back.
func (r *run) outlive(victims ...int) {
	r.t.Helper()
	r.t.Logf("%7.3fs: kill of the nodes with indexes %v", r.Load.Now().Seconds(), victims)
	must(r.t, r.Outlive(victims...))
}

func TestAnyZoneOrWithFiveReplicasAnyTwoNodesCanDie(t *testing.T) {
	t.Parallel()
	r := startInZones(t, "aabbc").load(*firstSeed, nil)
	for _, zone := range [][]int{{0, 1}, {2, 3}, {4}} {
		r.awaitStatus("Losing any one node or zone would stop nothing")
		r.outlive(zone...)
	}
	r.resize(5)
	for range 2 {
		r.outlive(r.Random.Perm(5)[:2]...)
	}
	r.resize(3)
	r.awaitStatus("Losing any one node or zone would stop nothing")
	r.outlive(0, 1)
	r.check()
}

func TestOnlyReplicaMovesOffADrainedNode(t *testing.T) {
	t.Parallel()
	r := start(t, 3).load(*firstSeed, nil)
	r.resize(1)
	r.awaitStatus("Losing node node2 would stop queues")
	for _, node := range r.Nodes()[:2] {
		r.strike("drain", node.Index())
	}
	r.resize(3)
	r.outlive(2)
	r.check()
}

func TestNewZoneTakesItsShareOfVotersAndReplicas(t *testing.T) {
	t.Parallel()
	c := startInZones(t, "aab")
	connect(t, c.Node(0)).fill(span(0, 50))
	c.awaitStatus("Losing zone a would stop the whole cluster")
	node, err := c.NewNode()
	must(t, err)
	node.Flags = []string{"--zone", "c"}
	c.revive(node)
	c.awaitStatus("Losing any one node or zone would stop nothing")
	c.awaitReplicas()
	c.Node(0).Kill()
	c.Node(1).Kill()
	connect(t, node).expectFilled(span(0, 50))
}
