package broker_test

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestKeysThatNearlyMatchShowUpWithTheirDifference(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, x := c.queue("q", nil), c.exchange("x", "direct", nil)
		c.bind(x, "moi", q)
		want := map[string]string{"Moi": "case", "MOI": "case", "moi ": "whitespace", " moi": "whitespace"}
		for _, key := range slices.Sorted(maps.Keys(want)) {
			c.another().publish(x, key, persistent("m", nil))
		}
		c.eventually("four discards are counted", func() bool { return c.discards(x)["unroutable"] == 4 })
		got := map[string]string{}
		for _, key := range ask[ledger](c, http.MethodGet, "/api/discarded/%2F", "").Unroutable {
			if key.Exchange == x && len(key.NearMisses) == 1 {
				if miss := key.NearMisses[0]; miss.Key == "moi" && strings.Contains(miss.Detail, strconv.Quote(key.Key)) {
					got[key.Key] = strings.Join(miss.Differences, " ")
				}
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %q", got)
		}
		if n := c.scraped(x, "unroutable"); n != 4 {
			t.Errorf("Prometheus has %d", n)
		}
		c.eventually("the key is logged", func() bool { return strings.Contains(c.node.Log(), "differs from the binding key") })
	})
}

// scraped is one series of discards.
func (c client) scraped(name, reason string) int {
	_, text := c.call("guest", http.MethodGet, "/metrics", "")
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "trefoil_discarded_messages_total{") && strings.Contains(line, fmt.Sprintf("name=%q,reason=%q", name, reason)) {
			n, err := strconv.Atoi(strings.Fields(line)[1])
			c.must(err)
			return n
		}
	}
	return 0
}

func TestAQueuesDiscardsAreCountedOnceAndOutliveIt(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", amqp.Table{"x-max-length": 2, "x-delivery-limit": 0, "x-message-deduplication": true})
		expiring := persistent("expired", nil)
		expiring.Expiration = "0"
		c.publish("", q, expiring, withID("overflow", "1"), withID("duplicate", "1"), persistent("rejected", nil), persistent("delivery_limit", nil))
		c.kill(q)
		c.must(c.take(q).Reject(true))
		c.publish("", q, persistent("removed", nil), persistent("purged", nil))
		c.act("remove", q, `{"filter": {"contains": "removed"}}`)
		_, err := c.QueuePurge(q, false)
		c.must(err)
		c.publish("", q, persistent("deleted", nil))
		want := map[string]int{"expired": 1, "overflow": 1, "duplicate": 1, "rejected": 1, "delivery_limit": 1, "removed": 1, "purged": 1}
		counted := func() bool { return maps.Equal(c.discards(q), want) && c.scraped(q, "purged") == 1 }
		c.eventually("each reason is counted", counted)
		_, err = c.QueueDelete(q, false, false, false)
		c.must(err)
		want["deleted"] = 1
		c.eventually("the deleted queue's counts are in the ledger", counted)
	})
}

func TestPublishesBehindAnErrorAreCounted(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		x := c.exchange("x", "fanout", nil)
		for name, fault := range map[string]func(*amqp.Channel) error{
			"channel":    func(ch *amqp.Channel) error { return ch.Publish("missing", "", false, false, persistent("m", nil)) },
			"connection": func(ch *amqp.Channel) error { return ch.Publish(x, "", false, true, persistent("immediate", nil)) },
		} {
			before := c.discards(x)["abandoned"]
			// The client hears of the error only after it has sent everything.
			var socket corked
			connection, err := amqp.DialConfig("amqp://"+c.door.AMQP, amqp.Config{Dial: func(network, address string) (_ net.Conn, err error) {
				socket.Conn, err = c.door.Dial(network, address)
				return &socket, err
			}})
			c.must(err)
			ch, err := connection.Channel()
			c.must(err)
			c.must(socket.cork(func() {
				c.must(fault(ch))
				for range 10 {
					c.must(ch.Publish(x, "", false, false, persistent("m", nil)))
				}
			}))
			c.eventually("ten are abandoned with their "+name, func() bool { return c.discards(x)["abandoned"] == before+10 })
			_ = connection.Close()
		}
	})
}

// corked is a socket that can send several writes as one.
type corked struct {
	net.Conn
	held atomic.Pointer[bytes.Buffer]
}

func (c *corked) Write(p []byte) (int, error) {
	if held := c.held.Load(); held != nil {
		return held.Write(p)
	}
	return c.Conn.Write(p)
}

func (c *corked) cork(write func()) error {
	c.held.Store(new(bytes.Buffer))
	write()
	_, err := c.Conn.Write(c.held.Swap(nil).Bytes())
	return err
}

func TestExplainGivesPathsAndPublishesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		reached, missed := c.queue("reached", nil), c.queue("missed", nil)
		front, back := c.exchange("front", "topic", nil), c.exchange("back", "headers", nil)
		c.must(c.ExchangeBind(back, "order.#", front, false, nil))
		c.must(c.QueueBind(reached, "", back, false, amqp.Table{"version": "2"}))
		c.must(c.QueueBind(missed, "", back, false, amqp.Table{"version": 2}))
		got := ask[struct {
			Queues []string
			Paths  []struct {
				Steps []struct{ Destination string }
			}
			NearMisses []nearMiss `json:"near_misses"`
		}](c, http.MethodPost, "/api/exchanges/%2F/"+front+"/explain", `{"routing_key": "order.eu", "headers": {"version": "2"}}`)
		if !slices.Equal(got.Queues, []string{reached}) || got.Paths[0].Steps[0].Destination != back ||
			len(got.NearMisses) != 1 || got.NearMisses[0].Differences[0] != "header_type" {
			t.Errorf("got %+v", got)
		}
		c.holds(reached)
	})
}

func TestPoliciesTurnOnRetryAndDeduplication(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		ask[struct{}](c, http.MethodPut, "/api/policies/%2F/"+q,
			fmt.Sprintf(`{"pattern": %q, "definition": {"message-deduplication": true, "delayed-retry-min": 3600000}}`, q))
		c.publish("", q, withID("first", "1"), withID("again", "1"))
		c.must(c.take(q).Reject(true))
		c.holds(q)
		if got := c.browse(q, "state=delayed"); got.String() != "first" || got.Items[0].Returns != 1 {
			t.Errorf("got %+v", got.Items)
		}
	})
}
