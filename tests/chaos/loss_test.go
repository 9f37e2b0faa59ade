package chaos

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func logDir(node *testbed.Node) string { return filepath.Join(node.DataDir(), "log") }

// awaitStatus waits until `trefoil status` says all these things.
func awaitStatus(t testing.TB, node *testbed.Node, wanted ...string) {
	t.Helper()
	var status string
	defer func() {
		if t.Failed() {
			t.Log(status)
		}
	}()
	eventually(t, "status to say "+strings.Join(wanted, " and "), func() bool {
		time.Sleep(200 * time.Millisecond)
		status, _ = node.Ask("status") // It fails whenever there is a problem.
		return !slices.ContainsFunc(wanted, func(want string) bool { return !strings.Contains(status, want) })
	})
}

// ask runs a command that must succeed and print all these things.
func ask(t testing.TB, node *testbed.Node, command string, wanted ...string) {
	t.Helper()
	output, err := node.Ask(strings.Fields(command)...)
	must(t, err)
	expectText(t, output, wanted...)
}

func refused(t testing.TB, node *testbed.Node, command string, wanted ...string) {
	t.Helper()
	output, err := node.Ask(strings.Fields(command)...)
	if err == nil {
		t.Fatalf("%s was not refused: %s", command, output)
	}
	expectText(t, output, wanted...)
}

func expectText(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

func (c *client) expectNack(queue string) {
	c.t.Helper()
	if confirmation := c.send("", queue, -1, amqp.Persistent); !answered(confirmation, patience) || confirmation.Acked() || c.IsClosed() {
		c.t.Fatalf("a publish to %s was not nacked", queue)
	}
}

// confirmWithoutThird leaves messages 0 to 2 on all nodes, 3 to 5 on the first two, and all stopped.
func (c *cluster) confirmWithoutThird(queue string) {
	writer := connect(c.t, c.Node(0))
	writer.declare(queue)
	writer.publish("", queue, span(0, 3))
	c.awaitCopies()
	must(c.t, c.Node(2).Stop())
	writer.publish("", queue, span(3, 6))
	c.KillAll()
}

func TestAPersonDecidesAboutLoss(t *testing.T) {
	t.Parallel()
	lose := func(t *testing.T) *cluster {
		c := start(t, 3)
		c.confirmWithoutThird("orders")
		for _, node := range c.Nodes()[:2] {
			must(t, os.Rename(logDir(node), logDir(node)+".unmounted"))
		}
		must(t, c.StartAll())
		connect(t, c.Node(2)).expectNack("orders")
		awaitStatus(t, c.Node(1), "'orders'", "accept-loss", "bring a lost copy back")
		return c
	}
	t.Run("and accepts it", func(t *testing.T) {
		t.Parallel()
		c := lose(t)
		user := connect(t, c.Node(0))
		user.expectNack("orders")
		user.fill(span(0, 1)) // Other queues work.
		ask(t, c.Node(0), "queues", "awaiting_decision")
		ask(t, c.Node(1), "accept-loss", `"orders"`)
		ask(t, c.Node(2), "discarded", "orders", "guest")
		ask(t, c.Node(2), "accept-loss orders", "nothing was changed")

		user.publish("", "orders", []int{6})
		c.awaitReplicas()
		c.Node(2).Kill()
		if d, _, err := user.Get("orders", true); err != nil || !d.Redelivered {
			t.Errorf("message %s may have been delivered in the lost entries, but is not marked (%v)", d.MessageId, err)
		}
		user.expect("orders", []int{1, 2, 6})
	})
	t.Run("and brings a copy back", func(t *testing.T) {
		t.Parallel()
		c := lose(t)
		back := c.Node(0)
		must(t, back.Stop())
		must(t, os.RemoveAll(logDir(back)))
		must(t, os.Rename(logDir(back)+".unmounted", logDir(back)))
		c.revive(back)
		awaitStatus(t, c.Node(1), "is healthy")
		connect(t, c.Node(1)).expect("orders", span(0, 6))
	})
}

// Node 1 stays up, so the queues that it leads still have a leader, whose followers are gone for good.
func TestQueuesGoOnFromTheOnlyCopyLeftOnceThatIsAccepted(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).fill(span(0, 10))
	c.awaitReplicas()
	others := c.Nodes()[1:]
	for _, node := range others {
		node.Kill()
	}
	for _, node := range others {
		must(t, os.RemoveAll(logDir(node)))
	}
	c.revive(others...)
	awaitStatus(t, c.Node(0), "nack publishes: 6")
	ask(t, c.Node(1), "accept-loss", spread...)

	connect(t, c.Node(1)).fill(span(10, 20))
	c.awaitReplicas()
	c.Node(0).Kill()
	connect(t, c.Node(2)).expectFilled(span(0, 20))
}

