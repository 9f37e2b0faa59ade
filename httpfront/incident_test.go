package httpfront_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/fakenode"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

// every runs work in the background until the test ends.
func every(t *testing.T, pause time.Duration, work func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			work()
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
}

func problemOf(o operator.Operator, path, kind string) (summary string) {
	var problems []struct{ Kind, Summary string }
	if path == "status" {
		o.Read(path, &struct{ Problems any }{&problems})
	} else {
		o.Read(path, &problems)
	}
	for _, p := range problems {
		if p.Kind == kind {
			summary = p.Summary
		}
	}
	return summary
}

func TestAFlooderIsNamedAmongTwentyPublishers(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/orders", "")
		app := o.As("management", ".*")
		time.Sleep(7 * time.Millisecond) // No publish then falls on the instant of a sample.
		for i := range 20 {
			name, pause := fmt.Sprint("shop-", i), time.Second
			if i == 13 {
				name, pause = "importer", 20*time.Millisecond
			}
			_, channel := app.ConnectAs(name)
			every(t, pause, func() { _ = channel.Publish("", "orders", false, false, amqp.Publishing{}) })
		}
		time.Sleep(45 * time.Second)
		var queue struct {
			Top []struct {
				Client string `json:"client_name"`
				User   string
				Rate   float64
			} `json:"top_publishers"`
		}
		o.Read("queues/{v}/orders", &queue)
		if top := queue.Top; len(top) != 10 || top[0].Client != "importer" || top[0].User != app.User || top[0].Rate < 47 || top[0].Rate > 53 || top[1].Rate > 1.5 {
			t.Errorf("the top publishers are %+v", top)
		}
		for who, path := range map[*operator.Operator]string{&o: "status", &app: "trouble"} {
			if summary := problemOf(*who, path, "queues_growing"); !strings.Contains(summary, "'orders'") || !strings.Contains(summary, "by 69/s, and its main publisher, 'importer' of user") {
				t.Errorf("%s says %q", path, summary)
			}
		}
		o.Has("GET status", "", `{"healthy": true}`)
		o.Must(204, "DELETE permissions/{v}/"+app.User, "")
		app.Has("GET trouble", "", `[]`)
	})
}

func TestAPublisherThatConnectsForEachMessageIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/orders", "")
		for range 100 {
			connection, channel := o.ConnectAs("cron")
			o.Publish(channel, "orders", 1)
			o.Check(connection.Close())
			time.Sleep(250 * time.Millisecond)
		}
		o.Has("GET queues/{v}/orders", "", `{"top_publishers": [{"client_name": "cron", "connection_name": null}]}`)
		var queue struct {
			Top []struct{ Rate float64 } `json:"top_publishers"`
		}
		if o.Read("queues/{v}/orders", &queue); queue.Top[0].Rate < 3.5 || queue.Top[0].Rate > 4.5 {
			t.Errorf("four a second show as %v", queue.Top)
		}
		time.Sleep(10 * time.Second)
		o.Has("GET queues/{v}/orders", "", `{"top_publishers": []}`)
	})
}

func TestOneStuckConsumerOfThreeIsNamedAndSoIsTheHolderOfAMessage(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/jobs", "")
		for _, name := range []string{"worker-1", "worker-2", "worker-3"} {
			_, channel := o.ConnectAs(name)
			o.Check(channel.Qos(1, 0, false))
			deliveries, err := channel.Consume("jobs", "tag-"+name, false, false, false, false, nil)
			o.Check(err)
			go func() {
				for d := range deliveries {
					if name != "worker-2" {
						_ = d.Ack(false)
					}
				}
			}()
		}
		_, channel := o.Connect()
		o.Publish(channel, "jobs", 30)
		if time.Sleep(50 * time.Second); problemOf(o, "status", "consumers_stuck") != "" {
			t.Error("a job of 50 s counts as stuck")
		}
		time.Sleep(20 * time.Second)
		if summary := problemOf(o, "status", "consumers_stuck"); !strings.Contains(summary, ": 1, such as 'jobs'") || !strings.Contains(summary, "'worker-2' of user 'guest'") {
			t.Errorf("the status says %q", summary)
		}
		o.Has("GET queues/{v}/jobs/messages", "", `{"items": [{"state": "unacknowledged", "holder": {"client_name": "worker-2", "user": "guest", "consumer_tag": "tag-worker-2"}}]}`)
	})
}

