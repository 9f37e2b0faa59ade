package broker_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func withID(body, id string) amqp.Publishing {
	m := persistent(body, nil)
	m.MessageId = id
	return m
}

func TestDuplicatesAreConfirmedAndDropped(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		once, plain := c.queue("once", amqp.Table{"x-message-deduplication": true}), c.queue("plain", nil)
		x := c.exchange("x", "fanout", nil)
		c.bind(x, "", once)
		c.bind(x, "", plain)
		overridden := withID("header", "1")
		overridden.Headers = amqp.Table{"x-deduplication-header": int8(2)}
		c.publish(x, "", withID("first", "1"), overridden, persistent("no key", nil), persistent("no key", nil))
		c.another().publish(x, "", withID("again", "1"), persistent("header again", amqp.Table{"x-deduplication-header": "2"}))
		c.holds(once, "first", "header", "no key", "no key")
		c.holds(plain, "first", "header", "no key", "no key", "again", "header again")
	})
}

func TestATopicPermissionLeavesKeysAndDelaysInForce(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q, x := c.queue("q", amqp.Table{"x-message-deduplication": true}), c.exchange("x", "topic", nil)
		c.bind(x, "#", q)
		ask[struct{}](c, http.MethodPut, "/api/topic-permissions/%2F/guest", fmt.Sprintf(`{"exchange": %q, "write": "^eu", "read": ".*"}`, x))
		c.publish(x, "eu", withID("first", "1"), withID("again", "1"), persistent("later", amqp.Table{"x-opt-delivery-delay": 3_600_000}))
		c.holds(q, "first")
	})
}

func TestAKeyIsForgottenAfterItsTTL(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q, start := c.queue("q", amqp.Table{"x-message-deduplication": true, "x-cache-ttl": 300}), time.Now()
		c.publish("", q, withID("m", "1"))
		c.holds(q, "m")
		c.eventually("the key is accepted again", func() bool {
			c.publish("", q, withID("m", "1"))
			_, found, err := c.Get(q, true)
			c.must(err)
			return found
		})
		notBefore(t, start, 300*time.Millisecond)
	})
}

func TestAReplayedMessageThatDiesAgainIsNoDuplicate(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		dead := c.queue("dead", amqp.Table{"x-message-deduplication": true})
		work := c.queue("work", deadLettersTo(dead))
		c.publish("", work, withID("m", "1"))
		c.kill(work)
		c.awaitReady(dead, 1)
		c.act("replay", dead, `{"filter": {}}`)
		c.kill(work)
		c.awaitReady(dead, 1)
	})
}

func TestADeadLetterThatComesBackIsNoDuplicate(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		work, wait := deadLettersTo("wait"), deadLettersTo("work")
		work["x-message-deduplication"], wait["x-message-ttl"] = true, 0
		q := c.queue("work", work)
		c.queue("wait", wait)
		c.publish("", q, withID("m", "1"))
		c.must(c.take(q).Reject(false))
		if reason := c.take(q).Headers["x-last-death-reason"]; reason != "expired" {
			t.Errorf("it last died of %v", reason)
		}
	})
}
