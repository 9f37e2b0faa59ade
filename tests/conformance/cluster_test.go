package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// otherNodes connects to two nodes besides the fixture's own, or skips the case if there are none.
func (f *fixture) otherNodes() (b, c *connection) {
	f.Helper()
	var others []string
	for _, url := range f.nodes {
		if url != f.url {
			others = append(others, url)
		}
	}
	if len(others) < 2 {
		f.Skip("needs three nodes")
	}
	return f.connectTo(others[0]), f.connectTo(others[1])
}

// A node may learn of a change a moment after the node that made it, so these two poll.

func (c *connection) expectSeesQueue(queue string, want bool) {
	c.f.Helper()
	c.f.eventually("queue exists on another node", want, func() any {
		return c.succeeds(func(ch *channel) error { return errOf(ch.inspect(queue)) })
	})
}

func (c *connection) expectSeesExchange(exchange string, want bool) {
	c.f.Helper()
	c.f.eventually("exchange exists on another node", want, func() any {
		return c.succeeds(func(ch *channel) error { return ch.inspectExchange(exchange) })
	})
}

func TestClusterSharesTopology(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		b, c := f.otherNodes()
		x, q := f.exchange("direct", nil), f.queue(nil)
		b.expectSeesExchange(x, true)
		b.expectSeesQueue(q, true)
		f.must(b.channel().QueueBind(q, "key", x, false, nil))

		c.expectSeesExchange(x, true)
		publisher := c.channel().confirming()
		returns := publisher.returns()
		f.eventually("routed on the third node", true, func() any {
			acked := publisher.publishConfirmed(x, "key", true, text("m"))
			select {
			case <-returns:
				return false
			default:
				return acked
			}
		})
		f.expectContents(q, "m")

		different := c.channel()
		_ = different.declare(q, amqp.Table{"x-max-length": 1})
		different.expectClosed(amqp.PreconditionFailed)

		f.must(b.channel().ExchangeDelete(x, false, false))
		c.expectSeesExchange(x, false)
	})
}

func TestClusterPublishAndConsumeOnDifferentNodes(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		b, c := f.otherNodes()
		q := f.queue(nil)
		b.expectSeesQueue(q, true)
		c.expectSeesQueue(q, true)
		bodies := numbered(200)
		b.channel().confirming().fill(q, bodies...)
		ch := c.channel()
		got := ch.consume(q).expect(bodies...)
		f.expectConsumers(q, 1)

		f.must(got[197].Ack(true))
		f.must(ch.Close())
		for _, d := range f.expectContents(q, "198", "199") {
			f.equal("redelivered", d.Redelivered, true)
		}
	})
}

func TestClusterDeleteCancelsRemoteConsumers(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		b, c := f.otherNodes()
		q := f.queue(nil)
		b.expectSeesQueue(q, true)
		c.expectSeesQueue(q, true)
		ch := b.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		consumer := ch.consume(q)
		f.must(errOf(c.channel().QueueDelete(q, false, false, false)))
		f.equal("cancelled tag", await(f, "basic.cancel", cancels), consumer.tag)
		f.expectQueueGone(q)
	})
}

func TestClusterExclusiveQueue(t *testing.T) {
	f := setup(t)
	owner, _ := f.otherNodes()
	q := f.queueName()
	ch := owner.channel()
	f.must(errOf(ch.QueueDeclare(q, false, false, true, false, nil)))
	f.eventually("reply on another node", amqp.ResourceLocked, func() any {
		return replyCode(errOf(f.channel().inspect(q)))
	})
	f.fill(q, "from another node")
	ch.get(q, "from another node")
	f.must(owner.Close())
	f.expectQueueGone(q)
}

func TestClusterDirectReplyTo(t *testing.T) {
	f := setup(t)
	b, c := f.otherNodes()
	requests := f.queue(nil)
	b.expectSeesQueue(requests, true)
	client := b.channel()
	replies := client.consumeWith(directReplyTo, true, nil)
	f.must(client.send("", requests, amqp.Publishing{ReplyTo: directReplyTo, Body: []byte("ping")}))
	f.must(c.channel().send("", f.channel().get(requests, "ping").ReplyTo, text("pong")))
	replies.expect("pong")
}
