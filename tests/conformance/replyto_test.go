package conformance

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const directReplyTo = "amq.rabbitmq.reply-to"

func TestDirectReplyTo(t *testing.T) {
	eachQueueType(t, func(f *fixture) {
		requests := f.queue(nil)
		client := f.connect().channel()
		replies := client.consumeWith(directReplyTo, true, nil)
		f.must(client.send("", requests, amqp.Publishing{ReplyTo: directReplyTo, Body: []byte("ping")}))

		request := f.channel().get(requests, "ping")
		if !strings.HasPrefix(request.ReplyTo, directReplyTo+".") {
			f.Fatalf("reply-to is %q, want it rewritten to %s.<token>", request.ReplyTo, directReplyTo)
		}
		f.publish("", request.ReplyTo, amqp.Publishing{CorrelationId: "42", Body: []byte("pong")})
		f.equal("correlation id", replies.expect("pong")[0].CorrelationId, "42")
	})
}

func TestDirectReplyToNeedsAnAutoAckConsumer(t *testing.T) {
	f := setup(t)
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
		return errOf(ch.Consume(directReplyTo, "", false, false, false, false, nil))
	})
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
		return ch.send("", f.queue(nil), amqp.Publishing{ReplyTo: directReplyTo})
	})
}

// replyAddress starts a direct reply-to consumer on ch and returns it with the address that a server would see.
func (ch *channel) replyAddress() (*consumer, string) {
	ch.f.Helper()
	replies, requests := ch.consumeWith(directReplyTo, true, nil), ch.f.queue(nil)
	ch.f.must(ch.send("", requests, amqp.Publishing{ReplyTo: directReplyTo, Body: []byte("request")}))
	return replies, ch.f.expectContents(requests, "request")[0].ReplyTo
}

func TestDirectRepliesKeepOrderSizeAndAddressee(t *testing.T) {
	f := setup(t)
	conn := f.connect()
	replies, address := conn.channel().replyAddress()
	others, _ := conn.channel().replyAddress()
	bodies := append(numbered(200), "", strings.Repeat("large", 100000))
	f.elsewhere().channel().confirming().fill(address, bodies...)
	for i, d := range replies.expect(bodies...) {
		f.equal("delivery", []any{d.DeliveryTag, d.Exchange, d.RoutingKey}, []any{uint64(i + 1), "", address})
	}
	others.expectNothing()
}

func TestDirectReplyAddressExistsWhileItsConsumerDoes(t *testing.T) {
	f := setup(t)
	replies, address := f.connect().channel().replyAddress()
	server := f.elsewhere()
	q, err := server.channel().inspect(address)
	f.must(err)
	f.equal("declare-ok", q, amqp.Queue{Name: address, Consumers: 1})
	f.equal("a mandatory reply is routed", f.routable("", address), true)
	replies.expect("probe")

	replies.cancel()
	server.expectSeesQueue(address, false)
	f.publish("", address, text("dropped, yet confirmed"))
	again, newAddress := replies.ch.replyAddress()
	f.publish("", newAddress, text("m"))
	again.expect("m")
}

func TestDirectReplyPseudoQueueCanBeDeclared(t *testing.T) {
	f := setup(t)
	q, err := f.admin.QueueDeclare(directReplyTo, false, false, false, false, nil)
	f.must(err)
	f.equal("declare-ok", q, amqp.Queue{Name: directReplyTo, Consumers: 1})
}

func TestDirectReplyToAMadeUpAddressIsDropped(t *testing.T) {
	f := setup(t)
	for _, token := range []string{"", "x", "AAAA.BBBB", "1.2.3.4", strings.Repeat("9", 200)} {
		f.publish("", directReplyTo+"."+token, text("m"))
	}
	f.admin.expectOpen()
}

func TestDirectReplyToNeedsTheConsumerOnTheSameChannel(t *testing.T) {
	f := setup(t)
	f.closesChannel(amqp.PreconditionFailed, func(ch *channel) error {
		ch.conn.channel().consumeWith(directReplyTo, true, nil)
		return ch.send("", uniqueName(), amqp.Publishing{ReplyTo: directReplyTo})
	})
}

func TestDirectReplyInATransaction(t *testing.T) {
	f := setup(t)
	replies, address := f.connect().channel().replyAddress()
	server := f.channel().transactional()
	f.must(server.send("", address, text("m")))
	replies.expectNothing()
	f.must(server.TxCommit())
	replies.expect("m")
}
