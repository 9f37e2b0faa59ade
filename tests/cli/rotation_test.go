package cli

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func (o operator) file(name, content string) string {
	path := filepath.Join(o.TempDir(), name)
	must(o.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// restartWith starts a node anew with more variables, and without some flags and their values.
func (o operator) restartWith(node *testbed.Node, variables []string, without ...string) {
	o.Helper()
	if node.Running() {
		must(o.T, node.Stop())
	}
	cmd := node.Command()
	for _, flag := range without {
		at := slices.Index(cmd.Args, flag)
		cmd.Args = slices.Delete(cmd.Args, at, at+2)
	}
	cmd.Env = slices.Concat(cmd.Env, variables)
	must(o.T, node.StartCommand(cmd))
}

func TestClusterSecretIsReplacedOneNodeAtATime(t *testing.T) {
	o := start(t, 3)
	o.run("queues", "declare", "q")
	const next = "the secret that comes next"
	for _, round := range [][]string{
		{"TREFOIL_OTHER_SECRET_FILE=" + o.file("next", next+"\n")},
		{"TREFOIL_SECRET=" + next, "TREFOIL_OTHER_SECRET=" + testbed.Secret},
		{"TREFOIL_SECRET=" + next},
	} {
		for _, node := range o.cluster.Nodes() {
			o.restartWith(node, round)
			must(t, node.AwaitReplicas())
			for _, through := range o.cluster.Nodes() {
				o.run("publish", "q", "m", "--node", through.Address(testbed.HTTP))
			}
		}
	}
	o.shows("/|q|classic|27", "queues")
	outdated := o.cluster.Node(2)
	o.restartWith(outdated, nil)
	o.fails("", "ready", "--node", outdated.Address(testbed.HTTP), "--wait", "2s")
	if !strings.Contains(outdated.Log(), "different cluster secret") {
		t.Error("a node with the old secret does not say why it is refused")
	}
}

func TestUserHasTwoPasswordsDuringARollout(t *testing.T) {
	o := start(t, 3)
	dial := func(node int, password string) error {
		connection, err := amqp.DialConfig("amqp://app:"+password+"@"+o.cluster.Node(node).Address(testbed.AMQP),
			amqp.Config{Properties: amqp.Table{"connection_name": "with-" + password}})
		if err == nil {
			t.Cleanup(func() { connection.Close() })
		}
		return err
	}
	o.typing("old").run("users", "add", "app", "--tags", "monitoring")
	o.run("permissions", "set", "app", ".*", ".*", ".*")
	must(t, dial(1, "old"))
	o.typing("new").run("users", "rotate", "app")
	o.typing("new").run("users", "rotate", "app")
	o.typing("third").fails("two passwords", "users", "rotate", "app")
	o.run("users", "tags", "app", "monitoring", "policymaker")
	o.shows("app|monitoring,policymaker|yes", "users")
	must(t, dial(2, "new"))
	o.run("status", "--user", "app", "--password-file", o.file("password", "old\r\n"))
	o.shows("127.0.0.1|node1", "users", "rotation", "app")
	o.shows("127.0.0.1|node2", "users", "rotation", "app")
	if uses := o.run("users", "rotation", "app"); !strings.Contains(uses, "with-old") || strings.Contains(uses, "with-new") {
		t.Errorf("the old password is used by:\n%s", uses)
	}
	o.run("users", "retire", "app")
	if must(t, dial(0, "new")); dial(0, "old") == nil {
		t.Error("the old password still logs in")
	}
	o.typing("newer").run("users", "rotate", "app")
	o.typing("reset").run("users", "password", "app")
	if dial(0, "new") == nil {
		t.Error("the old password outlasts a plain change")
	}
}

func TestNodeTakesRabbitMQsConfigurationAndVariables(t *testing.T) {
	o := start(t, 1)
	node := o.cluster.Node(0)
	_, port, _ := net.SplitHostPort(node.Address(testbed.HTTP))
	config := "listeners.tcp = none\nmanagement.tcp.ip = 127.0.0.1\nmanagement.tcp.port = " + port +
		"\nlog.console.formatter = json\nprometheus.tcp.port = 1\nchannel_max = 9\n"
	before := len(node.Log())
	node.Flags = []string{"--metrics", "off"}
	image := []string{"TREFOIL_AMQP=" + node.Address(testbed.AMQP), "RABBITMQ_DEFAULT_USER=ops", "RABBITMQ_DEFAULT_PASS=word", "RABBITMQ_DEFAULT_VHOST=shop"}
	o.restartWith(node, append(image, "TREFOIL_CONFIG="+o.file("rabbitmq.conf", config)), "--amqp", "--http")
	must(t, node.AwaitReady())
	o.fails("refused", "vhosts")
	o.with(image...).shows("shop|ops|.*|.*|.*", "permissions")
	for _, closed := range []testbed.Listener{testbed.AMQP, testbed.Metrics} {
		if socket, err := net.Dial("tcp", node.Address(closed)); err == nil {
			socket.Close()
			t.Errorf("%s is open", node.Address(closed))
		}
	}
	live, err := http.Get("http://" + node.Address(testbed.HTTP) + "/live")
	if must(t, err); live.Body.Close() != nil || live.StatusCode != http.StatusOK {
		t.Errorf("/live answers %s", live.Status)
	}
	log := node.Log()[before:]
	_, sinceStart, _ := strings.Cut(log, "{")
	for line := range strings.Lines("{" + sinceStart) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this line of the log is not JSON: %s", line)
		}
	}
	if !strings.Contains(log, `"keys":"channel_max"`) {
		t.Errorf("the log does not list what is ignored:\n%s", log)
	}
	o.fails("list the proxies with --proxy-from", "serve", "--http", node.Address(testbed.HTTP), "--config", o.file("proxy.conf", "proxy_protocol = true"))
	o.fails("auth_backends.1", "serve", "--http", node.Address(testbed.HTTP), "--config", o.file("ldap.conf", "auth_backends.1 = ldap"))
}
