package cli

import (
	"bufio"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// matches waits for an expression in what a command prints.
func (o operator) matches(expression string, args ...string) {
	o.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		text := o.output(args...)
		if regexp.MustCompile(expression).MatchString(text) {
			return
		}
		if time.Now().After(deadline) {
			o.Fatalf("trefoil %q does not match %s:\n%s", args, expression, text)
		}
	}
}

// running starts a command that goes on, and returns a way to wait for its next line with some words.
func (o operator) running(args ...string) (await func(words string) (skipped string)) {
	cmd := o.command(args...)
	pipe, err := cmd.StdoutPipe()
	must(o.T, err)
	process, err := testbed.Launch(cmd)
	must(o.T, err)
	o.Cleanup(process.Kill)
	timeout, lines := time.AfterFunc(patience, process.Kill), bufio.NewScanner(pipe)
	o.Cleanup(func() { timeout.Stop() })
	return func(words string) (skipped string) {
		o.Helper()
		for lines.Scan() && !strings.Contains(lines.Text(), words) {
			skipped += lines.Text() + "\n"
		}
		if !strings.Contains(lines.Text(), words) {
			o.Fatalf("trefoil %q never said %q:\n%s", args, words, skipped)
		}
		return skipped
	}
}

func TestEventsOutliveTheNodeThatSawThem(t *testing.T) {
	o := start(t, 3)
	await := o.running("events", "--follow")
	await("TIME")
	elsewhere := o.with("TREFOIL_NODE=" + o.cluster.Node(2).Address(testbed.HTTP))
	elsewhere.run("queues", "declare", "orders")
	elsewhere.run("publish", "orders", "body")
	elsewhere.run("queues", "delete", "orders")
	o.run("drain", "node3")
	o.matches(`queue.deleted +/ +orders +guest +127.0.0.1:\d+ +messages=1\n$`, "events", "orders", "--kind", "queue.deleted")
	o.cluster.Node(2).Kill()
	await("queue.deleted")
	if between := await("node.down"); strings.Contains(between, "queue.") || strings.Count(between, "node.drained") != 1 {
		t.Errorf("then came:\n%s", between)
	}

	o.run("resume", "node3")
	o.cluster.KillAll()
	must(t, o.cluster.StartAll())
	o.matches(`(?s)queue.created.*queue.deleted.*node.drained +- +node3 +guest.*node.down +- +node3.*node.up +- +node1`, "events")
	if list := o.run("events", "node3", "--kind", "node.down", "--json"); strings.Count(list, "\n") != 1 {
		t.Errorf("the loss of one node is listed as:\n%s", list)
	}
	if log := o.cluster.Node(2).Log(); !strings.Contains(log, "msg=queue.deleted name=orders vhost=/ user=guest client=127.0.0.1:") {
		t.Errorf("the log reads:\n%s", log)
	}
}

func TestOneCommandShowsWhoFloodsAQueueAndWhoHoldsItsMessages(t *testing.T) {
	o := start(t, 3)
	o.run("queues", "declare", "orders")
	connect := func(node int, name string) *amqp.Channel {
		connection, err := amqp.DialConfig(o.cluster.Node(node).URL(), amqp.Config{Properties: amqp.Table{"connection_name": name}})
		must(t, err)
		t.Cleanup(func() { connection.Close() })
		channel, err := connection.Channel()
		must(t, err)
		return channel
	}
	worker, flooder := connect(1, "sleeper"), connect(2, "importer")
	must(t, worker.Qos(1, 0, false))
	_, err := worker.Consume("orders", "", false, false, false, false, nil)
	must(t, err)
	go func() {
		for ; flooder.Publish("", "orders", false, false, amqp.Publishing{}) == nil; time.Sleep(20 * time.Millisecond) {
			continue
		}
	}()
	o.matches(`(?s)Deepest in a day +\d+ at 20.*TOP PUBLISHER.*\nimporter +guest +[1-9].*\nsleeper +guest +\S+ +1 `, "queues", "show", "orders")
	o.matches(`unacknowledged by sleeper at 127.0.0.1`, "browse", "orders", "--count", "1")
}

func TestListsAreSortedFilteredAndWatched(t *testing.T) {
	o := start(t, 1)
	o.run("exchanges", "declare", "shop", "--type", "topic")
	for queue, key := range map[string]string{"all": "#", "eu": "eu.*", "us": "us.*"} {
		o.run("queues", "declare", queue)
		o.run("bindings", "add", "shop", queue, "--key", key, "--arguments", `{"n": 1}`)
	}
	for _, key := range []string{"us.1", "us.2", "eu.1"} {
		o.run("publish", "--exchange", "shop", key, "body")
	}
	o.matches(`ACKS/S\n/ +all .*\n/ +us .*\n/ +eu .*\n$`, "queues", "--sort", "READY")
	o.matches(`ACKS/S\n/ +eu .*\n$`, "queues", "--sort", "ready", "--reverse", "--limit", "1")
	o.matches(`ACKS/S\n/ +us .*\n$`, "queues", "--filter", "ready >= 2", "--filter", "name~^[eu]")
	if list := parse[[]struct{ Name string }](t, o.run("queues", "--filter", "EU", "--json")); len(list) != 1 || list[0].Name != "eu" {
		t.Errorf("the filtered JSON has %v", list)
	}
	o.fails(`no column "redy": choose among vhost, name, type, ready`, "queues", "--sort", "redy")
	o.fails("needs a number", "queues", "--filter", "ready>many")

	await := o.running("bindings", "--watch", "--filter", "source=shop")
	await("eu.*")
	o.fails("none with that key and those arguments", "bindings", "delete", "shop", "eu", "--key", "eu.*")
	o.run("bindings", "delete", "shop", "eu", "--key", "eu.*", "--arguments", `{"n": 1}`)
	for await("VHOST"); strings.Contains(await("us.*"), "eu.*"); {
		await("VHOST")
	}
	o.fails("in use", "exchanges", "delete", "shop", "--if-unused")
	o.run("exchanges", "delete", "shop")

	for line, want := range map[string]string{"trefoil ev": "events\n", "trefoil queues pa": "pause\n", "trefoil events --fo": "--follow\n"} {
		if got := o.with("COMP_LINE=" + line).run(); got != want {
			t.Errorf("%q completes to %q", line, got)
		}
	}
	o.matches("complete .*-C trefoil", "completion", "bash")
}
