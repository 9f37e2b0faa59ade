package broker_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/trefoiltest"
)

func byAccount() amqp.Table { return amqp.Table{"x-order-by": "header:account"} }

// labelled makes a message of each body, whose first letter is its account and its tenant.
func labelled(bodies ...string) (messages []amqp.Publishing) {
	for _, body := range bodies {
		messages = append(messages, persistent(body, amqp.Table{"account": body[:1], "tenant": body[:1]}))
	}
	return messages
}

// gets takes every message that it can without settling any, and checks their bodies.
func (c client) gets(queue string, want ...string) (taken []amqp.Delivery) {
	c.t.Helper()
	var got []string
	for {
		d, found, err := c.Get(queue, false)
		if c.must(err); !found {
			break
		}
		taken, got = append(taken, d), append(got, string(d.Body))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("%s gave %q, want %q", queue, got, want)
	}
	return taken
}

func (c client) consumer(queue, tag string, prefetch int) <-chan amqp.Delivery {
	c.t.Helper()
	c.must(c.Qos(prefetch, 0, false))
	deliveries, err := c.Consume(queue, tag, false, false, false, false, nil)
	c.must(err)
	return deliveries
}

func (c client) next(deliveries <-chan amqp.Delivery) amqp.Delivery {
	c.t.Helper()
	select {
	case d := <-deliveries:
		return d
	case <-time.After(patience):
		c.t.Fatal("nothing was delivered")
		panic("unreachable")
	}
}

func (c client) setPolicy(definition string) {
	c.t.Helper()
	ask[struct{}](c, http.MethodPut, "/api/policies/%2F/p", `{"pattern": "^q$", "definition": `+definition+`}`)
}

func TestAKeyGoesOutOneMessageAtATime(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", byAccount())
		c.publish("", q, labelled("a1", "a2", "a3", "b1", "b2")...)
		c.publish("", q, persistent("m1", nil), persistent("m2", amqp.Table{"account": ""}), persistent("m3", amqp.Table{"account": ""}))
		other := c.another()
		other.gets(q, "a1", "b1", "m1", "m2", "m3")
		c.gets(q)
		c.awaitReady(q, 3)
		c.must(other.Close())
		held := c.gets(q, "a1", "b1", "m1", "m2", "m3")
		c.must(held[0].Nack(false, true))
		c.must(c.gets(q, "a1")[0].Ack(false))
		c.must(c.gets(q, "a2")[0].Reject(false))
		c.gets(q, "a3")
	})
}

func TestAnAckReleasesItsKeyAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", byAccount())
		c.publish("", q, labelled("a1", "a2")...)
		deliveries := c.consumer(q, "", 1000)
		first, start := c.next(deliveries), time.Now()
		c.must(first.Ack(false))
		if c.next(deliveries); time.Since(start) > time.Millisecond {
			t.Errorf("the next message came after %v of fake time", time.Since(start))
		}
	})
}

func TestKeysThatReadAlikeAreOne(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", byAccount())
		for i, key := range []any{"1200000", int32(1_200_000), 1.2e6, []byte("1200000"), "01200000"} {
			c.publish("", q, persistent(fmt.Sprint(i), amqp.Table{"account": key}))
		}
		c.gets(q, "0", "4")
	})
}

func TestDeadLettersAreOrderedByTheKeyTheyArriveWith(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		dead, expiring := c.queue("dead", amqp.Table{"x-order-by": "routing-key"}), deadLettersTo("dead")
		expiring["x-message-ttl"] = 0
		c.publish("", c.queue("q", expiring), labelled("a1", "b1")...)
		c.awaitReady(dead, 2)
		c.gets(dead, "a1")
	})
}

