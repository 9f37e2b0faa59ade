package cli

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// tool runs the binary under the name that begins a command line.
func (o operator) tool(words ...string) (stdout string, status int) {
	o.Helper()
	cmd := o.command(words[1:]...)
	cmd.Args[0] = words[0]
	return o.outcome(cmd)
}

func (o operator) outcome(cmd *exec.Cmd) (stdout string, status int) {
	o.Helper()
	var out, complaints strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &complaints
	process, err := testbed.Launch(cmd)
	must(o.T, err)
	err = process.Wait(patience)
	if exited, ok := errors.AsType[*exec.ExitError](err); ok && complaints.Len() > 0 {
		return out.String(), exited.ExitCode()
	}
	must(o.T, err)
	return out.String(), 0
}

var varying = regexp.MustCompile(`<[^<>\s]+\.\d+\.\d+\.\d+>|peer1@localhost|node1`)

// rowsOf leaves out what names a process or a node, and the order of rows, which RabbitMQ does not keep.
func rowsOf(output string) []string {
	var lines []string
	for line := range strings.Lines(varying.ReplaceAllString(output, "_")) {
		if !strings.HasPrefix(line, "amq.rabbitmq.log") && !strings.HasPrefix(line, "amq.rabbitmq.event") { // RabbitMQ has them only if asked.
			lines = append(lines, strings.TrimPrefix(line, ","))
		}
	}
	return slices.Sorted(slices.Values(lines))
}

// playScript runs the commands of testdata/rabbitmqctl.txt, and holds each to the output and status below it.
func playScript(t *testing.T, server string, run func(words ...string) (string, int)) {
	script, err := os.ReadFile("testdata/rabbitmqctl.txt")
	must(t, err)
	for _, step := range strings.Split(string(script), "\n$ ")[1:] {
		command, want, _ := strings.Cut(step+"\n", "\n")
		if command == "connect" {
			connectClient(t, server)
			continue
		}
		// RabbitMQ counts a moment late.
		for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(500 * time.Millisecond) {
			got, status := run(strings.Fields(command)...)
			if status != 0 {
				got += fmt.Sprintf("status %d\n", status)
			}
			if slices.Equal(rowsOf(got), rowsOf(want)) {
				break
			}
			if !strings.Contains(command, "list_") || time.Now().After(deadline) {
				t.Errorf("%s printed\n%s, want\n%s", command, got, want)
				break
			}
		}
	}
}

func connectClient(t *testing.T, server string) {
	connection, err := amqp.Dial(server + "shop")
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	_, err = channel.QueueDeclare("q", true, false, false, false, amqp.Table{"x-max-length": int64(5), "x-queue-type": "classic"})
	must(t, errors.Join(err, channel.ExchangeDeclare("x", "topic", true, false, false, false, nil), channel.QueueBind("q", "a.#", "x", false, amqp.Table{"k": "v"})))
	must(t, errors.Join(channel.Qos(1, 0, false), channel.Confirm(false)))
	deliveries, err := channel.Consume("q", "tag", false, false, false, false, nil)
	must(t, err)
	for range 3 {
		confirm, err := channel.PublishWithDeferredConfirm("x", "a.b", false, false, amqp.Publishing{Body: []byte("body"), DeliveryMode: amqp.Persistent})
		if must(t, err); !confirm.Wait() {
			t.Fatal("a publish was refused")
		}
	}
	<-deliveries
}

func TestRabbitMQsToolsOnTrefoil(t *testing.T) {
	o := start(t, 1)
	playScript(t, o.cluster.Node(0).URL(), o.tool)
}

// TREFOIL_TEST_RABBITMQ_TOOLS is a command to put before each of RabbitMQ's own tools, such as `env` or `docker exec NAME`.
// TREFOIL_TEST_RABBITMQ_AMQP is the HOST:PORT of that node, which must be new.
func TestRabbitMQsToolsOnRabbitMQ(t *testing.T) {
	prefix := strings.Fields(os.Getenv("TREFOIL_TEST_RABBITMQ_TOOLS"))
	if len(prefix) == 0 {
		t.Skip("no RabbitMQ is given")
	}
	server := url.URL{Scheme: "amqp", User: url.UserPassword("guest", "guest"), Host: os.Getenv("TREFOIL_TEST_RABBITMQ_AMQP"), Path: "/"}
	playScript(t, server.String(), func(words ...string) (string, int) {
		return operator{T: t}.outcome(exec.Command(prefix[0], slices.Concat(prefix[1:], words)...))
	})
}

func TestRabbitMQsToolsDuringMaintenance(t *testing.T) {
	o := start(t, 3)
	expect := func(status int, words, command string) {
		t.Helper()
		if out, got := o.tool(strings.Fields(command)...); got != status || !strings.Contains(out, words) {
			t.Errorf("%s ended with %d and %q, want %d and %q", command, got, out, status, words)
		}
	}
	o.run("queues", "declare", "a\tb")
	expect(0, "a\\11b\t0\n", "rabbitmqctl -q list_queues")
	expect(0, "", "rabbitmq-upgrade await_online_quorum_plus_one")
	expect(69, "", "rabbitmqctl -n rabbit@elsewhere delete_vhost /")
	expect(0, "", "rabbitmq-upgrade drain -n rabbit@node2")
	expect(0, `"is_under_maintenance":true`, "rabbitmq-diagnostics --formatter json status -n node2")
	must(t, o.cluster.Node(1).Stop())
	expect(69, "", "rabbitmq-diagnostics -q ping -n node2")
	expect(69, "", "rabbitmq-queues check_if_node_is_quorum_critical")
	expect(75, "", "rabbitmq-upgrade await_online_quorum_plus_one -t 1")
	expect(0, `"running_nodes":["node`, "rabbitmqctl cluster_status --formatter json")
	must(t, o.cluster.Node(1).Start())
	must(t, o.cluster.Node(1).AwaitReady())
	expect(0, "", "rabbitmqctl await_online_nodes 3")
	expect(0, "Successfully connected", "rabbitmq-diagnostics check_port_connectivity")
	expect(0, "RabbitMQ version: 4.2.5", "rabbitmqctl -q -n rabbit status")
	expect(0, "rabbitmq_shovel\n", "rabbitmq-plugins list -E -m")
	expect(70, "", "rabbitmq-plugins enable rabbitmq_sharding")
	expect(0, "unchanged", "rabbitmq-plugins enable rabbitmq_mqtt rabbitmq_web_stomp rabbitmq_stream")
	expect(70, "", "rabbitmq-plugins disable rabbitmq_mqtt")
	expect(64, "", "rabbitmqctl stop_app")
}
