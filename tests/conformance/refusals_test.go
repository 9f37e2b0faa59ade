package conformance

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Reply texts reach users and some clients compare them, so these cases do so word for word.

// A scene has a durable queue q that holds one message, a durable direct exchange x bound to it,
// and a name that nothing bears. Expected texts refer to them as {q}, {x} and {none}.
type scene struct {
	*channel
	q, x, none string
}

type refusals map[string]func(s scene) error

func (cases refusals) check(t *testing.T) {
	t.Parallel()
	for want, op := range cases {
		subcase(t, strings.ReplaceAll(want, " in vhost '/'", ""), func(f *fixture) {
			s := scene{x: f.exchange("direct", nil), none: uniqueName()}
			s.q = f.boundQueue(s.x, "key")
			f.fill(s.q, "m")
			got := f.refusal(func(ch *channel) error {
				s.channel = ch
				return op(s)
			})
			f.equal("reply text", strings.NewReplacer(s.q, "{q}", s.x, "{x}", s.none, "{none}").Replace(got), want)
		})
	}
}

func TestQueueRefusalTexts(t *testing.T) {
	redeclare := func(args amqp.Table) func(scene) error {
		return func(s scene) error { return s.declare(s.q, args) }
	}
	const inequivalent = "PRECONDITION_FAILED - inequivalent arg "
	refusals{
		"NOT_FOUND - no queue '{none}' in vhost '/'": func(s scene) error { return errOf(s.inspect(s.none)) },
		"NOT_FOUND - no previously declared queue":   func(s scene) error { return errOf(s.QueuePurge("", false)) },
		"ACCESS_REFUSED - queue name 'amq.{none}' contains reserved prefix 'amq.*'": func(s scene) error {
			return s.declare("amq."+s.none, nil)
		},
		"PRECONDITION_FAILED - queue '{q}' in vhost '/' not empty": func(s scene) error {
			return errOf(s.QueueDelete(s.q, false, true, false))
		},
		"PRECONDITION_FAILED - queue '{q}' in vhost '/' in use": func(s scene) error {
			s.consume(s.q)
			return errOf(s.QueueDelete(s.q, true, false, false))
		},
		inequivalent + "'durable' for queue '{q}' in vhost '/': received 'false' but current is 'true'": func(s scene) error {
			return errOf(s.QueueDeclare(s.q, false, false, false, false, nil))
		},
		inequivalent + "'auto_delete' for queue '{q}' in vhost '/': received 'true' but current is 'false'": func(s scene) error {
			return errOf(s.QueueDeclare(s.q, true, true, false, false, nil))
		},
		inequivalent + "'x-message-ttl' for queue '{q}' in vhost '/': received the value '5' of type 'signedint' but current is none":        redeclare(amqp.Table{"x-message-ttl": int32(5)}),
		inequivalent + "'x-max-length' for queue '{q}' in vhost '/': received the value '5' of type 'long' but current is none":              redeclare(amqp.Table{"x-max-length": int64(5)}),
		inequivalent + "'x-dead-letter-exchange' for queue '{q}' in vhost '/': received the value 'd' of type 'longstr' but current is none": redeclare(amqp.Table{"x-dead-letter-exchange": "d"}),
		inequivalent + "'x-queue-type' for queue '{q}' in vhost '/': received 'quorum' but current is 'classic'":                             redeclare(amqp.Table{"x-queue-type": "quorum"}),
		"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{q}' in vhost '/'. It could be originally declared on another connection or the exclusive property value does not match that of the original declaration.": func(s scene) error {
			return errOf(s.QueueDeclare(s.q, true, false, true, false, nil))
		},
	}.check(t)
}

func TestRedeclareTextNamesBothValues(t *testing.T) {
	f := setup(t)
	q := f.queue(amqp.Table{"x-message-ttl": int32(60000)})
	start := "PRECONDITION_FAILED - inequivalent arg 'x-message-ttl' for queue '" + q + "' in vhost '/': "
	f.equal("reply text", f.refusal(func(ch *channel) error { return ch.declare(q, amqp.Table{"x-message-ttl": int32(5)}) }),
		start+"received '5' but current is '60000'")
	f.equal("reply text", f.refusal(func(ch *channel) error { return ch.declare(q, nil) }),
		start+"received none but current is the value '60000' of type 'signedint'")
}

