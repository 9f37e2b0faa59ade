package conformance

import (
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type connection struct {
	*amqp.Connection
	f      *fixture
	socket net.Conn
	closed chan *amqp.Error
}

// dialSocket opens a TCP connection that is cut after socketLimit.
func dialSocket(network, address string) (net.Conn, error) {
	socket, err := net.DialTimeout(network, address, waitLimit)
	if err == nil {
		time.AfterFunc(socketLimit, func() { socket.Close() })
	}
	return socket, err
}

func (f *fixture) dial(url string, config amqp.Config) (c *connection, err error) {
	c = &connection{f: f}
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		c.socket, err = dialSocket(network, address)
		return c.socket, err
	}
	if c.Connection, err = amqp.DialConfig(url, config); err != nil {
		return nil, err
	}
	c.closed = c.NotifyClose(make(chan *amqp.Error, 1))
	return c, nil
}

func (f *fixture) connectTo(url string) *connection {
	f.Helper()
	c, err := f.dial(url, amqp.Config{})
	f.must(err)
	f.Cleanup(func() { _ = c.CloseDeadline(time.Now().Add(waitLimit)) })
	return c
}

func (f *fixture) connect() *connection {
	f.Helper()
	return f.connectTo(f.url)
}

// Channels.

type channel struct {
	*amqp.Channel
	f      *fixture
	conn   *connection
	closed chan *amqp.Error
}

func (c *connection) channel() *channel {
	c.f.Helper()
	ch, err := c.Channel()
	c.f.must(err)
	return &channel{Channel: ch, f: c.f, conn: c, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
}

// channel opens another channel on the fixture's own connection.
func (f *fixture) channel() *channel {
	f.Helper()
	return f.admin.conn.channel()
}

func (ch *channel) confirming() *channel {
	ch.f.Helper()
	ch.f.must(ch.Confirm(false))
	return ch
}

func (ch *channel) transactional() *channel {
	ch.f.Helper()
	ch.f.must(ch.Tx())
	return ch
}

// prefetch limits each consumer started after it to n unacknowledged messages.
func (ch *channel) prefetch(n int) *channel {
	ch.f.Helper()
	ch.f.must(ch.Qos(n, 0, false))
	return ch
}

// sharedPrefetch limits all the channel's consumers together to n unacknowledged messages.
func (ch *channel) sharedPrefetch(n int) *channel {
	ch.f.Helper()
	ch.f.must(ch.Qos(n, 0, true))
	return ch
}

// redeliver is basic.recover.
func (ch *channel) redeliver(requeue bool) error {
	return ch.Recover(requeue) //nolint:staticcheck // Deprecated in the client, but others still send it.
}

func (ch *channel) cancels() <-chan string { return ch.NotifyCancel(make(chan string, 16)) }

func (ch *channel) declare(queue string, args amqp.Table) error {
	return errOf(ch.QueueDeclare(queue, true, false, false, false, ch.f.typed(args)))
}

func (ch *channel) inspect(queue string) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(queue, false, false, false, false, nil)
}

func (ch *channel) inspectExchange(exchange string) error {
	return ch.ExchangeDeclarePassive(exchange, "direct", false, false, false, false, nil)
}

// expectOpen makes a round trip, which shows that nothing sent so far has closed the channel.
func (ch *channel) expectOpen() {
	ch.f.Helper()
	ch.f.must(ch.inspectExchange("amq.direct"))
}

// expectClosed waits for the broker to close the channel and checks that the connection survives.
func (ch *channel) expectClosed(code int) {
	ch.f.Helper()
	reason := await(ch.f, "channel.close", ch.closed)
	ch.f.expectReply(reason.Code, reason.Reason, code)
	other, err := ch.conn.Channel()
	if err != nil {
		ch.f.Fatalf("%d closed the connection, want only the channel closed: %v", code, err)
	}
	ch.f.must(other.Close())
}

// send publishes without waiting for anything.
func (ch *channel) send(exchange, key string, msg amqp.Publishing) error {
	return ch.Publish(exchange, key, false, false, msg)
}

