package broker_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestBrowsingAHundredTimesChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", amqp.Table{"x-delivery-limit": 0})
		c.publish("", q, persistent("held", nil), persistent("later", amqp.Table{"x-opt-delivery-delay": anHour}), persistent("one", nil), persistent("two", nil))
		c.take(q)
		readers, first := []client{c, c.another(), c.another()}, c.browse(q, "")
		for i := range 100 {
			again := readers[i%3].browse(q, "")
			if !slices.EqualFunc(first.Items, again.Items, func(a, b item) bool { return a.ID == b.ID && a.State == b.State && b.Returns == 0 }) {
				t.Fatalf("first %+v, then %+v", first.Items, again.Items)
			}
		}
		if held, later := first.Items[0], first.Items[1]; held.State != "unacknowledged" || later.State != "delayed" || later.DueIn == 0 {
			t.Errorf("got %+v", first.Items)
		}
		if d := c.take(q); string(d.Body) != "one" || d.Redelivered {
			t.Errorf("got %q, redelivered: %v", d.Body, d.Redelivered)
		}
	})
}

func TestFiltersAndBodies(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, x := c.queue("q", nil), c.exchange("x", "fanout", nil)
		c.bind(x, "", q)
		c.publish(x, "a", persistent("apple", amqp.Table{"n": 1}), persistent("äö", amqp.Table{"n": 2, "x-opt-delivery-delay": anHour}))
		c.publish(x, "", persistent("pineapple", nil), persistent("\x00\xff", nil))
		second := c.browse(q, "").Items[1].ID
		for query, want := range map[string]string{
			"":                             "apple äö pineapple 00ff",
			"contains=apple":               "apple pineapple",
			"contains=%FF":                 "00ff",
			"routing_key=":                 "pineapple 00ff",
			"routing_key=a&contains=apple": "apple",
			"header=n":                     "apple äö",
			"header=n:2":                   "äö",
			"state=delayed,unacknowledged": "äö",
			"truncate=3&limit=2":           "app ä",
			"id=" + second:                 "äö",
			"after=" + second:              "pineapple 00ff",
		} {
			if got := c.browse(q, query).String(); got != want {
				t.Errorf("%s: got %q, want %q", query, got, want)
			}
		}
	})
}

func TestALongQueueIsSearchedInBoundedSteps(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, append(slices.Repeat([]amqp.Publishing{persistent("hay", nil)}, 21_000), persistent("needle", nil))...)
		first := c.browse(q, "contains=needle")
		if len(first.Items) > 0 || first.Next == "" {
			t.Fatalf("the first step gave %+v", first)
		}
		if rest := c.browse(q, "contains=needle&after="+first.Next); rest.String() != "needle" || rest.Next != "" || first.Scanned+rest.Scanned != 21_001 {
			t.Fatalf("after %d messages, the second step gave %+v", first.Scanned, rest)
		}
		begun := c.act("remove", q, `{"filter": {"contains": "hay"}}`)
		c.publish("", q, persistent("new hay", nil))
		if rest := c.act("remove", q, `{"filter": {"contains": "hay"}, "after": "`+begun.Next+`"}`); begun.Removed != 20_000 || rest.Removed != 1000 || rest.Next != "" {
			t.Errorf("removed %+v and %+v", begun, rest)
		}
		c.holds(q, "needle", "new hay")
	})
}

func TestRemovingCancelsADelayedMessageButNotAHeldOne(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, persistent("held", nil), persistent("later", amqp.Table{"x-opt-delivery-delay": anHour}), persistent("kept", nil))
		c.take(q)
		items := c.browse(q, "").Items
		if done := c.act("remove", q, fmt.Sprintf(`{"ids": [%q, %s, "1"]}`, items[0].ID, items[1].ID)); done.Removed != 1 {
			t.Errorf("got %+v", done)
		}
		if left := c.browse(q, "").String(); left != "held kept" {
			t.Errorf("left are %q", left)
		}
	})
}

func TestMalformedRequestsAreRefusedByNameAndRemoveNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, persistent("m", nil))
		refused := func(method, path, body, want string) {
			if status, answer := c.call("guest", method, queuePath(q)+path, body); status != http.StatusBadRequest || !strings.Contains(answer, want) {
				t.Errorf("%s %s: got %d %s, want 400 naming %s", path, body, status, answer, want)
			}
		}
		for query, want := range map[string]string{
			"state=asleep": "asleep", "limit=0": "limit", "limit=1001": "limit", "after=x": "after", "contain=m": "contain",
			"header=a=b": "header", "contains=%zz": "%zz", "contains=a&contains=b": "contains",
		} {
			refused(http.MethodGet, "/messages?"+query, "", want)
		}
		for body, want := range map[string]string{
			``: "ids", `{}`: "ids", `[]`: "object", `{"ids": [], "filter": {}}`: "not both", `{"ids": ["first"]}`: "first", `{"ids": "1"}`: "ids",
			`{"filter": {"contain": "x"}}`: "contain", `{"filter": {"state": "unacknowledged"}}`: "state", `{"filter": {}, "after": "x"}`: "after",
		} {
			refused(http.MethodPost, "/remove", body, want)
		}
		c.holds(q, "m")
	})
}
