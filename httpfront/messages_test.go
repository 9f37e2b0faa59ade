package httpfront_test

import (
	"strings"
	"testing"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/tests/operator"
)

const publishToDefault = "POST exchanges/{v}/amq.default/publish"

func TestMessagesArePublishedAndTaken(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/dead", "")
		o.Must(201, "PUT queues/{v}/q", `{"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}}`)
		const properties = `{"delivery_mode":2,"priority":0,"timestamp":7,"content_type":"text/plain","expiration":"600000","headers":{"n":[1,1.5,{"a":"b"}]}}`
		o.Has(publishToDefault, `{"routing_key":"q","payload":"héllo","properties":`+properties+`}`, `{"routed":true}`)
		o.Has(publishToDefault, `{"routing_key":"q","payload":"/wA=","payload_encoding":"base64"}`, `{"routed":true}`)
		o.Has(publishToDefault, `{"routing_key":"none","payload":""}`, `{"routed":false}`)

		const take = "POST queues/{v}/q/get"
		o.Has(take, `{"count":"5","ackmode":"ack_requeue_true","encoding":"auto"}`, `[
		{"payload":"héllo","payload_encoding":"string","payload_bytes":6,"exchange":"","routing_key":"q",
		 "redelivered":false,"message_count":1,"properties":`+properties+`},
		{"payload":"/wA=","payload_encoding":"base64","message_count":0}]`)
		o.Has(take, `{"count":1,"ackmode":"ack_requeue_false","truncate":1}`, `[{"payload":"h","payload_bytes":6,"redelivered":false}]`)
		o.Has(take, `{"count":1,"ackmode":"reject_requeue_false"}`, `[{"payload":"/wA="}]`)
		o.Has(take, `{"count":1,"ackmode":"ack_requeue_true"}`, `[]`)
		o.Shows("queues/{v}", `[{"name":"dead","messages":1},{"name":"q","messages":0}]`)

		o.Refused(400, "not empty", "DELETE queues/{v}/dead?if-empty=true", "")
		o.Must(204, "DELETE queues/{v}/dead/contents", "")
		o.Must(204, "DELETE queues/{v}/dead?if-empty=true", "")
	})
}

func TestAPublishThatIsNotStoredSaysSo(t *testing.T) {
	simulate(t, func(_ *testing.T, o operator.Operator) {
		o.Must(201, "PUT queues/{v}/q", `{"arguments":{"x-max-length":0,"x-overflow":"reject-publish"}}`)
		o.Refused(400, "Check queue limits", publishToDefault, `{"routing_key":"q","payload":""}`)
		o.Refused(400, "max size 1000", publishToDefault, `{"routing_key":"q","payload":"`+strings.Repeat("x", 1001)+`"}`)
	}, func(c *broker.Config) { c.MaxMessageSize = 1000 })
}
