package broker_test

import (
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/trefoiltest"
)

func (c client) consume(queue string) <-chan amqp.Delivery {
	c.t.Helper()
	deliveries, err := c.Consume(queue, "", false, false, false, false, nil)
	c.must(err)
	return deliveries
}

// heldBack checks that a paused queue has a message, and gives it to nobody until it is resumed.
func (c client) heldBack(queue string, deliveries <-chan amqp.Delivery) {
	c.t.Helper()
	if d, found, err := c.Get(queue, false); found || err != nil {
		c.t.Fatalf("a get gives %q, %v", d.Body, err)
	}
	c.awaitReady(queue, 1)
	c.statusSays("queues_paused", "'"+queue+"'")
	select {
	case d := <-deliveries:
		c.t.Fatalf("a consumer got %q", d.Body)
	case <-time.After(200 * time.Millisecond):
	}
	ask[struct{}](c, http.MethodDelete, queuePath(queue)+"/pause", "")
	if d := <-deliveries; string(d.Body) != "waits" {
		c.t.Errorf("after the pause came %q", d.Body)
	}
}

func TestPausedQueueTakesMessagesAndAcksButDeliversNothing(t *testing.T) {
	simulate(t, func(_ *testing.T, c client) {
		q := c.queue("q", nil)
		deliveries := c.consume(q)
		c.publish("", q, persistent("held", nil))
		held := <-deliveries
		ask[struct{}](c, http.MethodPost, queuePath(q)+"/pause", "")
		c.publish("", q, persistent("waits", nil))
		c.must(held.Ack(false))
		time.Sleep(10 * time.Minute)
		c.heldBack(q, deliveries)
	})
}

func TestPauseSurvivesTheLeader(t *testing.T) {
	cluster := trefoiltest.StartCluster(t, 3)
	c := connect(t, cluster.Node(0))
	q := c.queue("q", nil)
	c.publish("", q, persistent("waits", nil))
	leader := c.leaderOf(q)
	c = connect(t, cluster.Node((leader+1)%3))
	ask[struct{}](c, http.MethodPost, queuePath(q)+"/pause", "")
	deliveries := c.consume(q)
	cluster.Node(leader).Kill()
	c.heldBack(q, deliveries)
}
