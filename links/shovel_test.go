package links_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func between(from, to string, more keys) keys {
	value := keys{"src-uri": from, "src-queue": "from", "dest-uri": to, "dest-queue": "to"}
	maps.Copy(value, more)
	maps.DeleteFunc(value, func(_ string, v any) bool { return v == nil })
	return value
}

// eachWay runs a story for a shovel that pushes, one that pulls, and one on a third site.
func eachWay(t *testing.T, story func(host, from, to *site, shovel func(more keys))) {
	for i, way := range []string{"push", "pull", "third"} {
		t.Run(way, func(t *testing.T) {
			simulate(t, 3, func(_ *testing.T, s []*site) {
				uris := []string{s[0].uri(), s[1].uri(), ""}
				uris[i] = "amqp://"
				s[0].declare("from", nil)
				story(s[i], s[0], s[1], func(more keys) { s[i].set("shovel", "s", between(uris[0], uris[1], more)) })
			})
		})
	}
}

func TestAShovelMovesInOrderInEveryAckMode(t *testing.T) {
	eachWay(t, func(host, from, to *site, shovel func(keys)) {
		for _, mode := range []string{"on-confirm", "on-publish", "no-ack"} {
			from.fill("", "from", 0, 50)
			shovel(keys{"ack-mode": mode, "src-prefetch-count": 7})
			from.fill("", "from", 50, 100)
			settle()
			to.expect("to", 0, 100)
			from.Shows("queues/{v}/from", `{"messages":0,"consumers":1}`)
			host.Has("GET shovels/{v}", "", `[{"name":"s","vhost":"/","node":"node1","type":"dynamic","state":"running","src_protocol":"amqp091",
				"src_queue":"from","dest_queue":"to","forwarded":100,"pending":0,"remaining":"unlimited","blocked_status":"running"}]`)
			from.mentions("connections", `"Shovel s"`)
			host.Must(204, "DELETE shovels/vhost/{v}/s", "")
			from.Shows("queues/{v}/from", `{"consumers":0}`)
		}
	})
}

func TestPropertiesCrossUnchanged(t *testing.T) {
	const properties = `{"priority":0,"delivery_mode":0,"timestamp":0,"cluster_id":"c","content_type":"","user_id":"guest","headers":{"n":1,"t":{"a":[true]}}}`
	eachWay(t, func(_, from, to *site, shovel func(keys)) {
		large := strings.Repeat("x", 300<<10)
		from.Must(200, "POST exchanges/{v}/amq.default/publish", `{"routing_key":"from","payload":"`+large+`","properties":`+properties+`}`)
		from.send("", "from", amqp.Publishing{})
		shovel(nil)
		to.Has("POST queues/{v}/to/get", `{"count":3,"ackmode":"ack_requeue_false"}`, `[{"payload":"`+large+`","properties":`+properties+`},{"payload":""}]`)
	})
}