func TestARedeliveryLoopIsNamedAndOneRestartIsNot(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		_, channel := o.Connect()
		for _, queue := range []string{"poisoned", "restarted"} {
			o.Must(201, "PUT queues/{v}/"+queue, `{"arguments": {"x-delivery-limit": 1000}}`)
			o.Publish(channel, queue, 50)
		}
		connection, worker := o.Connect()
		_, err := worker.Consume("restarted", "", false, false, false, false, nil)
		o.Check(err)
		o.Check(connection.Close())
		every(t, time.Second, func() {
			for queue, again := range map[string]bool{"poisoned": true, "restarted": false} {
				if d, ok, _ := channel.Get(queue, false); ok && again {
					_ = d.Nack(false, true)
				} else if ok {
					_ = d.Ack(false)
				}
			}
		})
		time.Sleep(45 * time.Second)
		if summary := problemOf(o, "status", "queues_redelivering"); !strings.Contains(summary, ": 1, such as 'poisoned'") {
			t.Errorf("the status says %q", summary)
		}
	})
}

type sample struct{ Sample, Timestamp int64 }

type sampled struct{ Samples []sample }

func TestASpikeAnHourAgoShowsInEveryHistoryThatIsTheUsers(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/orders", "")
		member, outsider := o.As("management", ".*"), o.As("management", "x")
		o.Must(204, "DELETE permissions/{v}/"+outsider.User, "")
		time.Sleep(10 * time.Minute)
		_, channel := o.Connect()
		o.Publish(channel, "orders", 500)
		spike := time.Now()
		time.Sleep(20 * time.Second)
		o.Must(204, "DELETE queues/{v}/orders/contents", "")
		time.Sleep(time.Hour)

		const query = "?lengths_age=7200&lengths_incr=60&msg_rates_age=7200&msg_rates_incr=60"
		type figures struct {
			Depth  sampled  `json:"messages_ready_details"`
			Totals *figures `json:"queue_totals"`
			Stats  struct {
				Published sampled `json:"publish_details"`
			} `json:"message_stats"`
		}
		for _, c := range []struct {
			who  operator.Operator
			path string
			want int64
		}{{o, "queues/{v}/orders", 500}, {o, "vhosts/{v}", 500}, {o, "overview", 500}, {member, "overview", 500}, {outsider, "overview", 0}} {
			var f figures
			if c.who.Read(c.path+query, &f); f.Totals != nil {
				f.Depth = f.Totals.Depth
			}
			top, published := slices.MaxFunc(f.Depth.Samples, func(a, b sample) int { return int(a.Sample - b.Sample) }), f.Stats.Published.Samples
			if top.Sample != c.want || c.want > 0 && (time.UnixMilli(top.Timestamp).Sub(spike).Abs() > 80*time.Second || f.Depth.Samples[0].Sample != 0) ||
				published[0].Sample-published[len(published)-1].Sample != c.want {
				t.Errorf("%s shows %s a peak of %+v, and the publishes %v", c.path, c.who.User, top, published)
			}
		}
		o.Refused(400, "at most 10000", "GET overview?lengths_age=86400&lengths_incr=1", "")
		o.Refused(400, "whole number", "GET overview?lengths_age=1h", "")
	})
}

