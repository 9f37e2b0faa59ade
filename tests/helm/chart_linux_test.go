package helm

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestChartPassesLint(t *testing.T) {
	helm(t, "lint", "--strict", chart)
	helm(t, "lint", "--strict", chart, "--set", "serviceMonitor.enabled=true,tlsSecret=tls,existingSecret=own,storage.className=fast,args={--hold-format}")
}

func TestClusterIsUpdatedAndScaledWithoutALoss(t *testing.T) {
	k := newKubelet(t)
	k.apply(3)
	password, err := os.ReadFile(filepath.Join(k.root, "secrets", "password"))
	must(t, err)
	socket, err := net.Dial("tcp", k.address(0)+":15674") // A further listener.
	must(t, err)
	socket.Close()
	channelOn := func(pod int) *amqp.Channel {
		connection, err := amqp.Dial(fmt.Sprintf("amqp://admin:%s@%s:5672/", password, k.address(pod)))
		must(t, err)
		t.Cleanup(func() { connection.Close() })
		channel, err := connection.Channel()
		must(t, err)
		must(t, channel.Confirm(false))
		return channel
	}
	queues, sent := map[string]int{"one": 1, "three": 3, "five": 5}, 0
	for queue, size := range queues {
		_, err := channelOn(0).QueueDeclare(queue, true, false, false, false, amqp.Table{"x-quorum-initial-group-size": size})
		must(t, err)
	}
	publish := func(pod int) {
		channel := channelOn(pod)
		for queue := range queues {
			confirm, err := channel.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(sent))})
			must(t, err)
			select {
			case <-confirm.Done():
			case <-time.After(patience):
			}
			if !confirm.Acked() {
				t.Fatalf("%s does not confirm message %d through pod %d", queue, sent, pod)
			}
		}
		sent++
	}

	for pod := 2; pod >= 0; pod-- {
		k.stop(pod)
		publish((pod + 1) % 3)
		if pod == 2 { // The next pod's hook has to wait for this one's replicas.
			must(t, os.RemoveAll(filepath.Join(k.root, "data2")))
		}
		k.pods[pod] = k.start(pod)
		k.awaitReady(pod)
	}
	for _, replicas := range []int{5, 3, 4} {
		k.apply(replicas)
		publish(replicas - 1)
		if nodes := strings.Count(k.awaitHealthy(), " running "); nodes != replicas {
			t.Errorf("%d nodes run, want %d", nodes, replicas)
		}
	}
	channel := channelOn(3)
	for queue := range queues {
		for number := range sent {
			if d, _, err := channel.Get(queue, true); err != nil || string(d.Body) != strconv.Itoa(number) {
				t.Fatalf("%s gives %q (%v), want %d", queue, d.Body, err, number)
			}
		}
	}
}
