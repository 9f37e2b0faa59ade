package broker_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestProtectedQueueIsNeitherDeletedNorPurged(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		q := c.queue("q", amqp.Table{"x-expires": 60_000})
		c.publish("", q, persistent("kept", nil))
		ask[struct{}](c, http.MethodPost, queuePath(q)+"/deletion/protection", "")
		_, err := c.another().QueueDelete(q, false, false, false)
		refusedWith(t, err, "is protected")
		_, err = c.another().QueuePurge(q, false)
		refusedWith(t, err, "is protected")
		for _, path := range []string{queuePath(q), queuePath(q) + "/contents", "/api/vhosts/%2F"} {
			if status, answer := c.call("guest", http.MethodDelete, path, ""); status < http.StatusBadRequest || !strings.Contains(answer, "is protected") {
				t.Errorf("DELETE %s gives %d %s", path, status, answer)
			}
		}
		time.Sleep(2 * time.Minute)
		c.awaitReady(q, 1)
		ask[struct{}](c, http.MethodDelete, queuePath(q)+"/deletion/protection", "")
		if removed, err := c.QueueDelete(q, false, false, false); removed != 1 || err != nil {
			t.Errorf("the deletion gives %d, %v", removed, err)
		}
	})
}

func TestFullVHostBlocksOnlyItsOwnPublishers(t *testing.T) {
	simulate(t, func(t *testing.T, c client) {
		ask[struct{}](c, http.MethodPut, "/api/vhosts/other", "{}")
		ask[struct{}](c, http.MethodPut, "/api/queues/other/q", `{"durable": true}`)
		ask[struct{}](c, http.MethodPut, "/api/vhost-limits/%2F/max-bytes", `{"value": 8}`)
		q, publisher := c.queue("q", nil), c.another()
		publisher.publish("", q, persistent("1234", nil), persistent("5678", nil))
		c.statusSays("vhost_full", "8 bytes")
		time.Sleep(time.Second)
		held, err := publisher.PublishWithDeferredConfirm("", q, false, false, persistent("9", nil))
		c.must(err)
		const message = `{"routing_key": "q", "payload": "m", "payload_encoding": "string", "properties": {}}`
		if status, answer := c.call("guest", http.MethodPost, "/api/exchanges/other/amq.default/publish", message); status != http.StatusOK {
			t.Errorf("a publish in another vhost gives %d %s", status, answer)
		}
		if time.Sleep(time.Minute); held.Acked() {
			t.Fatal("a publish beyond the limit is confirmed")
		}
		c.must(c.take(q).Ack(false))
		if !held.Wait() {
			t.Error("the publish is refused once there is room")
		}
	})
}
