package broker_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// kill has a queue reject its next message.
func (c client) kill(queue string) {
	c.t.Helper()
	c.must(c.take(queue).Reject(false))
}

func TestReplayReturnsEachLetterToWhereItDied(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		dead, x := c.queue("dead", nil), c.exchange("x", "direct", nil)
		deduplicating := deadLettersTo(dead)
		deduplicating["x-message-deduplication"] = true
		one, two := c.queue("one", deduplicating), c.queue("two", deadLettersTo(dead))
		c.bind(x, "key", one)
		c.bind(x, "key", two)
		c.publish(x, "key", withID("m", "1"))
		c.kill(one)
		c.kill(two)
		c.publish("", dead, persistent("alive", nil))
		c.awaitReady(dead, 3)
		if death := c.browse(dead, "header=x-last-death-queue:"+one).Items[0].Properties.Headers["x-death"]; !strings.Contains(string(death), `"rejected"`) {
			t.Errorf("x-death is %s", death)
		}

		done := c.another().act("replay", dead, `{"filter": {}}`)
		if done.Replayed != 2 || len(done.Skipped) != 1 || !strings.Contains(done.Skipped[0].Reason, "not a dead letter") {
			t.Fatalf("got %+v", done)
		}
		if d := c.take(one); d.Exchange != x || d.RoutingKey != "key" || d.MessageId != "1" {
			t.Errorf("got %+v", d)
		}
		c.holds(two, "m")
		if d := c.take(dead); string(d.Body) != "alive" || d.Redelivered || d.MessageCount != 0 {
			t.Errorf("left is %+v", d)
		}
	})
}

func TestWhatAFullDestinationHasNoRoomForStays(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		for _, overflow := range []string{"drop-head", "reject-publish", "reject-publish-dlx"} {
			from := c.queue("from-"+overflow, nil)
			to := c.queue(overflow, amqp.Table{"x-max-length": 2, "x-overflow": overflow})
			c.publish("", from, persistent("1", nil), persistent("2", nil), persistent("3", nil), persistent("4", nil))
			if done := c.act("replay", from, fmt.Sprintf(`{"filter": {}, "queue": %q}`, to)); done.Replayed != 2 || len(done.Skipped) != 2 {
				t.Errorf("%s: got %+v", overflow, done)
			}
			if status, answer := c.call("guest", http.MethodPost, queuePath(from)+"/replay", `{"filter": {}, "queue": "missing"}`); status != http.StatusNotFound {
				t.Errorf("got %d %s", status, answer)
			}
			c.holds(to, "1", "2")
			c.holds(from, "3", "4")
			if discards := c.discards(to); len(discards) > 0 {
				t.Errorf("%s discarded %v", overflow, discards)
			}
		}
	})
}

func TestASearchCutShortByBytesLeavesLaterMessagesAlone(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", nil)
		c.publish("", q, slices.Repeat([]amqp.Publishing{persistent(strings.Repeat("x", 4<<20), nil)}, 18)...)
		first := c.act("remove", q, `{"filter": {"contains": "x"}}`)
		if first.Next == "" {
			t.Fatalf("one step took all: %+v", first)
		}
		c.publish("", q, persistent("x, but later", nil))
		c.act("remove", q, fmt.Sprintf(`{"filter": {"contains": "x"}, "after": %q}`, first.Next))
		c.holds(q, "x, but later")
	})
}

func TestReadingAndReplayingNeedTheirRights(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		dead, user := c.queue("dead", nil), "user"
		work := c.queue("work", deadLettersTo(dead))
		c.publish("", work, persistent("m", nil))
		c.kill(work)
		c.awaitReady(dead, 1)
		ask[struct{}](c, http.MethodPut, "/api/users/"+user, fmt.Sprintf(`{"password": %q, "tags": "management"}`, user))
		for _, step := range []struct {
			read, write, method, path string
			want                      int
		}{
			{"work$", ".*", http.MethodGet, "/messages", http.StatusUnauthorized},
			{"work$", ".*", http.MethodPost, "/remove", http.StatusUnauthorized},
			{"work$", ".*", http.MethodPost, "/replay", http.StatusUnauthorized},
			{"dead$", "dead$", http.MethodPost, "/replay", http.StatusUnauthorized},
			{"dead$", "^$", http.MethodGet, "/messages", http.StatusOK},
			{"dead$", "work$", http.MethodPost, "/replay", http.StatusOK},
		} {
			c.awaitReady(dead, 1)
			ask[struct{}](c, http.MethodPut, "/api/permissions/%2F/"+user, fmt.Sprintf(`{"configure": "", "read": %q, "write": %q}`, step.read, step.write))
			if status, answer := c.call(user, step.method, queuePath(dead)+step.path, `{"filter": {}}`); status != step.want {
				t.Fatalf("%+v: got %d %s", step, status, answer)
			}
		}
		c.holds(work, "m")
	})
}
