package amqp091_test

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trefoil-mq/trefoil/tests/fakenode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// What RabbitMQ does too is tested in tests/conformance. These tests need fake time, or a fault of the node.

// client is a connection with one channel, and a queue named q.
type client struct {
	*amqp.Channel
	t          *testing.T
	node       *fakenode.Node
	connection *amqp.Connection
	socket     *socket
}

// socket lets a test play a client that has stopped reading or writing.
type socket struct {
	net.Conn
	deaf, mute atomic.Bool
	closed     chan struct{}
	closeOnce  sync.Once
}

func (s *socket) Read(p []byte) (int, error) {
	if s.deaf.Load() {
		<-s.closed
	}
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if s.mute.Load() {
		return len(p), nil
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return s.Conn.Close()
}

func simulate(t *testing.T, story func(*testing.T, client)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		c := client{t: t, node: n}.another()
		c.declare("q")
		story(t, c)
	})
}

func (c client) another() client {
	c.t.Helper()
	pipe, err := c.node.Dial("tcp", c.node.AMQP)
	c.must(err)
	c.socket = &socket{Conn: pipe, closed: make(chan struct{})}
	c.t.Cleanup(func() { c.socket.Close() })
	c.connection, err = amqp.Open(c.socket, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"})
	c.must(err)
	c.Channel, err = c.connection.Channel()
	c.must(err)
	return c
}

func (c client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c client) declare(queue string) (ready int) {
	c.t.Helper()
	q, err := c.QueueDeclare(queue, true, false, false, false, nil)
	c.must(err)
	return q.Messages
}

func (c client) send(queue string, bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		c.must(c.Publish("", queue, false, false, amqp.Publishing{Body: []byte(body)}))
	}
	synctest.Wait()
}

func (c client) consume(queue string) <-chan amqp.Delivery {
	c.t.Helper()
	deliveries, err := c.Consume(queue, queue, false, false, false, false, nil)
	c.must(err)
	return deliveries
}

// expectReady asks on a connection of its own.
func (c client) expectReady(queue string, want int) {
	c.t.Helper()
	time.Sleep(time.Second)
	if got := c.another().declare(queue); got != want {
		c.t.Fatalf("%s has %d messages ready, want %d", queue, got, want)
	}
}

func (c client) closing() <-chan *amqp.Error { return c.NotifyClose(make(chan *amqp.Error, 1)) }

func expectClose(t *testing.T, closing <-chan *amqp.Error, code int, words string) {
	t.Helper()
	if err := <-closing; err == nil || err.Code != code || !strings.Contains(err.Reason, words) {
		t.Errorf("closed with %v, want %d with %q", err, code, words)
	}
}
