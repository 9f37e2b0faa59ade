package conformance

import (
	"crypto/rand"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	waitLimit    = 20 * time.Second       // longest wait for one event
	socketLimit  = 90 * time.Second       // every socket is cut after this, which bounds blocking calls
	quietPeriod  = 200 * time.Millisecond // how long to watch for something that must not happen
	pollInterval = 10 * time.Millisecond
)

// A fixture is one case's view of the broker. It deletes everything it named when the case ends.
type fixture struct {
	*testing.T
	queueType string   // x-queue-type of the queues made by queue; empty for the broker's default
	nodes     []string // the URL of every node
	url       string   // the node that connect dials
	admin     *channel // in confirm mode; declares, publishes and inspects
	queues    []string
	exchanges []string
}

// setup marks the case parallel and connects it to a node chosen by the case's name.
func setup(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	nodes, err := shared.urls()
	if err != nil {
		t.Fatal(err)
	}
	return newFixture(t, nodes)
}

func newFixture(t *testing.T, nodes []string) *fixture {
	t.Helper()
	f := &fixture{T: t, nodes: nodes, url: nodes[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(nodes))]}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("tested on %s, one of %d", f.url, len(nodes))
		}
	})
	t.Cleanup(f.deleteAll) // registered early, so it runs after every connection has closed
	f.reconnect()
	return f
}

// subcase runs body as a parallel subtest with a fixture of its own.
func subcase(t *testing.T, name string, body func(f *fixture)) {
	t.Run(name, func(t *testing.T) { body(setup(t)) })
}

// eachQueueType runs body once with classic queues and once with quorum queues.
func eachQueueType(t *testing.T, body func(f *fixture)) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		subcase(t, queueType, func(f *fixture) {
			f.queueType = queueType
			body(f)
		})
	}
}

// elsewhere connects to the node after the fixture's own, which is the same one on a single node.
func (f *fixture) elsewhere() *connection {
	f.Helper()
	return f.connectTo(f.nodes[(slices.Index(f.nodes, f.url)+1)%len(f.nodes)])
}

func (f *fixture) deleteAll() {
	if len(f.queues)+len(f.exchanges) == 0 {
		return
	}
	conn, err := f.dial(f.url, amqp.Config{})
	if err != nil {
		f.Errorf("cleanup: %v", err)
		return
	}
	defer conn.Close()
	onNewChannel := func(op func(*amqp.Channel) error) {
		ch, err := conn.Channel()
		if err == nil {
			defer ch.Close()
			err = op(ch)
		}
		if err != nil {
			f.Logf("cleanup: %v", err)
		}
	}
	for _, x := range f.exchanges {
		onNewChannel(func(ch *amqp.Channel) error { return ch.ExchangeDelete(x, false, false) })
	}
	for _, q := range f.queues {
		onNewChannel(func(ch *amqp.Channel) error { return errOf(ch.QueueDelete(q, false, false, false)) })
	}
}

func uniqueName() string { return "conformance-" + strings.ToLower(rand.Text()[:12]) }

// queueName reserves a name for a queue without declaring it.
func (f *fixture) queueName() string {
	name := uniqueName()
	f.queues = append(f.queues, name)
	return name
}

// exchangeName reserves a name for an exchange without declaring it.
func (f *fixture) exchangeName() string {
	name := uniqueName()
	f.exchanges = append(f.exchanges, name)
	return name
}

// typed returns args plus the fixture's x-queue-type.
func (f *fixture) typed(args amqp.Table) amqp.Table {
	all := amqp.Table{}
	if f.queueType != "" {
		all["x-queue-type"] = f.queueType
	}
	maps.Copy(all, args)
	return all
}

// queue declares a durable queue.
func (f *fixture) queue(args amqp.Table) string {
	f.Helper()
	name := f.queueName()
	f.must(f.admin.declare(name, args))
	return name
}

// autoDeleteQueue declares a durable queue that goes with its last consumer.
func (f *fixture) autoDeleteQueue(args amqp.Table) string {
	f.Helper()
	name := f.queueName()
	f.must(errOf(f.admin.QueueDeclare(name, true, true, false, false, f.typed(args))))
	return name
}

// exchange declares a durable exchange.
func (f *fixture) exchange(kind string, args amqp.Table) string {
	f.Helper()
	name := f.exchangeName()
	f.must(f.admin.ExchangeDeclare(name, kind, true, false, false, false, args))
	return name
}

func (f *fixture) bind(queue, exchange, key string, args amqp.Table) {
	f.Helper()
	f.must(f.admin.QueueBind(queue, key, exchange, false, args))
}

// boundQueue declares a queue and binds it to exchange with each key.
func (f *fixture) boundQueue(exchange string, keys ...string) string {
	f.Helper()
	q := f.queue(nil)
	for _, key := range keys {
		f.bind(q, exchange, key, nil)
	}
	return q
}

// headersQueue declares a queue and binds it to a headers exchange.
func (f *fixture) headersQueue(exchange string, match amqp.Table) string {
	f.Helper()
	q := f.queue(nil)
	f.bind(q, exchange, "", match)
	return q
}

// deadLettering declares a queue with args, and a second queue that receives its dead letters.
func (f *fixture) deadLettering(args amqp.Table) (source, dead string) {
	f.Helper()
	dlx := f.exchange("fanout", nil)
	dead = f.boundQueue(dlx, "")
	all := amqp.Table{"x-dead-letter-exchange": dlx}
	maps.Copy(all, args)
	return f.queue(all), dead
}

// succeeds reports whether op works on a throwaway channel. Only NOT_FOUND counts as "no".
func (c *connection) succeeds(op func(ch *channel) error) bool {
	c.f.Helper()
	ch := c.channel()
	defer ch.Close()
	err := op(ch)
	if replyCode(err) == amqp.NotFound {
		return false
	}
	c.f.must(err)
	return true
}

func (f *fixture) queueExists(queue string) bool {
	f.Helper()
	return f.admin.conn.succeeds(func(ch *channel) error { return errOf(ch.inspect(queue)) })
}

func (f *fixture) exchangeExists(exchange string) bool {
	f.Helper()
	return f.admin.conn.succeeds(func(ch *channel) error { return ch.inspectExchange(exchange) })
}

// expectQueueGone waits until a passive declare says NOT_FOUND.
func (f *fixture) expectQueueGone(queue string) {
	f.Helper()
	f.eventually("reply to a passive declare", amqp.NotFound, func() any {
		ch := f.channel()
		defer ch.Close()
		return replyCode(errOf(ch.inspect(queue)))
	})
}

// routable reports whether a mandatory publish reaches a queue. Unlike a passive declare, it does not count as use.
func (f *fixture) routable(exchange, key string) bool {
	f.Helper()
	ch := f.channel().confirming()
	defer ch.Close()
	returns := ch.returns()
	ch.publishConfirmed(exchange, key, true, text("probe"))
	return len(returns) == 0
}
