package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

// patience bounds every wait for something that must happen.
const patience = 30 * time.Second

// client is a channel in confirm mode on one node. Its methods fail the test instead of returning errors.
type client struct {
	*amqp.Channel
	t    *testing.T
	door fakenode.Door
	node *fakenode.Node // nil on a real one
}

// simulate runs a story on fake time.
func simulate(t *testing.T, story func(*testing.T, client)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) { story(t, client{t: t, door: n.Door, node: n}.another()) })
}

// another returns a client on a new connection to the same node.
func (c client) another() client {
	c.t.Helper()
	connection, err := amqp.DialConfig("amqp://"+c.door.AMQP, amqp.Config{Dial: c.door.Dial})
	c.must(err)
	c.t.Cleanup(func() { _ = connection.Close() })
	c.Channel, err = connection.Channel()
	c.must(err)
	c.must(c.Confirm(false))
	return c
}

func (c client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c client) queue(name string, arguments amqp.Table) string {
	c.t.Helper()
	_, err := c.QueueDeclare(name, true, false, false, false, arguments)
	c.must(err)
	return name
}

func (c client) exchange(name, kind string, arguments amqp.Table) string {
	c.t.Helper()
	c.must(c.ExchangeDeclare(name, kind, true, false, false, false, arguments))
	return name
}

func (c client) bind(exchange, key, queue string) {
	c.t.Helper()
	c.must(c.QueueBind(queue, key, exchange, false, nil))
}

func deadLettersTo(queue string) amqp.Table {
	return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func persistent(body string, headers amqp.Table) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), Headers: headers, DeliveryMode: amqp.Persistent}
}

// publish waits for the confirms.
func (c client) publish(exchange, key string, messages ...amqp.Publishing) {
	c.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, m := range messages {
		confirm, err := c.PublishWithDeferredConfirm(exchange, key, false, false, m)
		c.must(err)
		confirms = append(confirms, confirm)
	}
	for i, confirm := range confirms {
		if !confirm.Wait() {
			c.t.Fatalf("%q was not confirmed", messages[i].Body)
		}
	}
}

func (c client) eventually(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// take waits for the next message, and leaves it unacknowledged.
func (c client) take(queue string) (d amqp.Delivery) {
	c.t.Helper()
	c.eventually(queue+" has a message", func() (found bool) {
		var err error
		d, found, err = c.Get(queue, false)
		c.must(err)
		return found
	})
	return d
}

// holds consumes the ready messages, and checks their bodies.
func (c client) holds(queue string, want ...string) {
	c.t.Helper()
	var got []string
	for {
		d, found, err := c.Get(queue, true)
		if c.must(err); !found {
			break
		}
		got = append(got, string(d.Body))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("%s held %q, want %q", queue, got, want)
	}
}

func (c client) awaitReady(queue string, want int) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%s has %d ready", queue, want), func() bool {
		q, err := c.QueueDeclarePassive(queue, true, false, false, false, nil)
		c.must(err)
		return q.Messages == want
	})
}

func refusedWith(t *testing.T, err error, text string) {
	t.Helper()
	if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Code != amqp.PreconditionFailed || !strings.Contains(refusal.Reason, text) {
		t.Errorf("got %v, want 406 with %q", err, text)
	}
}

func notBefore(t *testing.T, since time.Time, pause time.Duration) {
	t.Helper()
	if waited := time.Since(since); waited < pause {
		t.Errorf("the message came after %v, and was due after %v", waited, pause)
	}
}
