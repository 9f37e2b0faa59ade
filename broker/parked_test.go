package broker_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

type counts struct {
	Ready       int `json:"messages_ready"`
	Parked      int `json:"messages_parked"`
	DeadLetters int `json:"messages_dlx"`
}

func (c client) awaitCounts(queue string, want counts) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%s has %+v", queue, want), func() bool { return ask[counts](c, http.MethodGet, queuePath(queue), "") == want })
}

// exhaust returns a quorum queue's next message until it has passed the default limit.
func (c client) exhaust(queue string) {
	c.t.Helper()
	for range 21 {
		c.must(c.take(queue).Nack(false, true))
	}
}

func (c client) statusSays(kind, text string) {
	c.t.Helper()
	c.eventually("the status has "+kind+" with "+text, func() bool {
		for _, p := range ask[struct {
			Problems []struct{ Kind, Summary string }
		}](c, http.MethodGet, "/api/status", "").Problems {
			if p.Kind == kind && strings.Contains(p.Summary, text) {
				return true
			}
		}
		return false
	})
}

// doomed is a queue that is deleted with its test, so that the status of later ones does not name it.
func (c client) doomed(short string, arguments amqp.Table) string {
	queue := c.queue(short, arguments)
	c.t.Cleanup(func() { _, _ = c.QueueDelete(queue, false, false, false) })
	return queue
}

func (c client) accepts(queue string) bool {
	confirm, err := c.PublishWithDeferredConfirm("", queue, false, false, persistent("probe", nil))
	c.must(err)
	return confirm.Wait()
}

func TestTheDefaultDeliveryLimitParks(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.doomed("q", amqp.Table{"x-queue-type": "quorum"})
		c.publish("", q, persistent("poison", nil), persistent("good", nil))
		c.exhaust(q)
		c.holds(q, "good")
		c.awaitCounts(q, counts{Parked: 1})
		c.statusSays("queues_parking", q)
		if got := c.browse(q, "state=parked"); got.String() != "poison" || got.Items[0].State != "parked" {
			t.Fatalf("the parked messages are %+v", got)
		}

		if got := c.act("replay", q, `{"filter": {"state": "parked"}}`); got.Replayed != 1 {
			t.Fatalf("the replay gave %+v", got)
		}
		c.exhaust(q)
		c.awaitCounts(q, counts{Parked: 1})
		if purged, err := c.QueuePurge(q, false); err != nil || purged != 1 {
			t.Errorf("a purge took %d messages: %v", purged, err)
		}
		c.eventually("the purge is counted", func() bool { return c.discards(q)["purged"] == 1 })
		if got := c.discards(q); got["delivery_limit"] != 0 {
			t.Errorf("the discards are %v", got)
		}
	})
}

func TestTheDefaultLimitParksWhatHasNoBindingOrWouldCircle(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		for _, exchange := range []string{c.exchange("x", "direct", nil), ""} {
			q := c.doomed("via"+exchange[:min(len(exchange), 1)], amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": exchange})
			c.publish("", q, persistent("poison", nil))
			c.exhaust(q)
			c.awaitCounts(q, counts{Parked: 1})
		}
	})
}

func TestALimitThatAUserChoseDrops(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 20})
		c.publish("", q, persistent("poison", nil))
		c.exhaust(q)
		c.eventually("it is discarded", func() bool { return c.discards(q)["delivery_limit"] == 1 })
		c.awaitCounts(q, counts{})
	})
}

func TestALookCostsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1, "x-delayed-retry-min": 600_000})
		c.publish("", q, persistent("seen", nil))
		for _, mode := range []string{"ack", "reject", "ack", "reject"} {
			if got := ask[[]item](c, http.MethodPost, queuePath(q)+"/get", `{"count": 1, "ackmode": "`+mode+`_requeue_true"}`); len(got) != 1 {
				t.Fatalf("a look found %d messages", len(got))
			}
		}
		if d := c.take(q); d.Redelivered || d.Headers["x-delivery-count"] != nil {
			t.Errorf("the looks left their mark: redelivered %v, headers %v", d.Redelivered, d.Headers)
		}
	})
}

func TestDeadLettersOfAMissingExchangeAreParked(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, misspelt := c.doomed("q", amqp.Table{"x-max-length": 2}), "typo"
		ask[struct{}](c, http.MethodPut, "/api/policies/%2F/typo", `{"pattern": "^q$", "definition": {"dead-letter-exchange": "typo", "target-group-size": 5}}`)
		c.statusSays("queues_without_dead_letter_exchange", misspelt)
		c.statusSays("queues_with_fewer_replicas", q)

		// The length limit bounds the parked messages too, and the queue keeps working.
		for _, body := range strings.Fields("1 2 3 4 5") {
			c.publish("", q, persistent(body, nil))
		}
		c.awaitCounts(q, counts{Ready: 2, Parked: 2})
		if got := c.browse(q, "state=parked").String(); got != "2 3" {
			t.Errorf("the parked messages are %q", got)
		}
		c.holds(q, "4", "5")
		elsewhere := c.queue("elsewhere", nil)
		c.act("replay", q, `{"filter": {}, "queue": "`+elsewhere+`"}`)
		c.holds(elsewhere, "2", "3")
	})
}