func TestOlderCopyDoesNotOutvoteAConfirm(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	restore, err := faults.Backup(c.Node(1))
	must(t, err)
	c.confirmWithoutThird("orders")
	must(t, restore())

	must(t, c.Node(1).Start())
	must(t, c.Node(2).Start())
	c.expectNoService(c.Node(2), []string{"orders"})
	must(t, c.StartAll())
	c.awaitReplicas()
	connect(t, c.Node(1)).expect("orders", span(0, 6))
}

func TestRemoveDoesNotCountAnEmptyReplica(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	c.confirmWithoutThird("orders")
	must(t, os.RemoveAll(logDir(c.Node(0))))
	c.revive(c.Node(0), c.Node(2))
	refused(t, c.Node(0), "remove node2", "orders", "--force")
	ask(t, c.Node(0), "accept-loss", "nothing was changed")
	c.revive(c.Node(1))
	connect(t, c.Node(2)).expect("orders", span(0, 6))
}

func TestDrainRefusesToCostTheMajority(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).declare("orders")
	must(t, c.Node(2).Stop())
	refused(t, c.Node(0), "drain node2", "orders", "node3")
	ask(t, c.Node(0), "drain node2 --force", "drained")
}

func TestReadyForReplicasMeansThatSleepingQueuesHaveCaughtUp(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	writer := connect(t, c.Node(0))
	var queues []string
	for i := range 150 {
		queues = append(queues, "q"+strings.Repeat("x", i))
	}
	writer.declare(queues...)
	must(t, c.Node(2).Stop())
	for _, queue := range queues {
		writer.publish("", queue, []int{1})
	}
	eventually(t, "the queues to sleep", func() bool { return metric(t, c.Node(0), "trefoil_replicas_awake") == 0 })
	must(t, c.Node(2).Start())
	must(t, c.Node(2).AwaitReplicas())
	c.leaveOnly(2)
	reader := connect(t, c.Node(2))
	for _, queue := range queues {
		reader.expect(queue, []int{1})
	}
}

// Two voters of five are left. A queue that has a copy on either of them keeps its messages.
func TestRecoverUsesEverySurvivor(t *testing.T) {
	t.Parallel()
	c := start(t, 5)
	writer := connect(t, c.Node(0))
	writer.fill(span(0, 10))
	c.awaitCopies()
	type placed struct {
		Name    string
		Members []string
	}
	var queues []placed
	list, err := c.Node(0).Ask("queues", "list", "--json")
	must(t, errors.Join(err, json.Unmarshal([]byte(list), &queues)))
	eventually(t, "there are five voters", func() bool {
		status, _ := c.Node(0).Ask("status", "--json")
		return strings.Count(status, `"voter": true`) == 5
	})
	// The second survivor has a queue that the first lacks.
	first := c.Node(0)
	elsewhere := queues[slices.IndexFunc(queues, func(q placed) bool { return !slices.Contains(q.Members, first.Name()) })]
	second := c.Nodes()[slices.IndexFunc(c.Nodes(), func(n *testbed.Node) bool { return n.Name() == elsewhere.Members[0] })]
	c.KillAll()

	report, err := first.Run("recover", "--data", first.DataDir())
	must(t, err)
	expectText(t, report, "node2, node3, node4, node5", "--follow")
	_, err = second.Run("recover", "--follow", "--data", second.DataDir())
	must(t, err)
	c.revive(first, second)
	for _, node := range c.Nodes() {
		if !node.Running() {
			ask(t, first, "remove --force "+node.Name())
		}
	}
	ask(t, first, "accept-loss")
	reader := connect(t, second)
	for _, q := range queues {
		if slices.Contains(q.Members, first.Name()) || slices.Contains(q.Members, second.Name()) {
			reader.expect(q.Name, span(0, 10))
		}
	}
}

func TestNodeThatFoundedAClusterByMistakeGoesBack(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	connect(t, c.Node(0)).fill(span(0, 10))
	c.awaitReplicas()
	c.KillAll()
	stray := c.Node(0)
	c.wipe(stray)
	alone := stray.Command()
	alone.Args = alone.Args[:slices.Index(alone.Args, "--join")]
	must(t, stray.StartCommand(alone))
	must(t, stray.AwaitReady())
	publisher := connect(t, stray)
	publisher.declare("astray")
	publisher.publish("", "astray", span(0, 2))

	c.revive(c.Node(1), c.Node(2))
	awaitStatus(t, stray, "belongs to that of node")
	if held := publisher.send("", "astray", 2, amqp.Persistent); stray.Ready() || answered(held, time.Second) {
		t.Fatal("it still takes publishes")
	}
	connect(t, stray).take("astray", span(0, 2))
	must(t, stray.AwaitReplicas())
	connect(t, stray).expectFilled(span(0, 10))
}

func TestRemovedNodeExitsCleanlyAndIsLoggedByName(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	ask(t, c.Node(0), "remove node3")
	must(t, c.Node(2).Wait())
	expectText(t, c.Node(0).Log(), `"peer is reachable" peer=node3`)
}
