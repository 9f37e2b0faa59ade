package node

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/trefoil-mq/trefoil/cluster/alarm"
	"github.com/trefoil-mq/trefoil/internal/vfs/crashfs"
)

// patience bounds every wait. It is long because tests share their machine.
const patience = time.Minute

func TestMain(m *testing.M) {
	// memberlist's Shutdown does not wait for a probe of a dead peer, which ends by its own timer.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onAnyPorts(t *testing.T) Config {
	const anyPort = "127.0.0.1:0"
	return Config{Data: t.TempDir(), DiskFreeLimit: alarm.Limit{Bytes: 1}, Listen: Addresses{AMQP: anyPort, HTTP: anyPort, Metrics: anyPort, RPC: anyPort, Gossip: anyPort}}
}

func start(t *testing.T, config Config) *Node {
	t.Helper()
	n, err := Start(config)
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// openQueue gives a confirming channel on which queue "q" exists.
func openQueue(t *testing.T, n *Node) (*client.Connection, *client.Channel) {
	t.Helper()
	connection, err := client.Dial("amqp://guest:guest@" + n.Addresses().AMQP)
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	_, err = channel.QueueDeclare("q", true, false, false, false, nil)
	must(t, errors.Join(err, channel.Confirm(false)))
	return connection, channel
}

func publish(t *testing.T, channel *client.Channel, body string) *client.DeferredConfirmation {
	t.Helper()
	confirmation, err := channel.PublishWithDeferredConfirm("", "q", false, false, client.Publishing{Body: []byte(body), DeliveryMode: client.Persistent})
	must(t, err)
	return confirmation
}

func askReady(t *testing.T, n *Node) (int, string) {
	t.Helper()
	web := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := web.Get("http://" + n.Addresses().HTTP + "/ready")
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func TestCloseForcesClientsAndKeepsMessages(t *testing.T) {
	config := onAnyPorts(t)
	n := start(t, config)
	connection, channel := openQueue(t, n)
	closed := connection.NotifyClose(make(chan *client.Error, 1))
	if !publish(t, channel, "kept").Wait() {
		t.Fatal("the publish was not confirmed")
	}
	must(t, n.Close())
	if reason := <-closed; reason == nil || reason.Code != client.ConnectionForced {
		t.Errorf("the client was closed with %v, want 320", reason)
	}

	_, channel = openQueue(t, start(t, config))
	if message, _, err := channel.Get("q", true); string(message.Body) != "kept" {
		t.Errorf("after a restart the queue has %q (%v)", message.Body, err)
	}
}

func TestReadyOnlyWithACluster(t *testing.T) {
	config := onAnyPorts(t)
	config.Name, config.Expect = "first", 2
	first := start(t, config)
	if status, reason := askReady(t, first); status != http.StatusServiceUnavailable || !strings.Contains(reason, "majority") {
		t.Errorf("a node that waits for another answers %d %q", status, reason)
	}

	config = onAnyPorts(t)
	config.Name, config.Expect, config.Join = "second", 2, []string{first.Addresses().Gossip}
	start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, first.AwaitReady(ctx))
	if status, reason := askReady(t, first); status != http.StatusOK {
		t.Errorf("a node in a cluster answers %d %q", status, reason)
	}
}

func TestFailedSyncIsAFailureAndNoConfirm(t *testing.T) {
	disk, config := crashfs.New(), onAnyPorts(t)
	config.LogFS = disk
	n := start(t, config)
	_, channel := openQueue(t, n)
	if !publish(t, channel, "synced").Wait() {
		t.Fatal("the first publish was not confirmed")
	}
	disk.BeforeSync(func() error { return syscall.EIO })
	confirmation := publish(t, channel, "not synced")
	select {
	case err := <-n.Failures():
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("the node failed with %v, want the disk's error", err)
		}
	case <-time.After(patience):
		t.Fatal("the node went on after a failed sync")
	}
	_ = n.Close()
	if confirmation.Wait() {
		t.Error("a publish was confirmed without a sync")
	}
}

func TestFailedStartHoldsNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	good := onAnyPorts(t)
	for want, spoil := range map[string]func(*Config){
		"--http":    func(c *Config) { c.Listen.HTTP = taken.Addr().String() },
		"--metrics": func(c *Config) { c.Listen.Metrics = taken.Addr().String() },
		"--amqp":    func(c *Config) { c.Listen.AMQP = "5672" },
		"--rpc":     func(c *Config) { c.Listen.RPC = taken.Addr().String() },
		"--gossip":  func(c *Config) { c.Listen.Gossip = taken.Addr().String() },
	} {
		config := good
		spoil(&config)
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("Start gave %v, want an error about %s", err, want)
		}
	}
	openQueue(t, start(t, good))
}