func TestAFullDestinationBlocksAndLosesNothing(t *testing.T) {
	eachWay(t, func(host, from, to *site, shovel func(keys)) {
		from.Must(201, "PUT policies/{v}/strict", `{"pattern":"^from$","definition":{"delivery-limit":1}}`)
		to.declare("to", amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
		from.fill("", "from", 0, 25)
		shovel(nil)
		time.Sleep(3 * time.Hour) // It outlasts several consumer timeouts.
		host.Has("GET shovels", "", `[{"state":"running","blocked_status":"blocked","cause":"full","forwarded":10}]`)
		host.mentions("status", `shovel 's' in vhost '/' is blocked: the destination: it refuses messages`, `"healthy":false`)
		host.mentions("/metrics", `trefoil_link_problem{cause="full"`)
		seen := map[string]bool{}
		for range 6 {
			for _, d := range to.takeAll("to") {
				seen[string(d.Body)] = true
			}
			settle()
		}
		if len(seen) != 25 {
			to.T.Errorf("only these arrived: %v", seen)
		}
		from.Shows("queues/{v}/from", `{"messages":0}`)
		host.Has("GET status", "", `{"healthy":true}`)
	})
}

func TestAnAlarmAtTheDestinationIsShown(t *testing.T) {
	eachWay(t, func(host, from, to *site, shovel func(keys)) {
		to.node.Alarms.SetMemory(true)
		from.fill("", "from", 0, 5)
		shovel(nil)
		host.Has("GET shovels", "", `[{"blocked_status":"blocked","cause":"alarm","reason":"the destination: it blocks publishers: low on memory"}]`)
		to.node.Alarms.SetMemory(false)
		settle()
		to.expect("to", 0, 5)
		host.Has("GET shovels", "", `[{"blocked_status":"running","reason":null}]`)
	})
}

func TestADeletedQueueIsDeclaredAgainOrAwaited(t *testing.T) {
	eachWay(t, func(host, from, to *site, shovel func(keys)) {
		shovel(keys{"dest-queue-args": keys{"x-max-length": 9}})
		to.Must(204, "DELETE queues/{v}/to", "")
		from.fill("", "from", 0, 3)
		settle()
		to.Has("GET queues/{v}/to", "", `{"durable":true,"arguments":{"x-max-length":9}}`)
		to.expect("to", 0, 3)

		shovel(keys{"src-predeclared": true})
		from.Must(204, "DELETE queues/{v}/from", "")
		settle()
		host.Has("GET shovels", "", `[{"state":"terminated","cause":"not_found"}]`)
		host.mentions("shovels", "the source: ", "no queue 'from'")
		from.declare("from", nil)
		from.fill("", "from", 3, 4)
		settle()
		to.expect("to", 3, 4)
	})
}

func TestALostDestinationCostsTheSourceNoDelivery(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s []*site) {
		from, to := s[0], s[1]
		from.set("shovel", "s", between("amqp://", to.uri(), nil))
		from.lose(to)
		from.fill("", "from", 0, 20)
		before := from.node.Network.Dials()
		time.Sleep(time.Minute)
		if dials := from.node.Network.Dials() - before; dials < 12 || dials > 22 {
			t.Errorf("it dialled %d times in a minute, want a few at once and then one in about 5 s", dials)
		}
		from.Has("GET shovels", "", `[{"state":"terminated","cause":"unreachable"}]`)
		from.mentions("status", "the destination: cannot connect to amqp://site1:5672: dial tcp: connection refused")
		from.mentions("/metrics", `rabbitmq_shovel_dynamic{status="terminated"} 1`, `trefoil_link_problem{cause="unreachable"`)
		if lines := strings.Count(from.node.Log(), "a link is down"); lines != 1 {
			t.Errorf("the log has %d lines on it, want 1", lines)
		}
		from.reach(to)
		settle()
		to.expect("to", 0, 20)
		from.Has("GET queues/{v}/from", "", `{"messages":0,"message_stats":{"redeliver":0}}`)
	})
}

func TestRepeatsAfterALostSourceAreMarked(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s []*site) {
		from, to := s[0], s[1]
		to.node.Alarms.SetMemory(true)
		from.declare("from", nil)
		from.fill("", "from", 0, 2)
		to.set("shovel", "s", between(from.uri(), "amqp://", nil))
		to.lose(from)
		to.reach(from)
		to.node.Alarms.SetMemory(false)
		settle()
		var got string
		for _, d := range to.takeAll("to") {
			got += fmt.Sprintf("%s:%t ", d.Body, d.Redelivered)
		}
		if want := "0:false 1:false 0:true 1:true "; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestAWrongPasswordIsTriedAgainUnlessTheDelayIsZero(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		wrong := strings.Replace(s[1].uri(), password, password+"2", 1)
		s[0].set("shovel", "once", between("amqp://", wrong, keys{"reconnect-delay": 0}))
		s[0].set("shovel", "patient", between("amqp://", wrong, nil))
		s[0].Has("GET shovels", "", `[{"cause":"access_refused"},{"cause":"access_refused"}]`)
		s[1].Must(204, "PUT users/link", `{"password":"`+password+`2","tags":""}`)
		time.Sleep(time.Minute)
		s[0].Has("GET shovels", "", `[{"state":"terminated"},{"state":"running"}]`)
		s[0].Must(204, "DELETE shovels/vhost/{v}/once/restart", "")
		s[0].Shows("shovels", `[{"state":"running"},{"state":"running"}]`)
		s[0].Must(404, "DELETE shovels/vhost/{v}/absent/restart", "")
	})
}

