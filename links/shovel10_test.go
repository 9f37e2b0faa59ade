package links_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestAShovelCanHaveEndsOfAMQP10(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s []*site) {
		from, to, host := s[0], s[1], s[2]
		source := keys{"src-protocol": "amqp10", "src-address": "/queues/from", "src-queue": nil, "src-prefetch-count": 7}
		destination := keys{"dest-protocol": "amqp10", "dest-address": "/queues/to", "dest-queue": nil}
		from.declare("from", nil)
		to.declare("to", nil)
		for _, ends := range [][]keys{{source, nil}, {nil, destination}, {source, destination}} {
			from.fill("", "from", 0, 50)
			host.set("shovel", "s", between(from.uri(), to.uri(), joined(ends...)))
			host.lose(to)
			from.fill("", "from", 50, 100)
			host.reach(to)
			settle()
			to.expect("to", 0, 100)
			large := amqp.Publishing{Body: []byte(strings.Repeat("x", 1<<20)), Headers: amqp.Table{"n": int16(1)}}
			from.send("", "from", large)
			if settle(); len(to.takeAll("to")[0].Body) != len(large.Body) {
				t.Error("a large message was cut short")
			}
			from.Shows("queues/{v}/from", `{"messages":0,"consumers":1}`)
			host.Must(204, "DELETE shovels/vhost/{v}/s", "")
			settle()
		}
	})
}

func TestADestinationOfAMQP10SetsWhatIsAskedAndLosesNothingUnrouted(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s []*site) {
		from, to := s[0], s[1]
		from.declare("from", nil)
		from.fill("", "from", 0, 1)
		from.set("shovel", "s", between("amqp://", to.uri(), keys{
			"dest-protocol": "amqp10", "dest-address": "/exchanges/amq.direct/k", "dest-queue": nil, "dest-add-forward-headers": true,
			"dest-properties": keys{"content_type": "text/plain"}, "dest-application-properties": keys{"via": "s"}, "dest-message-annotations": keys{"x-n": 1},
		}))
		from.Shows("queues/{v}/from", `{"messages":1}`)
		to.declare("to", nil)
		to.Check(to.channel.QueueBind("to", "k", "amq.direct", false, nil))
		settle()
		if d := to.expect("to", 0, 1)[0]; d.ContentType != "text/plain" || d.Headers["via"] != "s" || d.Headers["x-n"] != int64(1) || d.Headers["x-opt-shovel-name"] != "s" {
			t.Errorf("got %+v", d)
		}
		from.Has("GET shovels/{v}", "", `[{"state":"running","dest_protocol":"amqp10","dest_address":"/exchanges/amq.direct/k"}]`)
		from.set("shovel", "s", between("amqp://", to.uri(), keys{"dest-protocol": "amqp10", "dest-address": "/queues/missing", "dest-queue": nil}))
		from.mentions("shovels", "amqp:not-found")
	})
}

func joined(all ...keys) keys {
	value := keys{}
	for _, more := range all {
		for key, v := range more {
			value[key] = v
		}
	}
	return value
}
