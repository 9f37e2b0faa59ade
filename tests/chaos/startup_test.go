package chaos

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// expectRefusal runs a node that must exit with one line that has all the words.
func expectRefusal(t *testing.T, cmd *exec.Cmd, words ...string) {
	t.Helper()
	output, err := testbed.Output(cmd)
	if exit := (*exec.ExitError)(nil); !errors.As(err, &exit) {
		t.Fatalf("the node ended with %v, want a refusal:\n%s", err, output)
	}
	if strings.Count(strings.TrimSpace(output), "\n") > 0 {
		t.Errorf("the refusal is more than one line:\n%s", output)
	}
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("the refusal lacks %q:\n%s", word, output)
		}
	}
}

func withFlag(cmd *exec.Cmd, name, value string) *exec.Cmd {
	cmd.Args[slices.Index(cmd.Args, name)+1] = value
	return cmd
}

func TestTakenPortIsRefused(t *testing.T) {
	t.Parallel()
	node := layOut(t, testbed.Config{Nodes: 1}).Node(0)
	for flag, listener := range map[string]testbed.Listener{
		"--amqp": testbed.AMQP, "--http": testbed.HTTP, "--metrics": testbed.Metrics, "--rpc": testbed.RPC, "--gossip": testbed.Gossip,
	} {
		taken, err := net.Listen("tcp", node.Address(listener))
		must(t, err)
		expectRefusal(t, node.Command(), node.Address(listener), "in use", flag)
		taken.Close()
	}
	must(t, node.Start())
	must(t, node.AwaitReady())
}

func TestDirectoryOfAnotherIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	owner := c.Node(0)
	connect(t, owner).fill(span(0, 10))
	intruder, err := c.NewNode()
	must(t, err)

	expectRefusal(t, withFlag(intruder.Command(), "--data", owner.DataDir()), owner.DataDir(), "in use", "--data")
	if output, err := owner.Run("recover", "--data", owner.DataDir()); err == nil || !strings.Contains(output, "in use") {
		t.Errorf("recover printed %q (%v) on the directory of a running node", output, err)
	}
	must(t, owner.Stop())
	expectRefusal(t, withFlag(intruder.Command(), "--data", owner.DataDir()), owner.Name(), intruder.Name(), "--name")

	c.revive(owner)
	connect(t, owner).expectFilled(span(0, 10))
}

func TestWrongSecretIsNamed(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	stranger, err := c.NewNode()
	must(t, err)
	withSecret := func(secret string) *exec.Cmd {
		cmd := stranger.Command()
		cmd.Env = append(cmd.Env, "TREFOIL_SECRET="+secret)
		return cmd
	}
	expectRefusal(t, withSecret("short"), "TREFOIL_SECRET", "16")

	must(t, stranger.StartCommand(withSecret("not-the-secret-of-this-cluster")))
	eventually(t, "a line about the secret", func() bool { return strings.Contains(stranger.Log(), "TREFOIL_SECRET") })
	if stranger.Ready() {
		t.Error("the node is ready without the cluster's secret")
	}
	if strings.Contains(stranger.Log(), "not-the-secret") {
		t.Error("the node printed its secret")
	}
	stranger.Kill()
	c.revive(stranger)
}

func TestDev(t *testing.T) {
	t.Parallel()
	binary, err := testbed.Binary()
	must(t, err)
	ports, err := testbed.ReservePorts()
	must(t, err)
	defer ports.Release()
	dir := t.TempDir()
	address := func(offset int) string { return fmt.Sprint("127.0.0.1:", ports.Base+offset) }
	dial := func(node int) *client { return connectTo(t, "amqp://guest:guest@"+address(node), net.Dial) }

	// session runs dev until it has printed its URLs, then the story, then Ctrl-C.
	session := func(story func() *client) {
		output, err := os.Create(filepath.Join(dir, "output"))
		must(t, err)
		defer output.Close()
		printed := func() string {
			text, _ := os.ReadFile(output.Name())
			return strings.ReplaceAll(string(text), "localhost:", "127.0.0.1:")
		}
		cmd := exec.Command(binary, "dev", "--data", filepath.Join(dir, "data"), "--base-port", strconv.Itoa(ports.Base))
		cmd.Stdout, cmd.Stderr = output, output
		dev, err := testbed.Launch(cmd)
		must(t, err)
		defer dev.Kill()
		defer func() {
			if t.Failed() {
				t.Log(printed())
			}
		}()
		for node := range 3 {
			for _, url := range []string{"amqp://guest:guest@" + address(node), "http://" + address(10000+node)} {
				eventually(t, "dev to print "+url, func() bool { return strings.Contains(printed(), url) })
			}
		}
		last := story()
		dev.Signal(syscall.SIGINT)
		must(t, dev.Wait(patience))
		last.expectForced()
	}

	session(func() *client {
		dial(0).fill(span(0, 10))
		return dial(1)
	})
	session(func() *client {
		dial(2).expectFilled(span(0, 10))
		return dial(0)
	})
}
