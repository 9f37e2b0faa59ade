// Package console tests the web console of the built binary in headless Chromium.
//
// Without a browser the tests skip. With -screenshots DIR they save a picture of every page.
package console

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// patience bounds every wait. It is long because tests share their machine.
const patience = time.Minute

// A broker is a cluster of one test's own, with a channel in confirm mode on its first node.
type broker struct {
	*testing.T
	cluster *testbed.Cluster
	channel *amqp.Channel
}

func start(t *testing.T, nodes int, flags ...string) broker {
	t.Helper()
	b := broker{T: t}
	var err error
	b.cluster, err = testbed.Start(nodes, flags...)
	b.must(err)
	t.Cleanup(b.cluster.Close)
	b.connect()
	return b
}

func (b *broker) connect() {
	connection, err := amqp.Dial(b.cluster.Node(0).URL())
	b.must(err)
	b.Cleanup(func() { _ = connection.Close() })
	b.channel, err = connection.Channel()
	b.must(err)
	b.must(b.channel.Confirm(false))
}

func (b broker) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// eventually waits until check finds nothing to complain of.
func (b broker) eventually(check func() (complaint string)) {
	b.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		complaint := check()
		if complaint == "" {
			return
		}
		if time.Now().After(deadline) {
			b.Fatal(complaint)
		}
	}
}

func (b broker) site() string { return "http://" + b.cluster.Node(0).Address(testbed.HTTP) }

// request calls the node as guest, and returns the answer with its body read.
func (b broker) request(method, path, body string, header http.Header) (status int, answer http.Header, text []byte) {
	b.Helper()
	request, err := http.NewRequestWithContext(b.Context(), method, b.site()+path, strings.NewReader(body))
	b.must(err)
	if header != nil {
		request.Header = header
	}
	request.SetBasicAuth("guest", "guest")
	response, err := http.DefaultClient.Do(request)
	b.must(err)
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	b.must(err)
	return response.StatusCode, response.Header, text
}

func (b broker) api(method, path, body string) []byte {
	b.Helper()
	status, _, text := b.request(method, "/api/"+path, body, nil)
	if status >= http.StatusMultipleChoices {
		b.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return text
}

func read[T any](b broker, path string) (value T) {
	b.Helper()
	b.must(json.Unmarshal(b.api(http.MethodGet, path, ""), &value))
	return value
}

func (b broker) queue(name string, arguments amqp.Table) {
	b.Helper()
	_, err := b.channel.QueueDeclare(name, true, false, false, false, arguments)
	b.must(err)
}

func (b broker) exchange(name, kind string, arguments amqp.Table) {
	b.Helper()
	b.must(b.channel.ExchangeDeclare(name, kind, true, false, false, false, arguments))
}

// bound declares a queue and binds it.
func (b broker) bound(exchange, key, queue string) {
	b.Helper()
	b.queue(queue, nil)
	b.must(b.channel.QueueBind(queue, key, exchange, false, nil))
}

// publish waits for the confirms.
func (b broker) publish(exchange, key string, messages ...amqp.Publishing) {
	b.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, message := range messages {
		confirm, err := b.channel.PublishWithDeferredConfirm(exchange, key, false, false, message)
		b.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			b.Fatalf("a message to %q was not confirmed", key)
		}
	}
}

func bodies(texts ...string) (messages []amqp.Publishing) {
	for _, text := range texts {
		messages = append(messages, amqp.Publishing{Body: []byte(text)})
	}
	return messages
}

// take waits for the next message, and leaves it unacknowledged.
func (b broker) take(queue string) (d amqp.Delivery) {
	b.Helper()
	b.eventually(func() string {
		var found bool
		var err error
		d, found, err = b.channel.Get(queue, false)
		if b.must(err); !found {
			return queue + " has no message"
		}
		return ""
	})
	return d
}

func (b broker) awaitReady(queue string, want int) {
	b.Helper()
	b.eventually(func() string {
		q, err := b.channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		if b.must(err); q.Messages != want {
			return fmt.Sprintf("%s has %d ready messages, want %d", queue, q.Messages, want)
		}
		return ""
	})
}

// deadLetters has messages rejected in the queue orders, and waits until they are in orders.dead.
func (b broker) deadLetters(messages ...amqp.Publishing) {
	b.Helper()
	b.queue("orders.dead", nil)
	b.queue("orders", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dead"})
	b.publish("", "orders", messages...)
	for range messages {
		b.must(b.take("orders").Reject(false))
	}
	b.awaitReady("orders.dead", len(messages))
}