func TestAParkedMessageHoldsItsKeyAndIsReplayedFirst(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.doomed("q", amqp.Table{"x-order-by": "header:account", "x-queue-type": "quorum", "x-max-length": 3})
		c.publish("", q, labelled("a1", "a2", "a3")...)
		c.exhaust(q)
		c.gets(q)
		if blocked := c.lines(q).Keys.Blocked; len(blocked) != 1 || blocked[0].Holders[0].State != "parked" || blocked[0].Holders[0].ID != c.browse(q, "state=parked").Items[0].ID {
			t.Fatalf("the blocked keys are %+v", blocked)
		}
		c.publish("", q, labelled("b1")...)
		if got := c.act("replay", q, `{"filter": {"state": "parked"}}`); got.Replayed != 0 || !strings.Contains(got.Skipped[0].Reason, "is full") {
			t.Fatalf("a replay into the full queue gave %+v", got)
		}
		c.gets(q, "b1")
		if got := c.act("replay", q, `{"filter": {"state": "parked"}}`); got.Replayed != 1 || len(got.Skipped) > 0 {
			t.Fatalf("the replay gave %+v", got)
		}
		c.must(c.gets(q, "a1")[0].Ack(false))
		c.exhaust(q)
		c.act("remove", q, `{"filter": {"order_key": "a", "state": "parked"}}`)
		c.gets(q, "a3")
	})
}

func TestAFloodDoesNotStarveOtherTenants(t *testing.T) {
	const flood = 20_000 // Its labels take several entries.
	for name, byPolicy := range map[string]bool{"by arguments": false, "by a policy, later": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c client) {
				q := c.queue("q", map[bool]amqp.Table{false: {"x-share-by": "header:tenant", "x-share-limit": 6, "x-max-length": flood}}[byPolicy])
				c.publish("", q, labelled("y0")...)
				c.publish("", q, slices.Repeat(labelled("x"), flood)...)
				c.publish("", q, labelled("y1", "y2", "y3", "y4")...)
				if byPolicy {
					c.setPolicy(fmt.Sprintf(`{"share-by": "header:tenant", "share-limit": 6, "max-length": %d}`, flood))
				}
				c.gets(q, "y0", "x", "y1", "x", "y2", "x", "y3", "x", "y4", "x", "x")
				c.eventually("the flood has paid for the limit", func() bool { return c.discards(q)["overflow"] == 5 })
				if tenants := c.lines(q).Tenants; tenants.Count != 2 || len(tenants.Blocked) != 1 || tenants.Blocked[0].Holders[0].Messages != 6 {
					t.Errorf("the tenants are %+v", tenants)
				}
			})
		})
	}
}

func TestAPolicyOrdersABacklogAndLetsItGoAgain(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, labelled("a1", "a2", "a3", "b1", "b2")...)
		first := c.take(q)
		time.Sleep(time.Minute) // It sleeps.
		c.setPolicy(`{"order-by": "header:account"}`)
		c.gets(q, "b1")
		c.must(first.Ack(false))
		c.gets(q, "a2")
		c.setPolicy(`{"order-by": "routing-key"}`)
		c.gets(q)
		c.setPolicy(`{"max-length": 100}`)
		c.gets(q, "a3", "b2")
	})
}

func TestBadOrderAndSharesAreRefused(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		c.queue("q", amqp.Table{"x-order-by": "header:account", "x-share-by": "header:tenant"})
		for _, bad := range []struct {
			queue     string
			arguments amqp.Table
			text      string
		}{
			{"new", amqp.Table{"x-order-by": "account"}, `expected routing-key or header:NAME`},
			{"new", amqp.Table{"x-share-by": true}, `expected routing-key or header:NAME`},
			{"new", amqp.Table{"x-order-by": "header: account"}, `no space around it`},
			{"new", amqp.Table{"x-share-by": "routing-key", "x-share-limit": 0}, `at least 1`},
			{"new", amqp.Table{"x-share-limit": 5}, `needs x-share-by`},
			{"q", byAccount(), `inequivalent arg 'x-share-by'`},
		} {
			_, err := c.another().QueueDeclare(bad.queue, true, false, false, false, bad.arguments)
			refusedWith(t, err, bad.text)
		}
		c.publish("", "q", persistent("longest", amqp.Table{"account": strings.Repeat("x", 255)}))
		for text, headers := range map[string]amqp.Table{
			"orders: it has 256 bytes, expected at most 255": {"account": strings.Repeat("x", 256)},
			"shares: expected text, a number or a boolean":   {"tenant": []any{"x"}},
		} {
			publisher := c.another()
			closed := publisher.NotifyClose(make(chan *amqp.Error, 1))
			c.must(publisher.Publish("", "q", false, false, persistent("", headers)))
			refusedWith(t, <-closed, text)
		}
		c.gets("q", "longest")
		if status, text := c.call("guest", http.MethodPut, "/api/policies/%2F/p", `{"pattern": "q", "definition": {"order-by": "key"}}`); status != 400 || !strings.Contains(text, "routing-key or header:NAME") {
			t.Errorf("a bad policy gave %d %s", status, text)
		}
		if status, text := c.call("guest", http.MethodGet, queuePath(c.queue("plain", nil))+"/messages?order_key=a", ""); status != 400 || !strings.Contains(text, "has no x-order-by") {
			t.Errorf("browsing a plain queue by key gave %d %s", status, text)
		}
	})
}

