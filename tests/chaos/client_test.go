package chaos

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// clientLifetime cuts a test's connection, so that a call without an answer fails that test alone.
const clientLifetime = 3 * patience

// A client is a connection with one confirming channel. Its helpers fail the test.
type client struct {
	*amqp.Channel
	t          testing.TB
	connection *amqp.Connection
	closed     <-chan *amqp.Error
	blocked    <-chan amqp.Blocking
	returned   <-chan amqp.Return
	bodyBytes  int
}

func connect(t testing.TB, node *testbed.Node) *client {
	t.Helper()
	return connectTo(t, node.URL(), node.Dial)
}

func connectTo(t testing.TB, url string, dial func(network, address string) (net.Conn, error)) *client {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), clientLifetime)
	t.Cleanup(cancel)
	connection, err := amqp.DialConfig(url, amqp.Config{Heartbeat: clientLifetime, Dial: func(network, address string) (net.Conn, error) {
		socket, err := dial(network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { socket.Close() })
		}
		return socket, err
	}})
	must(t, err)
	c := &client{
		t: t, connection: connection, bodyBytes: 200,
		closed:  connection.NotifyClose(make(chan *amqp.Error, 1)),
		blocked: connection.NotifyBlocked(make(chan amqp.Blocking, 100)),
	}
	c.Channel, err = connection.Channel()
	must(t, err)
	must(t, c.Confirm(false))
	c.returned = c.NotifyReturn(make(chan amqp.Return, 10_000))
	return c
}

func (c *client) declare(queues ...string) {
	c.t.Helper()
	for _, queue := range queues {
		c.declareWith(queue, nil)
	}
}

func (c *client) declareWith(queue string, arguments amqp.Table) {
	c.t.Helper()
	_, err := c.QueueDeclare(queue, true, false, false, false, arguments)
	must(c.t, err)
}

// body is the same on every call, and unlike that of any other number.
func (c *client) body(number int) []byte {
	var seed [32]byte
	copy(seed[:], strconv.Itoa(number))
	body := make([]byte, c.bodyBytes)
	_, _ = rand.NewChaCha8(seed).Read(body) // It cannot fail.
	return body
}

// send publishes a numbered message without waiting.
func (c *client) send(exchange, key string, number int, mode uint8) *amqp.DeferredConfirmation {
	c.t.Helper()
	confirmation, err := c.PublishWithDeferredConfirm(exchange, key, true, false,
		amqp.Publishing{MessageId: strconv.Itoa(number), DeliveryMode: mode, Body: c.body(number)})
	must(c.t, err)
	return confirmation
}

// publish sends persistent messages and waits for their confirms.
func (c *client) publish(exchange, key string, numbers []int) {
	c.t.Helper()
	var confirmations []*amqp.DeferredConfirmation
	for _, number := range numbers {
		confirmations = append(confirmations, c.send(exchange, key, number, amqp.Persistent))
	}
	c.awaitConfirms(confirmations...)
}

func (c *client) awaitConfirms(confirmations ...*amqp.DeferredConfirmation) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for i, confirmation := range confirmations {
		if acked, err := confirmation.WaitContext(ctx); !acked {
			c.t.Fatalf("publish %d of %d has no confirm: waiting: %v; channel closed: %t", i+1, len(confirmations), err, c.IsClosed())
		}
	}
	if len(c.returned) > 0 {
		r := <-c.returned
		c.t.Fatalf("message %s to %q with key %q was returned", r.MessageId, r.Exchange, r.RoutingKey)
	}
}

// expect takes exactly these messages from a queue, intact and in order.
func (c *client) expect(queue string, numbers []int) {
	c.t.Helper()
	c.take(queue, numbers)
	if d, ok, err := c.Get(queue, true); ok || err != nil {
		c.t.Fatalf("%s should now be empty, but gave message %q (%v)", queue, d.MessageId, err)
	}
}

// take consumes and acknowledges these messages from the head of a queue.
func (c *client) take(queue string, numbers []int) {
	c.t.Helper()
	must(c.t, c.Qos(100, 0, false))
	deliveries, err := c.Consume(queue, "taker", false, false, false, false, nil)
	must(c.t, err)
	for _, number := range numbers {
		d := receive(c.t, fmt.Sprintf("message %d from %s", number, queue), deliveries)
		if d.MessageId != strconv.Itoa(number) {
			c.t.Fatalf("%s gave message %s, want %d", queue, d.MessageId, number)
		}
		if !bytes.Equal(d.Body, c.body(number)) {
			c.t.Fatalf("%s gave message %d with another body", queue, number)
		}
		must(c.t, d.Ack(false))
	}
	must(c.t, c.Cancel("taker", false))
	for d := range deliveries {
		c.t.Fatalf("%s also gave message %s", queue, d.MessageId)
	}
}

// expectForced waits for the broker to close the connection with 320.
func (c *client) expectForced() {
	c.t.Helper()
	if reason := receive(c.t, "connection.close", c.closed); reason.Code != amqp.ConnectionForced || !reason.Server {
		c.t.Fatalf("the connection ended with %v, want 320 from the broker", reason)
	}
}

// span lists the numbers from first up to, but without, end.
func span(first, end int) (numbers []int) {
	for n := first; n < end; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// spread names enough queues for each of three nodes to lead some.
var spread = []string{"q1", "q2", "q3", "q4", "q5", "q6"}

// fill declares the spread queues and publishes the same messages to each.
func (c *client) fill(numbers []int) {
	c.t.Helper()
	c.declare(spread...)
	for _, queue := range spread {
		c.publish("", queue, numbers)
	}
}

func (c *client) expectFilled(numbers []int) {
	c.t.Helper()
	for _, queue := range spread {
		c.expect(queue, numbers)
	}
}

// answered reports whether a publish is confirmed, nacked or given up within a time.
func answered(confirmation *amqp.DeferredConfirmation, within time.Duration) bool {
	select {
	case <-confirmation.Done():
		return true
	case <-time.After(within):
		return false
	}
}
