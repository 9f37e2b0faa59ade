package chaos

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/checker"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/netlab"
	"github.com/trefoil-mq/trefoil/tests/chaos/internal/workload"
)

// shownAnomalies is how many of each kind a failure prints. One cause often makes thousands.
const shownAnomalies = 4

// A run is a cluster under the workload.
type run struct {
	*cluster
	faults.Stage
}

// load starts the workload on every node. The lab is nil for a cluster on loopback.
func (c *cluster) load(seed uint64, lab *netlab.Lab) *run {
	c.t.Helper()
	var nodes []workload.Node
	for _, node := range c.Nodes() {
		nodes = append(nodes, node)
	}
	load, err := workload.Start(seed, c.Node(0).Binary != "", nodes...)
	must(c.t, err)
	r := &run{c, faults.Stage{Cluster: c.Cluster, Lab: lab, Load: load, Random: rand.New(rand.NewPCG(seed, 0))}}
	c.t.Cleanup(r.keepHistory)
	must(c.t, r.AwaitProgress(c.Nodes()...))
	c.awaitReplicas()
	return r
}

func (r *run) strike(fault string, victim int) {
	r.t.Helper()
	r.t.Logf("%7.3fs: %s of node%d", r.Load.Now().Seconds(), fault, victim+1)
	must(r.t, r.Strike(fault, victim))
}

// check drains the queues and gives the history to the checker.
func (r *run) check() {
	r.t.Helper()
	must(r.t, r.Load.Drain())
	// What is still outstanding at the deadline, the checker reports.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		time.Sleep(500 * time.Millisecond)
		if checker.Outstanding(r.Load.History()) == 0 {
			break
		}
	}
	must(r.t, r.Load.Survey())
	h := r.Load.History()
	found := map[checker.Kind]int{}
	for _, anomaly := range checker.Check(h) {
		if found[anomaly.Kind]++; found[anomaly.Kind] <= shownAnomalies {
			r.t.Error(anomaly)
		}
	}
	events := map[history.Kind]int{}
	for _, e := range h.Events {
		events[e.Kind]++
	}
	r.t.Logf("%d confirms, %d deliveries, %d declares and deletes, %d messages and %d retained ones over MQTT; anomalies: %v",
		events[history.Confirmed], events[history.Delivered], events[history.Changed], events[history.Received], events[history.Recalled], found)
}

func (r *run) keepHistory() {
	r.Load.Close()
	if !r.t.Failed() {
		return
	}
	file, err := os.Create(filepath.Join(r.evidenceDir(), "history.jsonl"))
	must(r.t, err)
	defer file.Close()
	must(r.t, r.Load.History().Write(file))
}