// publishConfirmed publishes on a confirming channel and reports whether the broker acked.
func (ch *channel) publishConfirmed(exchange, key string, mandatory bool, msg amqp.Publishing) bool {
	ch.f.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, mandatory, false, msg)
	ch.f.must(err)
	return ch.acked(confirm)
}

func (ch *channel) acked(confirm *amqp.DeferredConfirmation) bool {
	ch.f.Helper()
	select {
	case <-confirm.Done():
	case <-time.After(waitLimit):
		ch.f.Fatalf("timed out waiting for confirm %d", confirm.DeliveryTag)
	}
	if !confirm.Acked() && ch.IsClosed() {
		ch.f.Fatalf("channel closed before the confirm: %v", await(ch.f, "close reason", ch.closed))
	}
	return confirm.Acked()
}

func (ch *channel) fill(queue string, bodies ...string) {
	ch.f.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, body := range bodies {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, text(body))
		ch.f.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		ch.f.equal("publish confirmed", ch.acked(confirm), true)
	}
}

func (ch *channel) returns() <-chan amqp.Return {
	return ch.NotifyReturn(make(chan amqp.Return, 64))
}

// tryGet makes one basic.get, to be acknowledged by hand, and reports whether it found a message.
func (ch *channel) tryGet(queue string) (bool, error) {
	_, ok, err := ch.Get(queue, false)
	return ok, err
}

// get polls with basic.get until it has a message, checks its body and leaves it unacknowledged.
func (ch *channel) get(queue, body string) (d amqp.Delivery) {
	ch.f.Helper()
	ch.f.eventually("basic.get found a message", true, func() any {
		got, ok, err := ch.Get(queue, false)
		ch.f.must(err)
		d = got
		return ok
	})
	ch.f.equal("body from basic.get", string(d.Body), body)
	return d
}

// Consumers.

type consumer struct {
	ch         *channel
	tag        string
	deliveries <-chan amqp.Delivery
}

// consume starts a consumer that acknowledges by hand.
func (ch *channel) consume(queue string) *consumer {
	ch.f.Helper()
	return ch.consumeWith(queue, false, nil)
}

// tryConsume is for a basic.consume that may be refused.
func (ch *channel) tryConsume(queue string, exclusive bool, args amqp.Table) error {
	return errOf(ch.Consume(queue, "tag", false, exclusive, false, false, args))
}

func (ch *channel) consumeWith(queue string, autoAck bool, args amqp.Table) *consumer {
	ch.f.Helper()
	tag := uniqueName()
	deliveries, err := ch.Consume(queue, tag, autoAck, false, false, false, args)
	ch.f.must(err)
	return &consumer{ch: ch, tag: tag, deliveries: deliveries}
}

func (c *consumer) next() amqp.Delivery {
	c.ch.f.Helper()
	return await(c.ch.f, "a delivery", c.deliveries)
}

func (c *consumer) take(n int) []amqp.Delivery {
	c.ch.f.Helper()
	var all []amqp.Delivery
	for range n {
		all = append(all, c.next())
	}
	return all
}

// expect checks the bodies of the next deliveries and returns the deliveries.
func (c *consumer) expect(bodies ...string) []amqp.Delivery {
	c.ch.f.Helper()
	all := c.take(len(bodies))
	c.ch.f.equal("delivered bodies", bodiesOf(all), bodies)
	return all
}

func (c *consumer) expectNothing() {
	c.ch.f.Helper()
	select {
	case d, ok := <-c.deliveries:
		if !ok {
			c.ch.f.Fatal("the consumer ended unexpectedly")
		}
		c.ch.f.Fatalf("unexpected delivery %q", d.Body)
	case <-time.After(quietPeriod):
	}
}

func (c *consumer) cancel() {
	c.ch.f.Helper()
	c.ch.f.must(c.ch.Cancel(c.tag, false))
}

// rest returns what was delivered and not yet taken, once the consumer has ended.
func (c *consumer) rest() []amqp.Delivery {
	var all []amqp.Delivery
	for d := range c.deliveries { // socketLimit ends the wait at the latest
		all = append(all, d)
	}
	return all
}
