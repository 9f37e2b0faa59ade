package access

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func withoutSecret(node *testbed.Node) *exec.Cmd {
	cmd := node.Command()
	cmd.Env = append(cmd.Env, "TREFOIL_SECRET=")
	return cmd
}

func TestWithoutASecretOnlyTheSameAccountJoins(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("running a node under another account needs root")
	}
	t.Parallel()
	cluster := ownCluster(t, 3)
	for _, node := range cluster.Nodes() {
		check(t, node.StartCommand(withoutSecret(node)))
	}
	for _, node := range cluster.Nodes() {
		check(t, node.AwaitReady())
	}

	const nobody = 65534
	stranger, home := must(cluster.NewNode())(t), must(os.MkdirTemp("", "stranger"))(t)
	t.Cleanup(func() { stranger.Kill(); os.RemoveAll(home) })
	cmd := withoutSecret(stranger)
	binary := filepath.Join(home, "trefoil")
	check(t, os.WriteFile(binary, must(os.ReadFile(cmd.Path))(t), 0o755))
	check(t, os.Chown(home, nobody, nobody))
	cmd.Path, cmd.Args = binary, append(cmd.Args, "--data", filepath.Join(home, "data"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	check(t, stranger.StartCommand(cmd))
	eventually(t, "the stranger was refused", func() bool { return strings.Contains(cluster.Node(0).Log(), "only nodes of the same account") })
	if status := must(cluster.Node(0).Ask("status"))(t); stranger.Ready() || strings.Contains(status, stranger.Name()) {
		t.Errorf("the stranger has joined:\n%s", status)
	}
}
