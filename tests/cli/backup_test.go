package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func (o operator) send(channel *amqp.Channel, queue, body string, headers amqp.Table) {
	o.Helper()
	must(o.T, channel.Confirm(false))
	confirm, err := channel.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{Body: []byte(body), Headers: headers, DeliveryMode: amqp.Persistent})
	if must(o.T, err); !confirm.Wait() {
		o.Fatalf("%s refused %s", queue, body)
	}
}

// contents lists a queue as body:state, in the order of arrival.
func (o operator) contents(queue string, flags ...string) string {
	o.Helper()
	var words []string
	for _, m := range o.browse(append(flags, queue)...) {
		words = append(words, m.Payload+":"+m.State)
	}
	return strings.Join(words, " ")
}

func (o operator) holds(queue, want string, flags ...string) {
	o.Helper()
	if got := o.contents(queue, flags...); got != want {
		o.Errorf("%s holds %q, want %q", queue, got, want)
	}
}

// beside starts another cluster for the same test.
func (o operator) beside(nodes int) operator {
	o.Helper()
	cluster, err := testbed.Start(nodes)
	must(o.T, err)
	o.Cleanup(cluster.Close)
	return operator{T: o.T, cluster: cluster, env: []string{"TREFOIL_NODE=" + cluster.Node(0).Address(testbed.HTTP)}}
}

// stock leaves a message in every state, a remembered key, and one of each kind of definition.
func (o operator) stock() {
	o.Helper()
	o.run("queues", "declare", "orders", "--arguments", `{"x-queue-type": "quorum", "x-message-deduplication": true}`)
	o.run("queues", "protect", "orders")
	o.run("vhosts", "add", "shop")
	o.typing("first password").run("users", "add", "app")
	o.run("permissions", "set", "app", ".*", ".*", ".*", "--vhost", "shop")
	o.run("permissions", "set", "guest", ".*", ".*", ".*", "--vhost", "shop")
	o.run("queues", "declare", "carts", "--vhost", "shop")
	o.run("publish", "carts", "cart", "--vhost", "shop")
	o.run("links", "set", "shovel", "s", `{"src-uri": "amqp://", "src-queue": "unused", "dest-uri": "amqp://", "dest-queue": "unused too"}`)
	channel := o.channel()
	must(o.T, channel.QueueBind("orders", "key", "amq.direct", false, nil))
	take := func() amqp.Delivery {
		d, _, err := channel.Get("orders", false)
		must(o.T, err)
		return d
	}
	o.send(channel, "orders", "consumed", amqp.Table{"x-deduplication-header": "seen"})
	must(o.T, take().Ack(false))
	o.send(channel, "orders", "poison", nil)
	for range 21 {
		must(o.T, take().Nack(false, true))
	}
	o.send(channel, "orders", "held", nil)
	take()
	o.send(channel, "orders", "later", amqp.Table{"x-opt-delivery-delay": 5 * 365 * 24 * time.Hour.Milliseconds()})
	o.send(channel, "orders", "waiting", nil)
}

const stocked = "poison:parked held:ready later:delayed waiting:ready"

func TestBackupAndRestore(t *testing.T) {
	o := start(t, 3)
	o.stock()
	must(t, o.cluster.Node(1).Retain("/", "lamp/v1.2", "on"))
	file := filepath.Join(t.TempDir(), "backup")
	o.run("backup", file)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v (%v), want one that is private", info.Mode(), err)
	}
	o.fails("exists", "backup", file)
	o.shows("/|orders|4", "restore", file, "--verify", "--node", "127.0.0.1:1")
	o.fails("is not empty", "restore", file)

	fresh := o.beside(1)
	fresh.typing("another password").run("users", "add", "app")
	_, warnings, err := fresh.try("restore", file)
	if err != nil || !strings.Contains(warnings, `user "app" differs`) || !strings.Contains(warnings, "--links") {
		t.Fatalf("the restore ended with %v and %q, want word of the user and the shovel", err, warnings)
	}
	fresh.holds("orders", stocked)
	fresh.holds("carts", "cart:ready", "--vhost", "shop")
	fresh.shows("/|amq.direct|orders|queue|key", "bindings")
	fresh.fails("protected", "purge", "orders")
	if got, err := fresh.cluster.Node(0).Retained("/", "lamp/#"); got != "lamp/v1.2 on" {
		t.Errorf("the retained message is %q (%v)", got, err)
	}
	if was, is := o.browse("orders")[2].DueIn, fresh.browse("orders")[2].DueIn; is > was+5 || is < was-patience.Milliseconds() {
		t.Errorf("the delayed message is due in %d ms, and was in %d", is, was)
	}
	fresh.send(fresh.channel(), "orders", "duplicate", amqp.Table{"x-deduplication-header": "seen"})
	if again := fresh.run("restore", file, "--links", "--overwrite"); !strings.Contains(again, "not again: 6") {
		t.Errorf("a second restore printed %q", again)
	}
	fresh.holds("orders", stocked)
	fresh.shows("/|shovel|s", "links")
	if _, err := amqp.Dial("amqp://app:first%20password@" + fresh.cluster.Node(0).Address(testbed.AMQP) + "/shop"); err != nil {
		t.Error("the user was not overwritten:", err)
	}

	o.run("restore", file, "--queue", "orders", "--as-queue", "copy")
	o.holds("copy", stocked)
	o.run("restore", file, "--vhost", "shop", "--as-vhost", "drill")
	o.holds("carts", "cart:ready", "--vhost", "drill")
	o.run("purge", "carts", "--vhost", "drill")
	o.typing(o.run("backup", "-", "--vhost", "shop", "--queue", "carts")).run("restore", "-", "--vhost", "shop", "--append")
	o.holds("carts", "cart:ready cart:ready", "--vhost", "shop")
	o.run("restore", file, "--vhost", "shop", "--as-vhost", "drill")
	o.holds("carts", "cart:ready", "--vhost", "drill")
	o.fails(`no vhost "none"`, "restore", file, "--vhost", "none")
}

func TestDamagedBackupChangesNothing(t *testing.T) {
	o := start(t, 1)
	whole, err := os.ReadFile("testdata/version1.backup")
	must(t, err)
	flipped := []byte(string(whole))
	flipped[len(flipped)-40] ^= 1
	o.typing(string(whole[:len(whole)-1])).fails("cut short", "restore", "-")
	o.typing(string(flipped)).fails("damaged", "restore", "-")
	o.typing(`{"queues": [], "users": []}`).fails("not a Trefoil backup", "restore", "-")
	if queues := o.run("queues", "--json"); strings.TrimSpace(queues) != "[]" {
		t.Errorf("there are queues: %s", queues)
	}
}

// The file is what `trefoil backup` wrote of stock at version 1. It must never be made anew.
func TestBackupOfVersion1IsRestored(t *testing.T) {
	o := start(t, 1)
	file, err := filepath.Abs("testdata/version1.backup")
	must(t, err)
	o.run("restore", file)
	o.send(o.channel(), "orders", "duplicate", amqp.Table{"x-deduplication-header": "seen"})
	o.holds("orders", "poison:parked", "--state", "parked")
	if got := o.browse("orders"); len(got) != 4 || got[2].Payload != "later" {
		t.Errorf("the queue holds %+v", got)
	}
}
