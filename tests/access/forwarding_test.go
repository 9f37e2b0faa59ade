package access

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const refusedTopic = "ACCESS_REFUSED - write access to topic 'billing.refund' in exchange 'orders' in vhost '@' refused for user '@'"

// limitTopics lets the user write only app.* to the exchange orders, all of which reaches the queue all.
func (f fixture) limitTopics() *amqp.Channel {
	ch := f.channel()
	check(f.T, ch.ExchangeDeclare("orders", "topic", true, false, false, false, nil))
	check(f.T, declare(ch, "all", nil))
	check(f.T, ch.QueueBind("all", "#", "orders", false, nil))
	f.put("topic-permissions/@/@", object{"exchange": "orders", "write": `^app\.`, "read": ".*"})
	return ch
}

func TestTopicPermissionsHoldThroughAnotherExchange(t *testing.T) {
	f := newFixture(t)
	ch := f.limitTopics()
	check(t, ch.ExchangeDeclare("alternate", "direct", true, false, false, false, amqp.Table{"alternate-exchange": "orders"}))
	check(t, ch.ExchangeDeclare("bound", "fanout", true, false, false, false, nil))
	check(t, ch.ExchangeBind("orders", "", "bound", false, nil))
	for _, exchange := range []string{"alternate", "bound"} {
		f.expectRefusal(publish(f.channel(), exchange, "billing.refund", amqp.Publishing{}), amqp.AccessRefused, refusedTopic)
		f.expectRefusal(publish(f.channel(), exchange, "app.x", amqp.Publishing{Headers: amqp.Table{"BCC": []any{"billing.refund"}}}), amqp.AccessRefused, refusedTopic)
		check(t, publish(f.channel(), exchange, "app.x", amqp.Publishing{}))
	}
	f.awaitDepth(ch, "all", 2)
}

func TestTopicPermissionsHoldForDeadLetters(t *testing.T) {
	f := newFixture(t)
	ch := f.limitTopics()
	f.expectRefusal(declare(f.channel(), "named", amqp.Table{"x-dead-letter-exchange": "orders", "x-dead-letter-routing-key": "billing.refund"}),
		amqp.AccessRefused, refusedTopic)

	// The key is the publisher's, under the user's own argument and under an operator's policy.
	f.put("policies/@/p", object{"pattern": "^policy$", "definition": object{"dead-letter-exchange": "orders"}})
	f.put("policies/@/q", object{"pattern": "^operator$", "definition": object{"dead-letter-exchange": "orders", "dead-letter-routing-key": "dead"}})
	check(t, ch.ExchangeDeclare("own", "fanout", true, false, false, false, nil))
	for queue, arguments := range map[string]amqp.Table{"argument": {"x-dead-letter-exchange": "orders"}, "policy": nil, "operator": nil} {
		check(t, declare(ch, queue, arguments))
		check(t, ch.QueueBind(queue, "", "own", false, nil))
	}
	for _, key := range []string{"billing.refund", "app.x"} {
		check(t, publish(f.channel(), "own", key, amqp.Publishing{Expiration: "0"}))
	}
	// The binding that leads there comes after the declaration.
	check(t, declare(ch, "later", amqp.Table{"x-dead-letter-exchange": "side", "x-dead-letter-routing-key": "billing.refund"}))
	check(t, ch.ExchangeDeclare("side", "fanout", true, false, false, false, nil))
	check(t, ch.ExchangeBind("orders", "", "side", false, nil))
	check(t, publish(f.channel(), "", "later", amqp.Publishing{Expiration: "0"}))

	for _, queue := range []string{"argument", "policy", "later"} {
		eventually(t, queue+" parked its dead letter", func() bool {
			_, answer := f.request(http.MethodGet, "queues/@/"+queue, nil)
			return strings.Contains(answer, `"messages_parked":1`)
		})
	}
	f.awaitDepth(ch, "all", 4) // app.x twice, and both under the key that the operator chose
}

func TestATransactionNeedsItsRightsAtTheCommit(t *testing.T) {
	f := newFixture(t)
	watcher, ch := f.channel(), f.channel()
	check(t, declare(ch, "q", nil))
	check(t, ch.Tx())
	check(t, ch.Publish("", "q", false, false, amqp.Publishing{}))
	check(t, declare(ch, "q", nil)) // Its answer shows that the publish was read.
	f.permit(".*", "^$", ".*")
	f.expectRefusal(ch.TxCommit(), amqp.AccessRefused, "ACCESS_REFUSED - write access to exchange 'amq.default' in vhost '@' refused for user '@'")
	f.awaitDepth(watcher, "q", 0)
}

func TestChannelErrorsAreLoggedWithinBounds(t *testing.T) {
	f := newFixture(t)
	f.permit("", "", "")
	connection := f.connect(1)
	for range 40 {
		if publish(must(connection.Channel())(t), "", "q", amqp.Publishing{}) == nil {
			t.Fatal("a publish needed no right")
		}
	}
	logged := func() (n int) {
		for line := range strings.Lines(shared.Node(1).Log()) {
			if strings.Contains(line, f.named("client=127.0.0.1")) && strings.Contains(line, f.named("user=@ vhost=@")) && strings.Contains(line, "write access") {
				n++
			}
		}
		return n
	}
	eventually(t, "the errors were logged", func() bool { return logged() >= 10 })
	if n := logged(); n > 10 {
		t.Errorf("40 errors made %d lines", n)
	}
}
