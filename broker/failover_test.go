package broker_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/trefoiltest"
)

// These tests lose nodes, so they run real clusters in real time.

func connect(t *testing.T, n *trefoiltest.Node) client {
	t.Helper()
	host := func(address string) string {
		parsed, _ := url.Parse(address)
		return parsed.Host
	}
	return client{t: t, door: fakenode.Door{AMQP: host(n.URL()), HTTP: host(n.HTTPURL()), Dial: net.Dial}}.another()
}

func (c client) leaderOf(queue string) (index int) {
	c.t.Helper()
	c.eventually(queue+" has a leader", func() bool {
		_, err := fmt.Sscanf(ask[struct{ Leader string }](c, http.MethodGet, queuePath(queue), "").Leader, "node%d", &index)
		return err == nil
	})
	return index
}

func TestDelaysRetriesKeysAndIDsSurviveTheLeader(t *testing.T) {
	const pause = 2 * time.Second
	cluster := trefoiltest.StartCluster(t, 3)
	c := connect(t, cluster.Node(0))
	q := c.queue("q", amqp.Table{"x-message-deduplication": true, "x-delayed-retry-min": pause.Milliseconds()})
	c.publish("", q, withID("retried", "1"))
	leader := c.leaderOf(q)
	c = connect(t, cluster.Node((leader+1)%3))
	start := time.Now()
	c.must(c.take(q).Reject(true))
	c.publish("", q, persistent("delayed", amqp.Table{"x-opt-delivery-delay": pause.Milliseconds()}))
	before := c.browse(q, "")

	cluster.Node(leader).Kill()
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
	cluster := trefoiltest.StartCluster(t, 3)
	c := connect(t, cluster.Node(0))
	from, to := c.queue("from", amqp.Table{"x-delivery-limit": 0}), c.queue("to", nil)
	var all []amqp.Publishing
	for i := range messages {
		all = append(all, persistent(strconv.Itoa(i), nil))
	}
	c.publish("", from, all...)
	doomed := c.leaderOf(from)
	c = connect(t, cluster.Node((doomed+1)%3))
	deliveries, err := c.Consume(to, "", true, false, false, false, nil)
	c.must(err)

	replay := fmt.Sprintf(`{"filter": {}, "queue": %q}`, to)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		cluster.Node(doomed).HTTPURL()+queuePath(from)+"/replay", strings.NewReader(replay))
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
	cluster.Node(doomed).Kill()
	c.eventually("the dead node's messages are back", func() bool { return len(c.browse(from, "state=unacknowledged").Items) == 0 })
	t.Logf("%d messages were left to replay", c.act("replay", from, replay).Replayed)
	receiveUntil(messages)
	c.holds(from)
}
