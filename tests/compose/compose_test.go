//go:build compose

// Package compose tests deploy/compose on a Docker engine whose ports 5672 to 5674 are free.
// `make compose` runs it.
package compose

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	project = "trefoil-test"
	batch   = 500
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("docker", args...)
	cmd.Dir, cmd.Env = "../../deploy/compose", append(os.Environ(), "COMPOSE_PROJECT_NAME="+project, "IMAGE_TARGET=prebuilt",
		"TREFOIL_DEFAULT_USER=", "TREFOIL_DEFAULT_PASS=")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("docker %q: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func connect(t *testing.T, node int) *amqp.Channel {
	t.Helper()
	connection, err := amqp.Dial(fmt.Sprint("amqp://admin:admin@127.0.0.1:", 5671+node))
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	must(t, channel.Confirm(false))
	_, err = channel.QueueDeclare("q", true, false, false, false, nil)
	must(t, err)
	return channel
}

func TestClusterOfContainers(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(docker(t, "compose", "logs", "--tail", "30"))
		}
		docker(t, "compose", "down", "--volumes")
	})
	docker(t, "compose", "up", "--wait", "--build")
	address := func() string {
		return docker(t, "inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", project+"-node1-1")
	}
	sent := 0
	publish := func(channel *amqp.Channel) {
		t.Helper()
		confirmation, err := channel.PublishWithDeferredConfirm("", "q", false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(sent))})
		if err != nil || !confirmation.Wait() {
			t.Fatalf("message %d was not confirmed (%v)", sent, err)
		}
		sent++
	}
	publishBatch := func(channel *amqp.Channel) {
		t.Helper()
		for range batch {
			publish(channel)
		}
	}

	// A container is killed under traffic.
	survivor, oldAddress := connect(t, 2), address()
	publishBatch(survivor)
	killed := make(chan error, 1)
	go func() { killed <- exec.Command("docker", "kill", project+"-node1-1").Run() }()
	for len(killed) == 0 {
		publish(survivor)
	}
	must(t, <-killed)
	publishBatch(survivor)

	// It returns on another address, because an idle container has taken its own.
	squatter := docker(t, "run", "-d", "--network", project+"_default", "trefoil", "ready", "--wait", "10m")
	defer exec.Command("docker", "rm", "-fv", squatter).Run() //nolint:errcheck // It is gone already, unless the test failed.
	docker(t, "compose", "up", "--wait")
	if address() == oldAddress {
		t.Fatal("the container came back on its old address")
	}
	docker(t, "rm", "-fv", squatter)
	docker(t, "compose", "exec", "-T", "node1", "trefoil", "ready", "--replicas", "--wait", "1m")
	docker(t, "compose", "kill", "node3")
	publishBatch(connect(t, 1))

	docker(t, "compose", "down")
	docker(t, "compose", "up", "--wait")
	deliveries, err := connect(t, 3).Consume("q", "", true, false, false, false, nil)
	must(t, err)
	for want := range sent {
		select {
		case delivery := <-deliveries:
			if string(delivery.Body) != strconv.Itoa(want) {
				t.Fatalf("got message %q, want %d", delivery.Body, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("message %d of %d did not arrive", want, sent)
		}
	}
	t.Logf("all %d messages arrived in order", sent)
}