func TestExchangeRefusalTexts(t *testing.T) {
	const inequivalent = "PRECONDITION_FAILED - inequivalent arg "
	refusals{
		"NOT_FOUND - no exchange '{none}' in vhost '/'": func(s scene) error { return s.send(s.none, "", text("m")) },
		"ACCESS_REFUSED - operation not permitted on the default exchange": func(s scene) error {
			return s.QueueUnbind(s.q, s.q, "", nil)
		},
		"ACCESS_REFUSED - exchange name 'amq.{none}' contains reserved prefix 'amq.*'": func(s scene) error {
			return s.ExchangeDeclare("amq."+s.none, "direct", true, false, false, false, nil)
		},
		"ACCESS_REFUSED - deletion of system exchange 'amq.{none}' in vhost '/' not allowed": func(s scene) error {
			return s.ExchangeDelete("amq."+s.none, false, false)
		},
		"PRECONDITION_FAILED - exchange '{x}' in vhost '/' in use": func(s scene) error { return s.ExchangeDelete(s.x, true, false) },
		"PRECONDITION_FAILED - unknown exchange type 'sideways'": func(s scene) error {
			return s.ExchangeDeclare(s.none, "sideways", true, false, false, false, nil)
		},
		inequivalent + "'type' for exchange '{x}' in vhost '/': received 'topic' but current is 'direct'": func(s scene) error {
			return s.ExchangeDeclare(s.x, "topic", true, false, false, false, nil)
		},
		inequivalent + "'durable' for exchange '{x}' in vhost '/': received 'false' but current is 'true'": func(s scene) error {
			return s.ExchangeDeclare(s.x, "direct", false, false, false, false, nil)
		},
		inequivalent + "'internal' for exchange '{x}' in vhost '/': received 'true' but current is 'false'": func(s scene) error {
			return s.ExchangeDeclare(s.x, "direct", true, false, true, false, nil)
		},
		inequivalent + "'alternate-exchange' for exchange '{x}' in vhost '/': received the value 'a' of type 'longstr' but current is none": func(s scene) error {
			return s.ExchangeDeclare(s.x, "direct", true, false, false, false, amqp.Table{"alternate-exchange": "a"})
		},
		"ACCESS_REFUSED - cannot publish to internal exchange '{none}' in vhost '/'": func(s scene) error {
			s.f.exchanges = append(s.f.exchanges, s.none)
			s.f.must(s.ExchangeDeclare(s.none, "direct", true, false, true, false, nil))
			return s.send(s.none, "", text("m"))
		},
	}.check(t)
}

func TestPublishRefusalTexts(t *testing.T) {
	publish := func(msg amqp.Publishing) func(scene) error {
		return func(s scene) error { return s.send("", s.q, msg) }
	}
	refusals{
		"PRECONDITION_FAILED - invalid expiration 'soon': no_integer":                       publish(expiring("m", "soon")),
		"PRECONDITION_FAILED - invalid expiration '-1': {value_negative,-1}":                publish(expiring("m", "-1")),
		"PRECONDITION_FAILED - fast reply consumer does not exist":                          publish(amqp.Publishing{ReplyTo: directReplyTo}),
		`PRECONDITION_FAILED - invalid message: {unacceptable_type_in_header,"CC",longstr}`: publish(withHeaders("m", amqp.Table{"CC": "key"})),
		`PRECONDITION_FAILED - invalid message: {unacceptable_type_in_header,"BCC",bool}`:   publish(withHeaders("m", amqp.Table{"BCC": true})),
		"NOT_IMPLEMENTED - immediate=true":                                                  func(s scene) error { return s.Publish("", s.q, false, true, text("m")) },
	}.check(t)
}

func TestUserIDRefusalText(t *testing.T) {
	f := setup(t)
	uri, err := amqp.ParseURI(f.url)
	f.must(err)
	f.equal("reply text", f.refusal(func(ch *channel) error { return ch.send("", uniqueName(), amqp.Publishing{UserId: "eve"}) }),
		"PRECONDITION_FAILED - user_id property set to 'eve' but authenticated user was '"+uri.Username+"'")
}

func TestChannelRefusalTexts(t *testing.T) {
	refusals{
		"PRECONDITION_FAILED - unknown delivery tag 9":                func(s scene) error { return s.Ack(9, false) },
		"PRECONDITION_FAILED - unknown delivery tag 0":                func(s scene) error { return s.Ack(0, false) },
		"PRECONDITION_FAILED - channel is not transactional":          func(s scene) error { return s.TxCommit() },
		"PRECONDITION_FAILED - cannot switch from confirm to tx mode": func(s scene) error { return s.confirming().Tx() },
		"PRECONDITION_FAILED - cannot switch from tx to confirm mode": func(s scene) error { return s.transactional().Confirm(false) },
		"PRECONDITION_FAILED - reply consumer cannot acknowledge":     func(s scene) error { return s.tryConsume(directReplyTo, false, nil) },
		"NOT_IMPLEMENTED - requeue=false":                             func(s scene) error { return s.redeliver(false) },
		"NOT_IMPLEMENTED - active=false":                              func(s scene) error { return s.Flow(false) },
		"PRECONDITION_FAILED - reply consumer already set": func(s scene) error {
			s.consumeWith(directReplyTo, true, nil)
			return errOf(s.Consume(directReplyTo, "second", true, false, false, false, nil))
		},
		"NOT_ALLOWED - attempt to reuse consumer tag 'tag'": func(s scene) error {
			s.f.must(s.tryConsume(s.q, false, nil))
			return s.tryConsume(s.q, false, nil)
		},
		"ACCESS_REFUSED - queue '{q}' in vhost '/' in exclusive use": func(s scene) error {
			s.consume(s.q)
			return s.tryConsume(s.q, true, nil)
		},
	}.check(t)
}

func TestLongReplyTextIsCutToFit(t *testing.T) {
	f := setup(t)
	name := uniqueName() + strings.Repeat("n", 220)
	got := f.refusal(func(ch *channel) error { return errOf(ch.inspect(name)) })
	f.equal("reply text", got, ("NOT_FOUND - no queue '" + name)[:252]+"...")
}
