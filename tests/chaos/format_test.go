package chaos

import (
	"archive/zip"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

var record = flag.String("chaos.record", "", "write a data directory of today's format to this file in testdata")

// recordedAt is the time on the clock of the node that writes a fixture, so that no fixture grows old.
var recordedAt = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

const recordedDelay = 24 * time.Hour

// A release that changes a format adds a fixture and keeps the earlier ones:
//
//	go test ./tests/chaos -run EveryFormat -chaos.record format-2.zip
func TestDataOfEveryFormatOpens(t *testing.T) {
	t.Parallel()
	if *record != "" {
		recordFixture(t, filepath.Join("testdata", *record))
	}
	fixtures, _ := filepath.Glob("testdata/format-*.zip")
	if len(fixtures) == 0 {
		t.Fatal("testdata has no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			c := layOut(t, testbed.Config{Nodes: 1})
			node := c.Node(0)
			archive, err := zip.OpenReader(fixture)
			must(t, err)
			must(t, errors.Join(os.CopyFS(node.DataDir(), archive), archive.Close()))
			must(t, node.ShiftClock(time.Until(recordedAt.Add(time.Hour))))
			c.revive(node)
			if filepath.Base(fixture) != "format-1.zip" {
				ask(t, node, "replay parking --state parked --to replayed")
				connect(t, node).expect("replayed", span(0, 2))
				expectOrdered(t, node)
			}
			expectRecorded(t, node)
			if report := damageReport.FindString(node.Log()); report != "" {
				t.Error("the node took the fixture for damaged:", report)
			}
		})
	}
}

// recordFixture stops the node halfway and kills it at the end, so that the directory holds the
// first half in snapshots and the second in entries.
func recordFixture(t *testing.T, path string) {
	c := layOut(t, testbed.Config{Nodes: 1})
	node := c.Node(0)
	must(t, node.ShiftClock(time.Until(recordedAt)))
	c.revive(node)
	writer := connect(t, node)
	must(t, writer.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	writer.declare("plain", "later", "dead", "replayed")
	writer.declareWith("parking", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "missing"})
	writer.declareWith("ordered", amqp.Table{"x-order-by": "header:key", "x-share-by": "routing-key"})
	writer.declareWith("ranked", amqp.Table{"x-max-priority": 5})
	writer.declareWith("unique", amqp.Table{"x-message-deduplication": true})
	writer.declareWith("timed", amqp.Table{
		"x-message-ttl": recordedDelay.Milliseconds(), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
	})
	must(t, writer.QueueBind("plain", "eu.*", "events", false, nil))

	half := func(n int) {
		writer.publish("events", "eu.de", span(10*n, 10*n+10))
		if _, ok, err := writer.Get("plain", true); !ok {
			t.Fatal("got no message to consume:", err)
		}
		writer.publish("", "unique", []int{n})
		writer.publish("", "timed", []int{n})
		writer.publishAs("ranked", n, amqp.Publishing{Priority: uint8(n + 1)})
		writer.publishAs("ordered", n, withKey("a"))
		writer.publishAs("later", n, amqp.Publishing{Headers: amqp.Table{"x-opt-delivery-delay": recordedDelay.Milliseconds()}})
		writer.publish("", "parking", []int{n})
		eventually(t, "the message is parked", func() bool {
			listing, _ := node.Ask("browse", "parking")
			return strings.Count(listing, "parked") > n
		})
	}
	half(0)
	must(t, node.Stop())
	c.revive(node)
	writer = connect(t, node)
	half(1)
	if _, ok, err := writer.Get("plain", false); !ok {
		t.Fatal("got no message to leave unacknowledged:", err)
	}
	node.Kill()

	must(t, os.RemoveAll(filepath.Join(node.DataDir(), "reserve"))) // It holds only space.
	file, err := os.Create(path)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(node.DataDir())), archive.Close(), file.Close()))
}

func withKey(key string) amqp.Publishing { return amqp.Publishing{Headers: amqp.Table{"key": key}} }

// expectOrdered checks that stored keys are still those of new messages.
func expectOrdered(t *testing.T, node *testbed.Node) {
	reader := connect(t, node)
	reader.publishAs("ordered", 2, withKey("a"))
	reader.publishAs("ordered", 3, withKey("b"))
	for _, want := range []string{"0", "3", ""} {
		d, _, err := reader.Get("ordered", false)
		if must(t, err); d.MessageId != want {
			t.Errorf("the ordered queue gave message %q, want %q", d.MessageId, want)
		}
	}
}

func expectRecorded(t *testing.T, node *testbed.Node) {
	reader := connect(t, node)
	reader.publish("events", "eu.fr", []int{20})
	reader.awaitReady("plain", 19)
	reader.expect("plain", span(2, 21))
	reader.expect("ranked", []int{1, 0})
	reader.publish("", "unique", span(0, 3))
	reader.expect("unique", span(0, 3))
	reader.expect("later", nil)
	reader.expect("dead", nil)

	must(t, node.Stop()) // A running node takes a jump of its clock for a mistake.
	must(t, node.ShiftClock(time.Until(recordedAt.Add(2*recordedDelay))))
	must(t, errors.Join(node.Start(), node.AwaitReady()))
	reader = connect(t, node)
	reader.awaitReady("timed", 0)
	reader.awaitReady("later", 2)
	reader.expect("later", span(0, 2))
	reader.expect("dead", span(0, 2))
}

// publishAs is publish for one message with more properties.
func (c *client) publishAs(queue string, number int, message amqp.Publishing) {
	c.t.Helper()
	message.MessageId, message.DeliveryMode, message.Body = strconv.Itoa(number), amqp.Persistent, c.body(number)
	confirmation, err := c.PublishWithDeferredConfirm("", queue, true, false, message)
	must(c.t, err)
	c.awaitConfirms(confirmation)
}
