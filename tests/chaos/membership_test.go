package chaos

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// watch is how long a test looks out for what must not happen: time for several elections.
const watch = 5 * time.Second

// leaveOnly destroys all other nodes and recovers the cluster from one, which shows what that
// node's own disk holds. It returns the command's report.
func (c *cluster) leaveOnly(survivor int) string {
	c.t.Helper()
	node := c.Node(survivor)
	c.KillAll()
	for _, other := range c.Nodes() {
		if other != node {
			c.wipe(other)
		}
	}
	report, err := node.Run("recover", "--data", node.DataDir())
	must(c.t, err)
	c.revive(node)
	return report
}

// expectNoService watches a node that may be ready or not, but must not serve these queues.
func (c *cluster) expectNoService(node *testbed.Node, queues []string) {
	c.t.Helper()
	for end := time.Now().Add(watch); !node.Ready(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			return
		}
	}
	// A get asks the queue's leader and, unlike a publish, leaves nothing behind once it is closed.
	probe := connect(c.t, node)
	served := make(chan string, len(queues))
	for _, queue := range queues {
		ch, err := probe.connection.Channel()
		must(c.t, err)
		go func() {
			if _, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil); err == nil {
				if _, _, err := ch.Get(queue, false); err == nil {
					served <- queue
				}
			}
		}()
	}
	select {
	case queue := <-served:
		c.t.Fatalf("%s serves %s without a majority that remembers it", node.Name(), queue)
	case <-time.After(watch):
	}
	node.Kill() // This takes back the gets.
}

func TestEmptiedNodesDoNotFormABlankCluster(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).fill(span(0, 100))
	c.awaitReplicas()
	c.KillAll()
	c.wipe(c.Node(1))
	c.wipe(c.Node(2))

	neverReady := func(why string) {
		t.Helper()
		for end := time.Now().Add(watch); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			if c.Node(1).Ready() || c.Node(2).Ready() {
				t.Fatal("an emptied node is ready", why)
			}
		}
	}
	must(t, c.Node(1).Start())
	must(t, c.Node(2).Start())
	neverReady("without the node that has the data")
	must(t, c.Node(0).Start())
	neverReady("though only one voter of three is left")

	report := c.leaveOnly(0)
	for _, want := range []string{"node2", "node3", "missing"} {
		if !strings.Contains(report, want) {
			t.Errorf("the report of recover lacks %q:\n%s", want, report)
		}
	}
	must(t, c.StartAll())
	c.awaitReplicas()
	c.Node(0).Kill()
	connect(t, c.Node(2)).expectFilled(span(0, 100))
}

func TestGrowFromOneNodeToFiveUnderLoad(t *testing.T) {
	t.Parallel()
	r := start(t, 1).load(*firstSeed, nil)
	grow := func(size int) {
		for len(r.Nodes()) < size {
			node, err := r.Add()
			must(t, err)
			r.Load.Attach(node)
		}
		must(t, r.AwaitProgress(r.Nodes()...))
		r.awaitReplicas()
	}
	grow(3)
	r.strike("kill", 0) // The founder no longer has the only copy.
	grow(5)
	r.strike("kill", 1)
	r.check()
}

func TestReplaceEveryNode(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).fill(span(0, 200))
	for range 3 {
		_, err := c.Add()
		must(t, err)
	}
	staying := connect(t, c.Node(5))

	// The first founder is dead when it is removed, and the others are running.
	c.awaitReplicas()
	c.Node(0).Kill()
	for i, founder := range c.Nodes()[:3] {
		must(t, faults.Operate(c.Node(3), "remove", founder))
		c.wipe(founder)
		c.awaitReplicas()
		staying.fill(span(200+i, 201+i))
	}
	staying.expectFilled(span(0, 203))
}

func TestDrainAndResume(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	staying := connect(t, c.Node(0))
	staying.fill(span(0, 10))
	must(t, faults.Operate(c.Node(0), "drain", c.Node(2)))
	must(t, c.Node(2).Stop())
	staying.awaitConfirms(staying.send("", spread[0], 10, amqp.Persistent))
	staying.expect(spread[0], span(0, 11))

	must(t, c.Node(2).Start())
	must(t, faults.Operate(c.Node(0), "resume", c.Node(2)))
	must(t, c.Node(2).AwaitReady())
	connect(t, c.Node(2)).expect(spread[1], span(0, 10))

	if output, err := c.Node(0).Run("drain", "nobody", "--node", c.Node(0).Address(testbed.HTTP)); err == nil || !strings.Contains(output, "nobody") {
		t.Errorf("draining an unknown node printed %q (%v), want a refusal that names it", output, err)
	}
}
