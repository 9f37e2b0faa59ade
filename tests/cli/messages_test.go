package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type browsed struct {
	ID, Payload, State string
	DueIn              int64 `json:"due_in"`
}

func (o operator) browse(args ...string) []browsed {
	o.Helper()
	return parse[[]browsed](o.T, o.run(append([]string{"browse", "--json"}, args...)...))
}

// finds checks the bodies that browsing gives.
func (o operator) finds(bodies string, args ...string) {
	o.Helper()
	var got []string
	for _, m := range o.browse(args...) {
		got = append(got, m.Payload)
	}
	if !slices.Equal(got, strings.Fields(bodies)) {
		o.Errorf("trefoil browse %q gave %q, want %s", args, got, bodies)
	}
}

// says expects success, and each of the texts on standard output.
func (o operator) says(texts []string, args ...string) {
	o.Helper()
	out := o.run(args...)
	for _, text := range texts {
		if !strings.Contains(out, text) {
			o.Errorf("trefoil %q does not say %q:\n%s", args, text, out)
		}
	}
}

func (o operator) channel() *amqp.Channel {
	o.Helper()
	connection, err := amqp.Dial(o.cluster.Node(0).URL())
	must(o.T, err)
	o.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	must(o.T, err)
	return channel
}

func TestBrowseReplayAndRemove(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "dead")
	o.run("queues", "declare", "manual")
	o.run("queues", "declare", "orders", "--arguments", `{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}`)
	channel := o.channel()
	for _, order := range [][2]string{{"apple", "a=b:c"}, {"pear", "eu"}, {"plum", "eu"}, {"fig", "us"}} {
		o.run("publish", "orders", order[0], "--header", "region="+order[1])
		delivery, _, err := channel.Get("orders", false)
		must(t, err)
		must(t, delivery.Reject(false))
	}
	o.shows("/|dead|classic|4", "queues")

	o.finds("apple pear plum fig", "dead", "--header", "region", "--key", "dead")
	o.finds("apple", "dead", "--header", "region=a=b:c")
	o.finds("plum", "dead", "--header", "region=eu", "--contains", "l")
	o.finds("", "dead", "--key", "")
	first := o.browse("dead", "--count", "2")
	o.finds("plum fig", "dead", "--after", first[1].ID)
	o.says([]string{"rejected in orders", "apple"}, "browse", "dead")
	o.fails(`queue "absent"`, "browse", "absent")
	o.fails("NAME=TEXT", "browse", "dead", "--header", "region:eu")
	o.fails("NAME=TEXT", "replay", "dead", "--header", "region:eu")
	o.fails("--state", "browse", "dead", "--state", "lost")

	for _, unclear := range [][]string{{}, {"--contains", ""}, {"1", "--all"}, {"1", "--key", "dead"}, {"--all", "--key", "dead"}} {
		o.fails("choose the messages in one way", append([]string{"remove-messages", "dead"}, unclear...)...)
	}
	o.says([]string{"Replayed 1 message."}, "replay", "dead", "--header", "region=a=b:c")
	o.finds("apple", "orders")
	o.says([]string{"Replayed 1 message."}, "replay", "dead", first[1].ID, "--to", "manual")
	o.finds("pear", "manual")
	o.fails("not replayed: 1", "replay", "dead", first[1].ID)
	o.fails("1 of the ids", "remove-messages", "dead", first[1].ID)
	o.says([]string{"Removed 1 message."}, "remove-messages", "dead", "--contains", "plum")
	o.shows("/|queue|dead|removed|1", "discarded")

	o.typing("\x1b[2J\xff").run("publish", "dead")
	o.fails("not replayed: 1", "replay", "dead", "--all")
	o.finds("apple fig", "orders")
	o.says([]string{"hex 1b5b324aff"}, "browse", "dead")
}

func TestASearchGoesOnPastTheStepsOfTheAPI(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "long")
	channel := o.channel()
	const messages = 25_000
	for n := range messages {
		must(t, channel.Publish("", "long", false, false, amqp.Publishing{Body: fmt.Appendf(nil, "m%d.", n)}))
	}
	o.shows(fmt.Sprintf("/|long|classic|%d", messages), "queues")
	o.finds("m24999.", "long", "--contains", "m24999.")
	o.says([]string{"Removed 2500 messages."}, "remove-messages", "long", "--contains", "7.")
}