type ranked struct {
	Name       string
	Messages   int
	BlockedFor *int `json:"blocked_for"`
	Holders    []struct {
		State, ID string
		Messages  int
		Consumer  struct {
			Tag string `json:"consumer_tag"`
		}
	}
}

type lines struct {
	Keys, Tenants *struct {
		Count   int
		Largest []ranked
		Blocked []ranked `json:"longest_blocked"`
	}
}

func (c client) lines(queue string) lines {
	c.t.Helper()
	return ask[lines](c, http.MethodGet, queuePath(queue)+"/keys", "")
}

func TestKeysAreShownWithTheirHolders(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", byAccount())
		if got := c.lines(q); got.Keys.Count != 0 || got.Tenants != nil {
			t.Errorf("a new queue has %+v", got)
		}
		c.publish("", q, labelled("a1", "a2", "b1", "b2", "b3")...)
		c.next(c.consumer(q, "slow", 1))
		time.Sleep(10 * time.Minute)
		keys := c.lines(q).Keys
		if len(keys.Largest) != 2 || keys.Largest[0].Name != "b" || keys.Largest[0].Messages != 3 || keys.Largest[0].BlockedFor != nil {
			t.Errorf("the largest keys are %+v", keys.Largest)
		}
		if b := keys.Blocked; len(b) != 1 || b[0].Name != "a" || *b[0].BlockedFor/1000 != 600 || b[0].Holders[0].Consumer.Tag != "slow" {
			t.Errorf("the blocked keys are %+v", b)
		}
		if !ask[struct{ Asleep bool }](c, http.MethodGet, queuePath(q), "").Asleep {
			t.Error("looking woke the queue")
		}
		for query, want := range map[string]string{"order_key=b": "b1 b2 b3", "state=waiting": "a2 b2 b3", "state=ready": "b1"} {
			if got := c.browse(q, query).String(); got != want {
				t.Errorf("%s gave %q, want %q", query, got, want)
			}
		}

		ask[struct{}](c, http.MethodPut, "/api/users/watcher", `{"password": "watcher", "tags": "monitoring"}`)
		ask[struct{}](c, http.MethodPut, "/api/permissions/%2F/watcher", `{"configure": ".*", "write": ".*", "read": "^$"}`)
		if status, text := c.call("watcher", http.MethodGet, queuePath(q)+"/keys", ""); status != http.StatusUnauthorized {
			t.Errorf("a user who may not read got %d %s", status, text)
		}
	})
}

func TestKeysStayHeldWhenTheLeaderIsLost(t *testing.T) {
	cluster := trefoiltest.StartCluster(t, 3)
	c := connect(t, cluster.Node(0))
	q := c.queue("q", byAccount())
	c.publish("", q, labelled("a1", "a2", "b1", "b2")...)
	leader := c.leaderOf(q)
	connect(t, cluster.Node(leader)).take(q)
	c = connect(t, cluster.Node((leader+1)%3))
	deliveries := c.consumer(q, "", 10)
	b1 := c.next(deliveries)
	cluster.Node(leader).Kill()
	a1 := c.next(deliveries)
	c.must(a1.Ack(false))
	a2 := c.next(deliveries)
	c.must(b1.Ack(false))
	if got := fmt.Sprintf("%s %s %s %s", b1.Body, a1.Body, a2.Body, c.next(deliveries).Body); got != "b1 a1 a2 b2" || !a1.Redelivered {
		t.Errorf("got %s; a1 is redelivered: %t", got, a1.Redelivered)
	}
}
