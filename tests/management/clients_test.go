package management

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/operator"
)

func nameOf(c *amqp.Connection) string {
	return url.PathEscape(fmt.Sprintf("%s -> %s", c.LocalAddr(), c.RemoteAddr()))
}

func awaitForcedClose(o operator.Operator, closed <-chan *amqp.Error, reason string) {
	o.T.Helper()
	select {
	case err := <-closed:
		if err == nil || err.Code != amqp.ConnectionForced || err.Reason != "CONNECTION_FORCED - "+reason {
			o.T.Errorf("the connection ended with %v", err)
		}
	case <-time.After(patience):
		o.T.Error("the connection is still open")
	}
}

func TestAnyNodeDescribesAndClosesAnothersClient(t *testing.T) {
	o := inOwnVHost(t)
	o.Must(201, "PUT queues/{v}/q", "")
	connection, channel := o.On(1).Connect()
	o.Publish(channel, "q", 5)
	o.Check(channel.Qos(2, 0, false))
	deliveries, err := channel.Consume("q", "worker", false, false, false, false, amqp.Table{"x-priority": 3})
	o.Check(err)
	o.Check((<-deliveries).Ack(false))

	const consumers = `[{"consumer_tag":"worker","queue":{"name":"q","vhost":"{v}"},"ack_required":true,"prefetch_count":2,
		"active":true,"arguments":{"x-priority":3},"channel_details":{"node":"node2","number":1}}]`
	o.Shows("queues/{v}/q", `{"messages":4,"messages_ready":2,"messages_unacknowledged":2,"messages_persistent":4,"message_bytes":20,
		"consumers":1,"message_stats":{"publish":5,"deliver_get":3,"ack":1},"consumer_details":`+consumers+`}`)
	o.On(2).Shows("consumers/{v}", consumers)
	o.Shows("vhosts/{v}/connections", `[{"node":"node2","user":"guest","state":"running","channels":1,"auth_mechanism":"PLAIN",
		"ssl":false,"client_properties":{"connection_name":"test"}}]`)
	o.Shows("channels/"+nameOf(connection)+"%20(1)", `{"confirm":true,"prefetch_count":2,"consumer_count":1,"messages_unacknowledged":2,
		"message_stats":{"publish":5,"confirm":5,"deliver":3,"ack":1}}`)

	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	closer := o.On(2)
	closer.Header = http.Header{"X-Reason": {"maintenance"}}
	closer.Must(204, "DELETE connections/"+nameOf(connection), "")
	awaitForcedClose(o, closed, "maintenance")
	o.Shows("vhosts/{v}/connections", `[]`)
	o.Shows("queues/{v}/q", `{"messages_ready":4,"consumers":0}`)
}

func TestUsersSeeAndCloseOnlyTheirOwnConnections(t *testing.T) {
	admin := inOwnVHost(t)
	user, watcher := admin.As("management", ".*"), admin.As("monitoring", ".*")
	theirs, _ := admin.Connect()
	own, _ := user.On(1).Connect()
	watcher.Shows("vhosts/{v}/connections", `[{},{}]`)
	for _, list := range []string{"connections", "channels"} {
		user.Shows(list, `[{"user":"`+user.User+`"}]`)
	}
	user.Shows("overview", `{"object_totals":{"connections":1,"exchanges":8},"listeners":[],"churn_rates":null}`)
	for _, path := range []string{"connections/" + nameOf(theirs), "connections/username/guest"} {
		user.Refused(401, "not authorised", "GET "+path, "")
		watcher.Must(200, "GET "+path, "")
		user.Refused(401, "not authorised", "DELETE "+path, "")
		watcher.Refused(401, "not authorised", "DELETE "+path, "")
	}
	user.Refused(401, "not authorised", "GET channels/"+nameOf(theirs)+"%20(1)", "")
	admin.Refused(404, "", "DELETE connections/username//", "")

	closed := own.NotifyClose(make(chan *amqp.Error, 1))
	user.Must(204, "DELETE connections/username/"+user.User, "")
	awaitForcedClose(admin, closed, "Closed via management plugin")
	admin.Shows("vhosts/{v}/connections", `[{"user":"guest"}]`)
}

func TestTheSingleActiveConsumerIsMarked(t *testing.T) {
	o := inOwnVHost(t)
	o.Must(201, "PUT queues/{v}/q", `{"arguments":{"x-single-active-consumer":true}}`)
	_, channel := o.On(1).Connect()
	for _, tag := range []string{"b", "a"} {
		_, err := channel.Consume("q", tag, false, false, false, false, nil)
		o.Check(err)
	}
	o.Shows("consumers/{v}", `[{"consumer_tag":"a","active":false,"activity_status":"waiting"},{"active":true,"activity_status":"single_active"}]`)
	o.Check(channel.Cancel("b", false))
	o.Shows("consumers/{v}", `[{"consumer_tag":"a","active":true}]`)
	if listed := o.Must(200, "GET consumers/{v}", "").Body; !strings.Contains(listed, " -> ") {
		t.Errorf("a script would not find the connection's name in %s", listed)
	}
}

func TestRatesFollowTraffic(t *testing.T) {
	o := inOwnVHost(t)
	o.Must(201, "PUT queues/{v}/q", "")
	_, channel := o.On(1).Connect()
	o.Await(func() string {
		o.Publish(channel, "q", 5)
		var q struct {
			Stats struct {
				Publish struct{ Rate float64 } `json:"publish_details"`
				Deliver struct{ Rate float64 } `json:"deliver_get_details"`
			} `json:"message_stats"`
		}
		if o.Read("queues/{v}/q", &q); q.Stats.Publish.Rate <= 0 || q.Stats.Deliver.Rate != 0 {
			return fmt.Sprintf("the rates are %+v", q.Stats)
		}
		return ""
	})
}