func TestPublishWithADelayOrAKey(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "calls", "--arguments", `{"x-message-deduplication": true}`)
	o.run("publish", "calls", "first", "--dedup-key", "k", "--header", "a=b")
	o.run("publish", "calls", "again", "--dedup-key", "k", "--properties", `{"headers": {"a": 1}}`)
	o.run("publish", "calls", "later", "--delay", "2h")
	o.run("publish", "calls", "dated", "--at", time.Now().Add(2*time.Hour).Format(time.RFC3339))
	o.finds("first", "calls", "--state", "ready", "--header", "a=b")
	o.finds("later dated", "calls", "--state", "delayed")
	for _, m := range o.browse("calls", "--state", "delayed") {
		if due := time.Duration(m.DueIn) * time.Millisecond; due < time.Hour || due > 2*time.Hour+time.Second {
			t.Errorf("%s is due in %v, want two hours", m.Payload, due)
		}
	}
	o.shows("/|queue|calls|duplicate|1", "discarded", "--vhost", "/")
	o.says([]string{"Removed 2 messages."}, "remove-messages", "calls", "--state", "delayed")
	o.finds("first", "calls")

	o.fails("--delay", "publish", "calls", "x", "--delay", "soon")
	o.fails("--delay", "publish", "calls", "x", "--delay=-1s")
	o.fails("--at", "publish", "calls", "x", "--at", "tomorrow")
	o.fails("--dedup-key", "publish", "calls", "x", "--dedup-key", "")
}

func TestExplain(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "ledger")
	channel := o.channel()
	must(t, channel.ExchangeBind("amq.match", "order.*", "amq.topic", false, nil))
	must(t, channel.QueueBind("ledger", "", "amq.match", false, amqp.Table{"year": 2026}))

	o.shows(`ledger|amq.topic --[order.*]--> amq.match --["" {"year":2026}]--> ledger`,
		"explain", "order.paid", "--exchange", "amq.topic", "--headers", `{"year": 2026}`)
	for miss, args := range map[string][]string{
		`the routing key "Order.paid" differs from the binding key "order.*"`: {"Order.paid"},
		`the header "year"`: {"order.paid", "--header", "year=2026"},
	} {
		out, _, err := o.try(append([]string{"explain", "--exchange", "amq.topic"}, args...)...)
		if err == nil || !strings.Contains(out, "Near miss: "+miss) {
			t.Errorf("trefoil explain %q ended with %v, want a failure and %s:\n%s", args, err, miss, out)
		}
	}
	o.fails(`exchange "absent"`, "explain", "key", "--exchange", "absent")
	o.finds("", "ledger")
}

func TestAPolicyThatCannotWorkIsWarnedOfAndItsParkedMessagesAreShown(t *testing.T) {
	o := start(t, 1)
	o.run("queues", "declare", "q", "--arguments", `{"x-message-ttl": 0}`)
	stdout, stderr, err := o.try("policies", "set", "typo", "^q$", `{"dead-letter-exchange": "typo", "target-group-size": 4}`)
	if said := stdout + stderr; err != nil || !strings.Contains(said, "which does not exist") || !strings.Contains(said, "asks for 4 replicas") {
		t.Errorf("saving the policy said %q: %v", said, err)
	}
	o.run("publish", "q", "m")
	o.shows("/|q|classic|0|0|0|running|node1|typo|0|1", "queues")
}

func TestShowAQueuesKeysAndTenants(t *testing.T) {
	o := start(t, 3)
	o.run("queues", "declare", "q", "--arguments", `{"x-order-by": "header:account", "x-share-by": "header:tenant"}`)
	for _, body := range []string{"a1", "a2", "a3", "b1"} {
		o.run("publish", "q", body, "--header", "account="+body[:1]+"\x1b", "--header", "tenant=acme")
	}
	channel := o.channel()
	must(t, channel.Qos(1, 0, false))
	deliveries, err := channel.Consume("q", "worker-1", false, false, false, false, nil)
	must(t, err)
	<-deliveries
	o.shows("Of those, waiting for their key|2", "queues", "show", "q")
	o.says([]string{"LONGEST-BLOCKED KEY", `"a\x1b"`, "worker-1 of guest", "LARGEST TENANT", "acme"}, "queues", "show", "q")
	o.says([]string{`"longest_blocked"`, `"messages_waiting"`}, "queues", "show", "q", "--json")
	o.finds("a2 a3", "q", "--order-key", "a\x1b", "--tenant", "acme", "--state", "waiting")
	o.fails(`queue "absent"`, "queues", "show", "absent")
}
