package features

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// These tests kill nodes, so they do not run beside the others.

func (c client) leaderOf(queue string) (index int) {
	c.t.Helper()
	c.eventually(queue+" has a leader", func() bool {
		leader := ask[struct{ Leader string }](c, http.MethodGet, queuePath(queue), "").Leader
		index = slices.IndexFunc(cluster.Nodes(), func(n *testbed.Node) bool { return strings.HasSuffix(leader, n.Name()) })
		return index >= 0
	})
	return index
}

// killNode brings the node back at the end of the test.
func killNode(t *testing.T, index int) {
	cluster.Node(index).Kill()
	t.Cleanup(func() {
		if err := cluster.StartAll(); err != nil {
			t.Fatal(err)
		}
		if err := cluster.Node(index).AwaitReplicas(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestDelaysRetriesKeysAndIDsSurviveTheLeader(t *testing.T) {
	const pause = 2 * time.Second
	c := connect(t, 0)
	q := c.queue("q", amqp.Table{"x-message-deduplication": true, "x-delayed-retry-min": pause.Milliseconds()})
	c.publish("", q, withID("retried", "1"))
	leader := c.leaderOf(q)
	c = connect(t, (leader+1)%3)
	start := time.Now()
	c.must(c.take(q).Reject(true))
	c.publish("", q, message("delayed", amqp.Table{"x-opt-delivery-delay": pause.Milliseconds()}))
	before := c.browse(q, "")

	killNode(t, leader)
	c.publish("", q, withID("duplicate", "1"))
	if after := c.browse(q, ""); !slices.EqualFunc(before.Items, after.Items, func(a, b item) bool { return a.ID == b.ID }) {
		t.Errorf("before: %+v, after: %+v", before.Items, after.Items)
	}
	for _, want := range []string{"retried", "delayed"} {
		d := c.take(q)
		notBefore(t, start, pause)
		if c.must(d.Ack(false)); string(d.Body) != want {
			t.Errorf("got %q, want %q", d.Body, want)
		}
	}
	c.holds(q)
	c.eventually("the duplicate is counted", func() bool { return c.discards(q)["duplicate"] == 1 })
}

func TestAReplayWhoseNodeDiesMidwayLosesNothing(t *testing.T) {
	const messages = 15_000
	c := connect(t, 0)
	from, to := c.queue("from", amqp.Table{"x-delivery-limit": 0}), c.queue("to", nil)
	var all []amqp.Publishing
	for i := range messages {
		all = append(all, message(strconv.Itoa(i), nil))
	}
	c.publish("", from, all...)
	doomed := c.leaderOf(from)
	c = connect(t, (doomed+1)%3)
	deliveries, err := c.Consume(to, "", true, false, false, false, nil)
	c.must(err)

	replay := fmt.Sprintf(`{"filter": {}, "queue": %q}`, to)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		"http://guest:guest@"+cluster.Node(doomed).Address(testbed.HTTP)+queuePath(from)+"/replay", strings.NewReader(replay))
	c.must(err)
	go func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}()
	seen := map[string]bool{}
	receiveUntil := func(distinct int) {
		for len(seen) < distinct {
			select {
			case d := <-deliveries:
				seen[string(d.Body)] = true
			case <-time.After(patience):
				t.Fatalf("only %d of %d messages arrived", len(seen), messages)
			}
		}
	}
	receiveUntil(1)
	killNode(t, doomed)
	c.eventually("the dead node's messages are back", func() bool { return len(c.browse(from, "state=unacknowledged").Items) == 0 })
	t.Logf("%d messages were left to replay", c.act("replay", from, replay).Replayed)
	receiveUntil(messages)
	c.holds(from)
}

func TestWhatAColdStartDropsIsCounted(t *testing.T) {
	c := connect(t, 0)
	durable, fleeting := c.queue("durable", nil), c.name("fleeting")
	_, err := c.QueueDeclare(fleeting, false, false, false, false, nil)
	c.must(err)
	c.publish("", durable, amqp.Publishing{DeliveryMode: amqp.Transient}, amqp.Publishing{DeliveryMode: amqp.Persistent})
	c.publish("", fleeting, message("a", nil), message("b", nil))
	for _, node := range cluster.Nodes() {
		c.must(node.AwaitReplicas())
	}
	cluster.KillAll()
	c.must(cluster.StartAll())
	c = connect(t, 1)
	c.eventually("both losses are in the ledger", func() bool {
		return c.discards(durable)["transient"] == 1 && c.discards(fleeting)["deleted"] == 2
	})
}
