package management

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func nameOf(c *amqp.Connection) string {
	return url.PathEscape(fmt.Sprintf("%s -> %s", c.LocalAddr(), c.RemoteAddr()))
}

func (o operator) awaitForcedClose(closed <-chan *amqp.Error, reason string) {
	o.t.Helper()
	select {
	case err := <-closed:
		if err == nil || err.Code != amqp.ConnectionForced || err.Reason != "CONNECTION_FORCED - "+reason {
			o.t.Errorf("the connection ended with %v", err)
		}
	case <-time.After(patience):
		o.t.Error("the connection is still open")
	}
}

func TestAnyNodeDescribesAndClosesAnothersClient(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/q", "")
	connection, channel := o.on(1).connect()
	o.publish(channel, "q", 5)
	o.check(channel.Qos(2, 0, false))
	deliveries, err := channel.Consume("q", "worker", false, false, false, false, amqp.Table{"x-priority": 3})
	o.check(err)
	o.check((<-deliveries).Ack(false))

	const consumers = `[{"consumer_tag":"worker","queue":{"name":"q","vhost":"{v}"},"ack_required":true,"prefetch_count":2,
		"active":true,"arguments":{"x-priority":3},"channel_details":{"node":"node2","number":1}}]`
	o.shows("queues/{v}/q", `{"messages":4,"messages_ready":2,"messages_unacknowledged":2,"messages_persistent":4,"message_bytes":20,
		"consumers":1,"message_stats":{"publish":5,"deliver_get":3,"ack":1},"consumer_details":`+consumers+`}`)
	o.on(2).shows("consumers/{v}", consumers)
	o.shows("vhosts/{v}/connections", `[{"node":"node2","user":"guest","state":"running","channels":1,"auth_mechanism":"PLAIN",
		"ssl":false,"client_properties":{"connection_name":"test"}}]`)
	o.shows("channels/"+nameOf(connection)+"%20(1)", `{"confirm":true,"prefetch_count":2,"consumer_count":1,"messages_unacknowledged":2,
		"message_stats":{"publish":5,"confirm":5,"deliver":3,"ack":1}}`)

	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	closer := o.on(2)
	closer.header = http.Header{"X-Reason": {"maintenance"}}
	closer.must(204, "DELETE connections/"+nameOf(connection), "")
	o.awaitForcedClose(closed, "maintenance")
	o.shows("vhosts/{v}/connections", `[]`)
	o.shows("queues/{v}/q", `{"messages_ready":4,"consumers":0}`)
}

func TestUsersSeeAndCloseOnlyTheirOwnConnections(t *testing.T) {
	admin := inOwnVHost(t)
	user, watcher := admin.as("management", ".*"), admin.as("monitoring", ".*")
	theirs, _ := admin.connect()
	own, _ := user.on(1).connect()
	watcher.shows("vhosts/{v}/connections", `[{},{}]`)
	for _, list := range []string{"connections", "channels"} {
		user.shows(list, `[{"user":"`+user.user+`"}]`)
	}
	user.shows("overview", `{"object_totals":{"connections":1,"exchanges":8},"listeners":[],"churn_rates":null}`)
	for _, path := range []string{"connections/" + nameOf(theirs), "connections/username/guest"} {
		user.refused(401, "not authorised", "GET "+path, "")
		watcher.must(200, "GET "+path, "")
		user.refused(401, "not authorised", "DELETE "+path, "")
		watcher.refused(401, "not authorised", "DELETE "+path, "")
	}
	user.refused(401, "not authorised", "GET channels/"+nameOf(theirs)+"%20(1)", "")
	admin.refused(404, "", "DELETE connections/username//", "")

	closed := own.NotifyClose(make(chan *amqp.Error, 1))
	user.must(204, "DELETE connections/username/"+user.user, "")
	admin.awaitForcedClose(closed, "Closed via management plugin")
	admin.shows("vhosts/{v}/connections", `[{"user":"guest"}]`)
}

func TestTheSingleActiveConsumerIsMarked(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/q", `{"arguments":{"x-single-active-consumer":true}}`)
	_, channel := o.on(1).connect()
	for _, tag := range []string{"b", "a"} {
		_, err := channel.Consume("q", tag, false, false, false, false, nil)
		o.check(err)
	}
	o.shows("consumers/{v}", `[{"consumer_tag":"a","active":false,"activity_status":"waiting"},{"active":true,"activity_status":"single_active"}]`)
	o.check(channel.Cancel("b", false))
	o.shows("consumers/{v}", `[{"consumer_tag":"a","active":true}]`)
	if listed := o.must(200, "GET consumers/{v}", "").body; !strings.Contains(listed, " -> ") {
		t.Errorf("a script would not find the connection's name in %s", listed)
	}
}

func TestRatesFollowTraffic(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/q", "")
	_, channel := o.on(1).connect()
	o.await(func() string {
		o.publish(channel, "q", 5)
		var q struct {
			Stats struct {
				Publish struct{ Rate float64 } `json:"publish_details"`
				Deliver struct{ Rate float64 } `json:"deliver_get_details"`
			} `json:"message_stats"`
		}
		if o.read("queues/{v}/q", &q); q.Stats.Publish.Rate <= 0 || q.Stats.Deliver.Rate != 0 {
			return fmt.Sprintf("the rates are %+v", q.Stats)
		}
		return ""
	})
}
