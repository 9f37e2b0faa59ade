package amqp10_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
)

// client is a session of go-amqp and a channel of AMQP 0-9-1, with a quorum queue.
type client struct {
	*amqp.Session
	t     *testing.T
	node  *fakenode.Node // nil with another broker
	dial  func() (net.Conn, error)
	conn  *amqp.Conn
	old   *amqp091.Channel
	queue string
}

// compare runs a story that RabbitMQ passes too. AMQP_ADDRESS names such a broker, in place of a node on fake time.
func compare(t *testing.T, story func(*testing.T, client)) {
	address := os.Getenv("AMQP_ADDRESS")
	if address == "" {
		simulate(t, story)
		return
	}
	story(t, client{t: t, dial: func() (net.Conn, error) { return net.Dial("tcp", address) }}.begin())
}

func simulate(t *testing.T, story func(*testing.T, client)) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		story(t, client{t: t, node: n, dial: func() (net.Conn, error) { return n.Dial("tcp", n.AMQP) }}.begin())
	})
}

func (c client) begin() client {
	c = c.another(&amqp.ConnOptions{SASLType: amqp.SASLTypePlain("guest", "guest")})
	connection := must(amqp091.Open(c.socket(), amqp091.Config{SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/"}))
	c.old = must(connection.Channel())
	c.check(c.old.Confirm(false))
	c.queue = c.declare(nil)
	return c
}

func (c client) socket() net.Conn {
	socket := must(c.dial())
	c.t.Cleanup(func() { socket.Close() })
	return socket
}

func (c client) another(options *amqp.ConnOptions) client {
	c.conn = must(amqp.NewConn(c.ctx(), c.socket(), options))
	c.Session = must(c.conn.NewSession(c.ctx(), nil))
	return c
}

func (c client) ctx() context.Context { return c.within(10 * time.Second) }

func (c client) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	c.t.Cleanup(cancel)
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c client) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c client) declare(arguments amqp091.Table) (name string) {
	all := amqp091.Table{"x-queue-type": "quorum"}
	for key, value := range arguments {
		all[key] = value
	}
	return must(c.old.QueueDeclare("q"+rand.Text(), true, false, false, false, all)).Name
}

// withDeadLetters returns a queue whose dead letters go to the client's own.
func (c client) withDeadLetters() string {
	return c.declare(amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": c.queue})
}

func (c client) sender(address string) *amqp.Sender { return must(c.NewSender(c.ctx(), address, nil)) }

func (c client) receiver(queue string, credit int32) *amqp.Receiver {
	return must(c.NewReceiver(c.ctx(), "/queues/"+queue, &amqp.ReceiverOptions{Credit: credit}))
}

func (c client) send(queue string, messages ...*amqp.Message) {
	c.t.Helper()
	s := c.sender("/queues/" + queue)
	for _, m := range messages {
		if state := c.outcome(s, m); !is[*amqp.StateAccepted](state) {
			c.t.Fatalf("the outcome is %v", state)
		}
	}
	c.check(s.Close(c.ctx()))
}

func (c client) outcome(s *amqp.Sender, m *amqp.Message) amqp.DeliveryState {
	receipt := must(s.SendWithReceipt(c.ctx(), m, nil))
	return must(receipt.Wait(c.ctx()))
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func texts(bodies string) (messages []*amqp.Message) {
	for body := range strings.FieldsSeq(bodies) {
		messages = append(messages, &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{[]byte(body)}})
	}
	return messages
}

// expect receives messages with these bodies, and then nothing.
func (c client) expect(r *amqp.Receiver, bodies string) (all []*amqp.Message) {
	c.t.Helper()
	for want := range strings.FieldsSeq(bodies) {
		m, err := r.Receive(c.ctx(), nil)
		if err != nil || string(m.GetData()) != want {
			c.t.Fatalf("got %+v, %v, want %s", m, err, want)
		}
		all = append(all, m)
	}
	if m, err := r.Receive(c.within(200*time.Millisecond), nil); !errors.Is(err, context.DeadlineExceeded) {
		c.t.Fatalf("after %q came %+v, %v", bodies, m, err)
	}
	return all
}

func (c client) expectReady(queue string, want int) {
	c.t.Helper()
	time.Sleep(300 * time.Millisecond)
	if q := must(c.old.QueueDeclarePassive(queue, true, false, false, false, nil)); q.Messages != want {
		c.t.Fatalf("%d messages are ready, want %d", q.Messages, want)
	}
}

func (c client) get(queue string) amqp091.Delivery {
	c.t.Helper()
	time.Sleep(300 * time.Millisecond)
	d, ok, err := c.old.Get(queue, true)
	if !ok {
		c.t.Fatal("the queue is empty:", err)
	}
	return d
}

func expectCondition(t *testing.T, err error, condition amqp.ErrCond, words string) {
	t.Helper()
	if e, ok := errors.AsType[*amqp.Error](err); !ok || e.Condition != condition || !strings.Contains(e.Description, words) {
		t.Errorf("got %v, want %s with %q", err, condition, words)
	}
}
