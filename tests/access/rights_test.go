package access

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// methods lists what each method needs, as "right kind name". Queue q and exchanges x and y exist.
var methods = map[string]struct {
	needs []string
	call  func(*amqp.Channel) error
}{
	"exchange.declare": {[]string{"configure exchange x"}, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare("x", "topic", true, false, false, false, nil)
	}},
	"exchange.declare-alternate": {[]string{"configure exchange z", "read exchange z", "write exchange y"}, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare("z", "topic", true, false, false, false, amqp.Table{"alternate-exchange": "y"})
	}},
	"exchange.declare-passive": {nil, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive("x", "topic", true, false, false, false, nil)
	}},
	"exchange.delete": {[]string{"configure exchange x"}, func(ch *amqp.Channel) error { return ch.ExchangeDelete("x", false, false) }},
	"exchange.bind": {[]string{"write exchange y", "read exchange x"}, func(ch *amqp.Channel) error {
		return ch.ExchangeBind("y", "k", "x", false, nil)
	}},
	"exchange.unbind": {[]string{"write exchange y", "read exchange x"}, func(ch *amqp.Channel) error {
		return ch.ExchangeUnbind("y", "k", "x", false, nil)
	}},
	"queue.declare": {[]string{"configure queue q"}, func(ch *amqp.Channel) error { return declare(ch, "q", nil) }},
	"queue.declare-dead-letters": {[]string{"configure queue p", "read queue p", "write exchange amq.default"}, func(ch *amqp.Channel) error {
		return declare(ch, "p", amqp.Table{"x-dead-letter-exchange": ""})
	}},
	"queue.declare-passive": {nil, func(ch *amqp.Channel) error {
		return errorOf(ch.QueueDeclarePassive("q", true, false, false, false, nil))
	}},
	"queue.delete": {[]string{"configure queue q"}, func(ch *amqp.Channel) error { return errorOf(ch.QueueDelete("q", false, false, false)) }},
	"queue.delete-line-break": {[]string{"configure queue q"}, func(ch *amqp.Channel) error {
		return errorOf(ch.QueueDelete("q\n", false, false, false))
	}},
	"queue.bind":    {[]string{"write queue q", "read exchange x"}, func(ch *amqp.Channel) error { return ch.QueueBind("q", "k", "x", false, nil) }},
	"queue.unbind":  {[]string{"write queue q", "read exchange x"}, func(ch *amqp.Channel) error { return ch.QueueUnbind("q", "k", "x", nil) }},
	"queue.purge":   {[]string{"read queue q"}, func(ch *amqp.Channel) error { return errorOf(ch.QueuePurge("q", false)) }},
	"basic.publish": {[]string{"write exchange x"}, func(ch *amqp.Channel) error { return publish(ch, "x", "k", amqp.Publishing{}) }},
	"basic.publish-default": {[]string{"write exchange amq.default"}, func(ch *amqp.Channel) error {
		return publish(ch, "", "q", amqp.Publishing{})
	}},
	"basic.get": {[]string{"read queue q"}, func(ch *amqp.Channel) error {
		_, _, err := ch.Get("q", true)
		return err
	}},
	"basic.consume": {[]string{"read queue q"}, func(ch *amqp.Channel) error {
		return errorOf(ch.Consume("q", "", true, false, false, false, nil))
	}},
	"basic.consume-replies": {nil, func(ch *amqp.Channel) error {
		return errorOf(ch.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil))
	}},
}

func (f fixture) furnish() {
	ch := f.channel()
	check(f.T, declare(ch, "q", nil))
	for _, name := range []string{"x", "y"} {
		check(f.T, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil))
	}
}

func TestEachMethod(t *testing.T) {
	for name, method := range methods {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.furnish()
			connection, only := f.connect(2), map[string]string{}
			for _, need := range method.needs {
				words := strings.Fields(need)
				right, kind, name := words[0], words[1], words[2]
				only[right] = "^" + name + "$"
				allBut := map[string]string{"configure": ".*", "write": ".*", "read": ".*"}
				allBut[right] = "^(?!" + name + "$)"
				f.permit(allBut["configure"], allBut["write"], allBut["read"])
				f.expectRefusal(method.call(must(connection.Channel())(t)), amqp.AccessRefused,
					fmt.Sprintf("ACCESS_REFUSED - %s access to %s '%s' in vhost '@' refused for user '@'", right, kind, name))
			}
			f.permit(only["configure"], only["write"], only["read"])
			check(t, method.call(must(connection.Channel())(t)))
		})
	}
}

func TestTopicPermissions(t *testing.T) {
	f := newFixture(t)
	f.furnish()
	f.put("topic-permissions/@/@", object{"exchange": "x", "write": `^{username}\.`, "read": `^news\.`})
	const refused = "ACCESS_REFUSED - %s access to topic 'k' in exchange 'x' in vhost '@' refused for user '@'"
	own := f.name + ".1"
	f.expectRefusal(publish(f.channel(), "x", "k", amqp.Publishing{}), amqp.AccessRefused, fmt.Sprintf(refused, "write"))
	for _, header := range []string{"CC", "BCC"} {
		f.expectRefusal(publish(f.channel(), "x", own, amqp.Publishing{Headers: amqp.Table{header: []any{"k"}}}),
			amqp.AccessRefused, fmt.Sprintf(refused, "write"))
	}
	for _, name := range []string{"queue.bind", "queue.unbind", "exchange.bind", "exchange.unbind"} {
		f.expectRefusal(methods[name].call(f.channel()), amqp.AccessRefused, fmt.Sprintf(refused, "read"))
	}
	ch := f.channel()
	check(t, publish(ch, "x", own, amqp.Publishing{}))
	check(t, publish(ch, "y", "k", amqp.Publishing{}))
	check(t, ch.QueueBind("q", "news.#", "x", false, nil))
	f.delete("topic-permissions/@/@")
	check(t, publish(ch, "x", "k", amqp.Publishing{}))
}

