package access

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func ownCluster(t *testing.T, nodes int, flags ...string) *testbed.Cluster {
	cluster := must(testbed.New(testbed.Config{Nodes: nodes, Flags: flags}))(t)
	t.Cleanup(cluster.Close)
	return cluster
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestProvisionsAreThereWhenANodeIsReady(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, 3, "--default-user", "root", "--definitions", writeFile(t, `{
		"vhosts": [{"name": "shop"}],
		"users": [{"name": "app", "password": "app-password"}],
		"permissions": [{"user": "app", "vhost": "shop", "write": "^orders$", "read": "^paid$"}],
		"exchanges": [{"name": "orders", "vhost": "shop", "type": "fanout"}],
		"queues": [{"name": "paid", "vhost": "shop"}, {"name": "log", "vhost": "shop", "exclusive": true}],
		"bindings": [{"source": "orders", "vhost": "shop", "destination": "paid"}]}`))

	// Only the first password counts.
	for round, firstPassword := range []string{"root-password", "later-password"} {
		for _, node := range cluster.Nodes() {
			command := node.Command()
			command.Env = append(command.Env, "TREFOIL_DEFAULT_PASS="+firstPassword)
			check(t, node.StartCommand(command))
		}
		for i, node := range cluster.Nodes() {
			check(t, node.AwaitReady())
			login := func(user, vhost string) (*amqp.Connection, error) {
				return dial(t, "amqp://"+user+"@"+node.Address(testbed.AMQP)+"/"+vhost, amqp.Config{})
			}
			must(login("root:root-password", ""))(t)
			if errorOf(login("guest:guest", "")) == nil || errorOf(login("app:app-password", "")) == nil {
				t.Error("a login that should be refused was accepted")
			}
			ch := must(must(login("app:app-password", "shop"))(t).Channel())(t)
			check(t, publish(ch, "orders", "", amqp.Publishing{DeliveryMode: amqp.Persistent}))
			if q := must(ch.QueueDeclarePassive("paid", true, false, false, false, nil))(t); q.Messages != round*3+i+1 {
				t.Errorf("the queue holds %d messages", q.Messages)
			}
			if log := node.Log(); !strings.Contains(log, "an exclusive queue belongs") || strings.Contains(log, "-password") {
				t.Errorf("the log reads:\n%s", log)
			}
		}
		cluster.KillAll()
	}
}

func TestBadSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	cert, _ := ca.issue(t, "one")
	_, key := ca.issue(t, "other")
	const anyPort = "127.0.0.1:0"
	for want, flags := range map[string][]string{
		`queues[0] "q" on line 1: durable is "no"`: {"--definitions", writeFile(t, `{"queues": [{"name": "q", "durable": "no"}]}`)},
		"no such file":               {"--definitions", filepath.Join(t.TempDir(), "absent")},
		"TREFOIL_DEFAULT_PASS":       {"--default-user", "root"},
		"need --tls-cert":            {"--amqps", anyPort},
		"nothing listens with TLS":   {"--tls-cert", writeFile(t, cert)},
		"private key does not match": {"--amqps", anyPort, "--tls-cert", writeFile(t, cert), "--tls-key", writeFile(t, key)},
		"without --tls-client-ca":    {"--amqps", anyPort, "--tls-cert", "c", "--tls-key", "k", "--tls-require-client-cert"},
	} {
		node := ownCluster(t, 1, flags...).Node(0)
		check(t, node.Start())
		if node.Wait() == nil || !strings.Contains(node.Log(), want) {
			t.Errorf("want a failure with %q, got:\n%s", want, node.Log())
		}
	}
}