func TestEventsSayWhoDidWhatToThoseWhoMayKnow(t *testing.T) {
	simulate(t, func(t *testing.T, o operator.Operator) {
		ann := o.As("management", ".*")
		_, channel := ann.Connect()
		_, err := channel.QueueDeclare("orders", true, false, false, false, nil)
		o.Check(err)
		_, err = channel.QueueDeclare("private", false, false, true, false, nil)
		o.Check(err)
		ann.Publish(channel, "orders", 3)
		_, err = channel.QueueDelete("orders", false, false, false)
		o.Check(err)
		o.Must(201, "PUT queues/{v}/brief", `{"arguments": {"x-expires": 1000}}`)
		o.Must(201, "PUT queues/%2F/elsewhere", "")
		o.Must(201, "PUT parameters/federation-upstream/{v}/up", `{"value": {"uri": "amqp://u:s3cret@127.0.0.1:1"}}`)
		wrong := ann
		wrong.Password = "s3cret"
		wrong.Must(401, "GET overview", "")
		time.Sleep(time.Minute)

		ann.Has("GET events", "", fmt.Sprintf(`[
			{"kind": "queue.deleted", "name": "brief", "user": null, "details": {"reason": "expired"}}, {"kind": "queue.created", "name": "brief", "protocol": "HTTP"},
			{"kind": "queue.deleted", "vhost": "{v}", "name": "orders", "messages": 3, "user": %q, "protocol": "AMQP 0-9-1", "node": "node1"},
			{"kind": "queue.created", "name": "orders", "details": {"durable": true}}, {"kind": "vhost.created"}]`, ann.User))
		o.Has("GET events?kind=user,permission&object="+ann.User, "", `[
			{"kind": "user.authentication.failure", "details": {"reason": "wrong user name or password"}},
			{"kind": "permission.created", "user": "guest", "details": {"read": ".*"}}, {"kind": "user.tags.set"}, {"kind": "user.created"}]`)
		if all := o.Must(200, "GET events", "").Body; strings.Contains(all, "secret") || strings.Contains(all, "s3cret") || !strings.Contains(all, `"address":"127.0.0.1:`) {
			t.Errorf("the list is %s", all)
		}

		// Whoever gets a vhost of the same name does not inherit its past.
		o.Must(204, "DELETE vhosts/{v}", "")
		o.Must(201, "PUT vhosts/{v}", "")
		o.Must(201, "PUT permissions/{v}/"+ann.User, `{"configure": "", "write": "", "read": ""}`)
		ann.Has("GET events", "", `[{"kind": "vhost.created"}]`)
	})
}

func TestTheEventExchangeCarriesEventsOnlyToMonitors(t *testing.T) {
	fakenode.Run(t, func(t *testing.T, n *fakenode.Node) {
		o := operator.Guest(t, n.Door)
		tenant := o.InOwnVHost()
		o.Must(201, "PUT queues/%2F/audit", "")
		const bind = "POST bindings/%2F/e/amq.rabbitmq.event/q/audit"
		o.As("management", ".*").Refused(401, "takes the tag monitoring", bind, `{"routing_key": "#"}`)
		o.Refused(401, "internal exchange", "POST exchanges/%2F/amq.rabbitmq.event/publish", `{"routing_key": "k", "payload": ""}`)
		tenant.Must(404, "GET exchanges/{v}/amq.rabbitmq.event", "")
		_, auditor := o.Connect()
		deliveries, err := auditor.Consume("audit", "", true, false, false, false, nil)
		o.Check(err)
		o.Must(201, bind, `{"routing_key": "#"}`)

		connection, channel := tenant.Connect()
		for range 2 {
			_, err = channel.QueueDeclare("mine", false, false, true, false, nil)
			o.Check(err)
		}
		o.Check(channel.QueueBind("mine", "k", "amq.direct", false, nil))
		_, err = channel.Consume("mine", "c1", false, false, false, false, nil)
		o.Check(err)
		o.Check(connection.Close())
		<-deliveries // Its own binding.
		var keys []string
		for d := range deliveries {
			if d.Headers["vhost"] != tenant.VHost || d.Headers["user_who_performed_action"] != "guest" || d.DeliveryMode != amqp.Persistent || len(d.Body) > 0 ||
				d.Headers["timestamp_in_ms"].(int64)/1000 != d.Timestamp.Unix() || d.RoutingKey == "consumer.created" && (d.Headers["consumer_tag"] != "c1" || d.Headers["queue"] != "mine") {
				t.Errorf("an event is %+v", d)
			}
			if keys = append(keys, d.RoutingKey); d.RoutingKey == "connection.closed" {
				break
			}
		}
		slices.Sort(keys)
		const want = "binding.created binding.deleted channel.closed channel.created connection.closed connection.created " +
			"consumer.created consumer.deleted queue.created queue.deleted user.authentication.success"
		if strings.Join(keys, " ") != want {
			t.Errorf("the events are %v", keys)
		}
	})
}
