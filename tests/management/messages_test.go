package management

import (
	"strings"
	"testing"
)

const publishToDefault = "POST exchanges/{v}/amq.default/publish"

func TestMessagesArePublishedAndTaken(t *testing.T) {
	o := inOwnVHost(t)
	o.must(201, "PUT queues/{v}/dead", "")
	o.must(201, "PUT queues/{v}/q", `{"arguments":{"x-dead-letter-exchange":"","x-dead-letter-routing-key":"dead"}}`)
	const properties = `{"delivery_mode":2,"priority":0,"timestamp":7,"content_type":"text/plain","expiration":"600000","headers":{"n":[1,1.5,{"a":"b"}]}}`
	o.has(publishToDefault, `{"routing_key":"q","payload":"héllo","properties":`+properties+`}`, `{"routed":true}`)
	o.has(publishToDefault, `{"routing_key":"q","payload":"/wA=","payload_encoding":"base64"}`, `{"routed":true}`)
	o.has(publishToDefault, `{"routing_key":"none","payload":""}`, `{"routed":false}`)

	const take = "POST queues/{v}/q/get"
	o.on(1).has(take, `{"count":"5","ackmode":"ack_requeue_true","encoding":"auto"}`, `[
		{"payload":"héllo","payload_encoding":"string","payload_bytes":6,"exchange":"","routing_key":"q",
		 "redelivered":false,"message_count":1,"properties":`+properties+`},
		{"payload":"/wA=","payload_encoding":"base64","message_count":0}]`)
	o.on(2).has(take, `{"count":1,"ackmode":"ack_requeue_false","truncate":1}`, `[{"payload":"h","payload_bytes":6,"redelivered":false}]`)
	o.has(take, `{"count":1,"ackmode":"reject_requeue_false"}`, `[{"payload":"/wA="}]`)
	o.has(take, `{"count":1,"ackmode":"ack_requeue_true"}`, `[]`)
	o.shows("queues/{v}", `[{"name":"dead","messages":1},{"name":"q","messages":0}]`)

	o.refused(400, "not empty", "DELETE queues/{v}/dead?if-empty=true", "")
	o.must(204, "DELETE queues/{v}/dead/contents", "")
	o.must(204, "DELETE queues/{v}/dead?if-empty=true", "")
}

func TestAPublishThatIsNotStoredSaysSo(t *testing.T) {
	o := onOwnCluster(t, 1, "--max-message-size", "1000")
	o.must(201, "PUT queues/{v}/q", `{"arguments":{"x-max-length":0,"x-overflow":"reject-publish"}}`)
	o.refused(400, "Check queue limits", publishToDefault, `{"routing_key":"q","payload":""}`)
	o.refused(400, "max size 1000", publishToDefault, `{"routing_key":"q","payload":"`+strings.Repeat("x", 1001)+`"}`)
}
