package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/faults"
	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// smallDiskBytes holds the log's reserve and a few segments more.
const smallDiskBytes = 320 << 20

// startOnSmallDisks gives each of the first few nodes a small disk, or skips the test.
func startOnSmallDisks(t *testing.T, nodes, small int) *cluster {
	c := layOut(t, testbed.Config{Nodes: nodes, Flags: []string{"--disk-free-limit", "64MiB"}})
	for _, node := range c.Nodes()[:small] {
		disk, err := faults.SmallDisk(node.DataDir(), smallDiskBytes)
		if errors.Is(err, os.ErrPermission) {
			t.Skip("a small disk needs root:", err)
		}
		must(t, err)
		t.Cleanup(func() { disk.Close() })
	}
	must(t, c.StartAll())
	return c
}

func (c *client) expectBlocking(active bool) {
	c.t.Helper()
	if got := receive(c.t, "connection.blocked or unblocked", c.blocked); got.Active != active {
		c.t.Fatalf("got %+v, want blocked to be %t", got, active)
	}
}

func TestMessagesFillTheDisk(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]struct{ nodes, small, through int }{
		"of a single node": {1, 1, 0},
		"of another node":  {3, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startOnSmallDisks(t, story.nodes, story.small)
			publisher, consumer := connect(t, c.Node(story.through)), connect(t, c.Node(story.through))
			publisher.bodyBytes, consumer.bodyBytes = 256<<10, 256<<10
			publisher.declare("big")
			sent := 0
			var last *amqp.DeferredConfirmation
			for ; len(publisher.blocked) == 0; sent++ {
				if sent*publisher.bodyBytes > 2*smallDiskBytes {
					t.Fatal("the publisher was not blocked after twice the size of the disk")
				}
				last = publisher.send("", "big", sent, amqp.Persistent)
				for waited := 0; !answered(last, patience/1000) && len(publisher.blocked) == 0; waited++ {
					if waited == 1000 {
						t.Fatal("the publisher is neither answered nor told that it is blocked")
					}
				}
			}
			publisher.expectBlocking(true)

			consumer.expect("big", span(0, sent))
			publisher.expectBlocking(false)
			publisher.awaitConfirms(last)
			publisher.publish("", "big", span(0, 10))
			consumer.expect("big", span(0, 10))
		})
	}
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t, 3, 3)
	publisher, consumer := connect(t, c.Node(0)), connect(t, c.Node(1))
	publisher.fill(span(0, 500))

	ballast := func(node *testbed.Node) string { return filepath.Join(node.DataDir(), "ballast") }
	for _, node := range c.Nodes() {
		if err := os.WriteFile(ballast(node), make([]byte, smallDiskBytes), 0o644); !errors.Is(err, syscall.ENOSPC) {
			t.Fatal("the disk did not fill up:", err)
		}
	}
	publisher.expectBlocking(true)
	held := publisher.send("", spread[0], 500, amqp.Persistent)
	consumer.expectFilled(span(0, 500))
	if answered(held, watch) {
		t.Fatal("a publish was answered while the disk was full")
	}

	for _, node := range c.Nodes() {
		must(t, os.Remove(ballast(node)))
	}
	publisher.expectBlocking(false)
	publisher.awaitConfirms(held)
	consumer.expect(spread[0], []int{500})
	c.awaitReplicas()
	for _, node := range c.Nodes() {
		must(t, node.Stop())
	}
}

// The dead letters need more room than the log keeps in reserve.
func TestDeadLettersOnAFullDiskLeaveRoomToPurgeAndStop(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t, 1, 1)
	node, user := c.Node(0), connect(t, c.Node(0))
	user.declare(spread...)
	for _, queue := range spread {
		must(t, user.QueueBind(queue, "", "amq.fanout", false, nil))
	}
	user.declareWith("source", amqp.Table{"x-dead-letter-exchange": "amq.fanout"})
	user.bodyBytes = 1 << 20
	user.publish("", "source", span(0, 60))
	deliveries, err := user.Consume("source", "", false, false, false, false, nil)
	must(t, err)
	var last amqp.Delivery
	for range 60 {
		last = receive(t, "a message", deliveries)
	}
	if err := os.WriteFile(filepath.Join(node.DataDir(), "ballast"), make([]byte, smallDiskBytes), 0o644); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal("the disk did not fill up:", err)
	}
	must(t, last.Nack(true, false))
	time.Sleep(2 * time.Second) // Long enough for the dead letters to use up the reserve, if they could.

	for _, queue := range spread {
		ask(t, node, "purge "+queue)
	}
	ask(t, node, "queues delete q2")
	must(t, node.Stop())
	c.revive(node)
	ask(t, node, "queues delete source")
}