func TestOnlyAnImpersonatorSignsForOthers(t *testing.T) {
	f := newFixture(t)
	signed := amqp.Publishing{UserId: "other"}
	f.expectRefusal(publish(f.channel(), "", "k", signed), amqp.PreconditionFailed,
		"PRECONDITION_FAILED - user_id property set to 'other' but authenticated user was '@'")
	f.put("users/@", object{"password": password, "tags": "impersonator"})
	check(t, publish(f.channel(), "", "k", signed))
}

func TestRevokedWrite(t *testing.T) {
	f := newFixture(t)
	f.permit("", "^amq", "")
	ch := f.channel()
	check(t, publish(ch, "amq.direct", "k", amqp.Publishing{}))
	f.permit("", "^amq.topic", "")
	f.expectRefusal(publish(ch, "amq.direct", "k", amqp.Publishing{}), amqp.AccessRefused,
		"ACCESS_REFUSED - write access to exchange 'amq.direct' in vhost '@' refused for user '@'")
}

func TestRevokedRead(t *testing.T) {
	f := newFixture(t)
	connection := f.connect(2)
	revoked, spared := must(connection.Channel())(t), must(connection.Channel())(t)
	check(t, declare(revoked, "secret", nil))
	check(t, declare(spared, "public", nil))
	secrets := must(revoked.Consume("secret", "", false, false, false, false, nil))(t)
	news := must(spared.Consume("public", "", true, false, false, false, nil))(t)
	closed := revoked.NotifyClose(make(chan *amqp.Error, 1))
	check(t, publish(spared, "", "secret", amqp.Publishing{Body: []byte("before")}))
	receive(t, secrets)

	f.permit(".*", ".*", "^public$")
	f.expectRefusal(receive(t, closed), amqp.AccessRefused, "ACCESS_REFUSED - read access to queue 'secret' in vhost '@' refused for user '@'")
	check(t, publish(spared, "", "public", amqp.Publishing{Body: []byte("after")}))
	if got := receive(t, news); string(got.Body) != "after" {
		t.Errorf("the other consumer got %q", got.Body)
	}
	eventually(t, "the unacknowledged message returned", func() bool {
		q := must(spared.QueueDeclarePassive("secret", true, false, false, false, nil))(t)
		return q.Messages == 1 && q.Consumers == 0
	})
}

func TestDeleting(t *testing.T) {
	for kind, c := range map[string]struct{ path, reason string }{
		"user":       {"users/@", "user '@' is deleted"},
		"vhost":      {"vhosts/@", "vhost '@' is deleted"},
		"permission": {"permissions/@/@", "access to vhost '@' refused for user '@'"},
	} {
		t.Run(kind, func(t *testing.T) {
			f := newFixture(t)
			f.furnish()
			var closings []chan *amqp.Error
			for node := range shared.Nodes() {
				closings = append(closings, f.connect(node).NotifyClose(make(chan *amqp.Error, 1)))
			}
			f.delete(c.path)
			for node, closed := range closings {
				f.expectRefusal(receive(t, closed), amqp.ConnectionForced, "CONNECTION_FORCED - "+c.reason)
				if _, err := f.dial(node); err == nil {
					t.Errorf("node %d let the user in again", node)
				}
			}
		})
	}
}

func TestAChangedPassword(t *testing.T) {
	f := newFixture(t)
	ch := f.channel()
	f.put("users/@", object{"password": "another-password", "tags": ""})
	f.expectRefusal(errorOf(f.dial(1)), amqp.AccessRefused, amqp.ErrCredentials.Reason)
	check(t, declare(ch, "q", nil)) // As in RabbitMQ, open connections stay.
	if log := shared.Node(1).Log(); !strings.Contains(log, f.named(`msg="refused a login" user=@`)) {
		t.Errorf("the failure is not in the log:\n%s", log)
	}
	for _, node := range shared.Nodes() {
		if strings.Contains(node.Log(), "-password") {
			t.Errorf("a password is in the log:\n%s", node.Log())
		}
	}
}

func TestRightsHoldOverHTTP(t *testing.T) {
	f := newFixture(t)
	f.furnish()
	requests := []struct {
		method, path string
		body         object
	}{
		{http.MethodPut, "queues/@/new", object{"durable": true}},
		{http.MethodPut, "exchanges/@/new", object{"type": "direct"}},
		{http.MethodPost, "bindings/@/e/x/q/q", object{"routing_key": "k"}},
		{http.MethodPost, "exchanges/@/x/publish", object{"routing_key": "k", "payload": "", "payload_encoding": "string", "properties": object{}}},
		{http.MethodPost, "queues/@/q/get", object{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}},
		{http.MethodDelete, "queues/@/q/contents", nil},
		{http.MethodDelete, "queues/@/q", nil},
		{http.MethodDelete, "exchanges/@/x", nil},
	}
	f.put("permissions/@/guest", object{"configure": "", "write": "", "read": ""})
	for _, r := range requests {
		if status, answer := f.request(r.method, r.path, r.body); status < http.StatusBadRequest || !strings.Contains(answer, "refused for user 'guest'") {
			t.Errorf("%s %s: %d %s", r.method, r.path, status, answer)
		}
	}
	f.put("permissions/@/guest", object{"configure": ".*", "write": ".*", "read": ".*"})
	for _, r := range requests {
		f.change(r.method, r.path, r.body)
	}
}