func TestAnyURIOfAListServes(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		s[0].set("shovel", "s", between("amqp://", "", keys{"reconnect-delay": 0, "dest-uri": []string{"amqp://gone:1", s[1].uri(), "amqp://gone:2"}}))
		s[0].Has("GET shovels", "", `[{"state":"running","src_uri":"amqp://","dest_uri":"amqp://site1:5672"}]`)
	})
}

func TestAShovelDeletesItselfAfterItsCount(t *testing.T) {
	eachWay(t, func(host, from, to *site, shovel func(keys)) {
		from.fill("", "from", 0, 30)
		shovel(keys{"src-delete-after": 0})
		to.Must(404, "GET queues/{v}/to", "")
		shovel(keys{"delete-after": 12, "prefetch-count": 5})
		to.expect("to", 0, 12)
		host.Has("GET parameters", "", `[]`)
		shovel(keys{"src-delete-after": "queue-length", "ack-mode": "no-ack"})
		from.fill("", "from", 30, 31)
		settle()
		to.expect("to", 12, 30)
		from.expect("from", 30, 31)
		shovel(keys{"src-delete-after": "queue-length"})
		host.Has("GET shovels", "", `[]`)

		shovel(keys{"src-delete-after": 3})
		from.fill("", "from", 0, 1)
		host.Shows("shovels", `[{"remaining":2}]`)
	})
}

func TestAnExchangeIsTappedAndMessagesAreMarked(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, s []*site) {
		from, to := s[0], s[1]
		to.Must(204, "PUT cluster-name", `{"name":"there"}`)
		to.declare("to", nil)
		to.Check(to.channel.QueueBind("to", "eu.*", "amq.topic", false, nil))
		to.set("shovel", "s", keys{
			"src-uri": from.uri(), "src-exchange": "amq.topic", "src-exchange-key": "*.de", "dest-uri": "amqp://",
			"dest-add-forward-headers": true, "add-timestamp-header": true, "dest-publish-properties": keys{"delivery_mode": 2, "app_id": "a"},
		})
		from.send("amq.topic", "eu.fr", amqp.Publishing{})
		from.send("amq.topic", "eu.de", amqp.Publishing{Type: "t", AppId: "old", Headers: amqp.Table{"x-shovelled": []any{amqp.Table{"shovel-name": "first"}}}})
		now := time.Now().Unix()
		settle()
		to.Has("POST queues/{v}/to/get", `{"count":3,"ackmode":"ack_requeue_false"}`, fmt.Sprintf(`[{"exchange":"amq.topic","routing_key":"eu.de","properties":{
			"type":"t","app_id":"a","delivery_mode":2,"headers":{"x-shovelled-timestamp":%d,"x-shovelled":[
			{"shovelled-by":"there","shovel-type":"dynamic","shovel-name":"s","shovel-vhost":"/","src-uri":"amqp://site0:5672","dest-uri":"amqp://",
			 "src-exchange":"amq.topic","src-exchange-key":"*.de"},{"shovel-name":"first"}]}}}]`, now))
		to.Must(204, "DELETE parameters/shovel/{v}/s", "")
		from.Shows("queues", `[]`)
	})
}

func TestLinksFollowTheLeaseAndTheIncarnation(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, s []*site) {
		from, to, host := s[0], s[1], s[2]
		host.set("shovel", "s", between(from.uri(), to.uri(), nil))
		host.node.SetLeased(false)
		time.Sleep(time.Second)
		from.Has("GET queues/{v}/from", "", `{"consumers":0}`)
		from.fill("", "from", 0, 3)
		host.node.Resign(0)
		host.node.SetLeased(true)
		settle()
		to.expect("to", 0, 3)
		host.node.Resign(0)
		settle()
		from.Has("GET queues/{v}/from", "", `{"consumers":1}`)
	})
}