func TestADeadLetterThatNoBindingTakesShowsItsKey(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		x := c.exchange("x", "topic", nil)
		c.bind(x, "order.* ", c.queue("dead", nil))
		c.publish("", c.queue("q", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": x, "x-dead-letter-routing-key": "order.created"}), persistent("m", nil))
		c.eventually("the key and its near miss are listed", func() bool {
			for _, key := range ask[ledger](c, http.MethodGet, "/api/discarded", "").Unroutable {
				if key.Exchange == x && key.Key == "order.created" && len(key.NearMisses) == 1 {
					return key.NearMisses[0].Differences[0] == "whitespace"
				}
			}
			return false
		})
	})
}

func TestDeadLettersThatWaitCountAgainstTheLimit(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		full := c.queue("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		arguments := deadLettersTo(full)
		arguments["x-max-length"] = 3
		q := c.queue("q", arguments)
		accepted := 0
		for ; c.accepts(q); accepted++ {
			if accepted > 1000 {
				t.Fatal("the queue grows without bound")
			}
		}
		for range accepted - 3 {
			c.must(c.take(full).Ack(false))
		}
		c.awaitCounts(q, counts{Ready: 3})
		if !c.accepts(q) {
			t.Error("the queue still refuses")
		}
	})
}

// Each queue of a ring holds up the other's dead letters, and both must come free again.
func TestARingOfFullQueuesDrains(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		ring := func(short, next string) string {
			arguments := deadLettersTo(next)
			arguments["x-max-length"], arguments["x-overflow"] = 1, "reject-publish"
			return c.queue(short, arguments)
		}
		queues := []string{ring("a", "b"), ring("b", "a")}
		var held []amqp.Delivery
		for _, q := range queues {
			c.publish("", q, persistent("dead", nil))
			held = append(held, c.take(q))
			c.publish("", q, persistent("ready", nil))
		}
		for _, d := range held {
			c.must(d.Reject(false))
		}
		for _, q := range queues {
			c.eventually(q+" holds up a letter", func() bool { return c.discards(q)["overflow"] > 0 })
		}
		for _, body := range []string{"ready", "dead"} {
			for _, q := range queues {
				if d := c.take(q); d.Ack(false) != nil || string(d.Body) != body {
					t.Fatalf("%s gave %q, want %q", q, d.Body, body)
				}
			}
		}
	})
}

func TestAnIDNamesOneMessageForGood(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		var ids []string
		for range 4 {
			_, err := c.QueueDelete("q", false, false, false)
			c.must(err)
			q := c.queue("q", nil)
			c.publish("", q, persistent("new", nil))
			if got := c.act("remove", q, `{"ids": [`+strings.Join(ids, ",")+`]}`); got.Removed != 0 {
				t.Fatalf("the ids %v of earlier queues removed a new message", ids)
			}
			ids = append(ids, c.browse(q, "").Items[0].ID)
		}
	})
}

func TestACountBoundsTheRemovalThatFollows(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, persistent("a1", nil), persistent("b", nil), persistent("a2", nil))
		counted := ask[struct {
			Count   int
			Counted string
		}](c, http.MethodPost, queuePath(q)+"/count", `{"filter": {"contains": "a"}}`)
		c.publish("", q, persistent("a3", nil))
		if got := c.act("remove", q, `{"filter": {"contains": "a"}, "after": "`+counted.Counted+`"}`); counted.Count != 2 || got.Removed != 2 {
			t.Errorf("counted %d and removed %d, want 2", counted.Count, got.Removed)
		}
		c.holds(q, "b", "a3")
	})
}

func TestSearchByIDsDoublesAndOriginalKeys(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		dead := c.queue("dead", nil)
		q := c.queue("q", deadLettersTo(dead))
		c.publish("", q, amqp.Publishing{Body: []byte("found"), Expiration: "0", MessageId: "m1", CorrelationId: "c1", Headers: amqp.Table{"amount": 1_250_000_000.5}})
		c.awaitReady(dead, 1)
		c.publish("", dead, persistent("other", nil))
		for _, query := range []string{"message_id=m1", "correlation_id=c1", "header=amount:1250000000.50", "routing_key=" + url.QueryEscape(q)} {
			if got := c.browse(dead, query).String(); got != "found" {
				t.Errorf("%s found %q", query, got)
			}
		}
	})
}
