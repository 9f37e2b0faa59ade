package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestMistakesAreNamed(t *testing.T) {
	o := start(t, 1)
	node := o.cluster.Node(0)
	// Were a mistake let through, the taken port would still stop the node.
	serve := func(flags ...string) []string {
		return append([]string{"serve", "--amqp", node.Address(testbed.AMQP)}, flags...)
	}
	o.fails("--dta", serve("--dta", "x")...)
	o.fails("--memory-limit", serve("--memory-limit", "1.5")...)
	o.fails("--max-message-size", serve("--max-message-size", "1GiB")...)
	o.fails("--log-level", serve("--log-level", "loud")...)
	o.fails("--secret-file", serve("--secret-file", "nowhere")...)
	o.with("TREFOIL_DAT=x").fails("TREFOIL_DAT", serve()...)
	o.with("TREFOIL_EXPECT=three").fails("TREFOIL_EXPECT", serve()...)
	o.fails("--base-port", "dev", "--base-port", "60000")
	o.fails("--base-port", "dev", "--base-port", strings.TrimPrefix(node.Address(testbed.AMQP), "127.0.0.1:"))
	o.fails("--node", "ready", "--node", "amqp://"+node.Address(testbed.AMQP))
	o.fails("--node", "ready", "--node", node.Address(testbed.AMQP))

	mistyped := filepath.Join(t.TempDir(), "mistyped")
	o.fails("--data", "recover", "--data", mistyped)
	if _, err := os.Stat(mistyped); err == nil {
		t.Error("recover made a directory")
	}

	must(t, node.Stop())
	o.fails("start the node", "ready")
}

func TestSecretFile(t *testing.T) {
	o := start(t, 1)
	file := filepath.Join(t.TempDir(), "secret")
	read := func() string {
		o.run("secret", file)
		text, err := os.ReadFile(file)
		must(t, err)
		return string(text)
	}
	if first, second := read(), read(); len(first) < 16 || first != second {
		t.Errorf("the secret was %q and then %q", first, second)
	}

	// As Notepad saves it, the file matches the first node's variable.
	must(t, os.WriteFile(file, []byte("\uFEFF"+testbed.Secret+"\r\n"), 0o600))
	joiner, err := o.cluster.NewNode()
	must(t, err)
	cmd := joiner.Command()
	cmd.Env = slices.Concat(cmd.Env, []string{"TREFOIL_SECRET=", "TREFOIL_SECRET_FILE=" + file})
	must(t, joiner.StartCommand(cmd))
	o.run("ready", "--node", joiner.Address(testbed.HTTP), "--replicas", "--wait", patience.String())
}

type nodeStatus struct {
	Name  string
	Leads int
}

// declareQueues returns once each queue has all its copies.
func (o operator) declareQueues(count int) {
	o.Helper()
	for i := range count {
		o.run("queues", "declare", fmt.Sprint("q", i))
	}
	for _, node := range o.cluster.Nodes() {
		must(o.T, node.AwaitReplicas())
	}
}

func TestRemovingAQueuesMajorityNeedsForce(t *testing.T) {
	o := start(t, 3)
	fourth, err := o.cluster.Add()
	must(t, err)
	o.declareQueues(4)
	o.cluster.Node(2).Kill()
	fourth.Kill()
	o.shows("node3|down", "status")
	o.shows("node4|down", "status")
	o.fails("--force", "remove", "node4")
	o.run("remove", "node4", "--force")
	o.fails(`["node1" "node2" "node3"]`, "resume", "node4")
}

func TestDrainResumeAndRemove(t *testing.T) {
	o := start(t, 3)
	second := o.with("TREFOIL_NODE=" + o.cluster.Node(1).Address(testbed.HTTP))
	o.with("TREFOIL_PASSWORD=wrong").fails("TREFOIL_PASSWORD", "drain", "node2")
	o.fails("node3", "drain", "nobody")

	o.declareQueues(3)
	o.run("drain", "node2")
	for _, node := range parse[struct{ Nodes []nodeStatus }](t, o.output("status", "--json")).Nodes {
		if (node.Name == "node2") != (node.Leads == 0) {
			t.Errorf("after the drain of node2, %s leads %d queues", node.Name, node.Leads)
		}
	}
	second.fails("drained", "ready")
	o.run("drain", "node3")
	o.fails("no other node", "drain", "node1")
	o.run("resume", "node2")
	second.run("ready")

	o.fails("itself", "remove", "node1")
	o.run("remove", "node3")
	o.fails(`["node1" "node2"]`, "resume", "node3")
	if err := o.cluster.Node(2).Wait(); err != nil || !strings.Contains(o.cluster.Node(2).Log(), "was removed") {
		t.Errorf("the removed node ended with %v, want it to say why and not to fail", err)
	}
}
