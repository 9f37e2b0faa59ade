package management

import (
	"net"
	"testing"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

func TestHealthChecksPassAndFail(t *testing.T) {
	o := inOwnVHost(t)
	_, port, _ := net.SplitHostPort(o.node.Address(testbed.AMQP))
	for _, check := range []string{
		"alarms", "local-alarms", "virtual-hosts", "is-in-service", "ready-to-serve-clients", "node-is-quorum-critical",
		"port-listener/" + port, "protocol-listener/amqp091,http", "certificate-expiration/1/months",
	} {
		o.shows("health/checks/"+check, `{"status":"ok"}`)
	}
	o.has("GET aliveness-test/{v}", "", `{"status":"ok"}`)
	o.must(503, "GET health/checks/port-listener/1", "")
	o.must(503, "GET health/checks/protocol-listener/amqp,mqtt", "")
	o.refused(400, "days", "GET health/checks/certificate-expiration/1/eons", "")
}

func TestAnAlarmIsShownAndRefusesPublishes(t *testing.T) {
	o := onOwnCluster(t, 1, "--disk-free-limit", "1000000GB")
	o.shows("health/checks/alarms", `{"status":"failed","alarms":[{"node":"node1","resource":"disk"}]}`)
	o.must(503, "GET health/checks/local-alarms", "")
	o.has("GET nodes/node1", "", `{"disk_free_alarm":true,"mem_alarm":false}`)
	o.has("GET status", "", `{"healthy":false,"problems":[{"kind":"disk_alarm","severity":"critical"}]}`)
	o.refused(503, "low on disk", publishToDefault, `{"routing_key":"q","payload":""}`)
	o.awaitSum("/metrics", "rabbitmq_alarms_free_disk_space_watermark", 1)
}

func TestANodeAnswersForTheClusterWhileOthersAreFrozenOrDown(t *testing.T) {
	o := onOwnCluster(t, 3)
	_, channel := o.connect()
	for _, name := range []string{"a", "b", "c"} {
		o.must(201, "PUT queues/{v}/"+name, `{"durable":true}`)
		o.publish(channel, name, 2)
	}
	o.shows("status", `{"healthy":true,"totals":{"queues":3,"messages":6,"connections":1},"nodes":[{},{},{"state":"running"}]}`)

	o.cluster.Node(2).Freeze()
	o.shows("nodes", `[{"running":true},{"running":true},{"name":"node3","running":false}]`)
	o.shows("overview", `{"queue_totals":{"messages":6},"object_totals":{"connections":1}}`)
	o.shows("status", `{"healthy":false,"problems":[{"kind":"node_down","summary":"node node3 does not answer"}]}`)
	o.shows("queues", `[{"state":"running","messages":2},{"state":"running","messages":2},{"state":"running","messages":2}]`)
	o.must(503, "GET health/checks/node-is-quorum-critical", "")
	o.cluster.Node(2).Kill()
	o.awaitSum("/metrics", "rabbitmq_queue_messages_ready", 6)

	o.cluster.Node(1).Kill()
	o.shows("status", `{"problems":[{"kind":"no_majority"},{"kind":"queues_unavailable"},{"kind":"node_down"},{"kind":"node_down"}]}`)
	o.must(503, "GET health/checks/is-in-service", "")
	o.awaitSum("/metrics", "trefoil_lease_held", 0)
	o.awaitSum("/metrics", "trefoil_queues_unavailable", 3)
	if o.sum("/metrics", "trefoil_leases_lost_total") == 0 {
		t.Error("no lost lease was counted")
	}
	o.refused(503, "nothing was changed", "PUT queues/{v}/d", "")
}

func TestMonitoringWakesNoQueue(t *testing.T) {
	o := onOwnCluster(t, 1)
	o.must(201, "PUT queues/{v}/q", "")
	o.has(publishToDefault, `{"routing_key":"q","payload":""}`, `{"routed":true}`)
	o.shows("queues/{v}/q", `{"asleep":true,"messages":1}`)
	elections := o.sum("/metrics", "trefoil_elections_won_total")
	for _, path := range []string{"queues", "overview", "status", "vhosts", "definitions", "health/checks/node-is-quorum-critical"} {
		o.must(200, "GET "+path, "")
	}
	var q struct {
		IdleSince string `json:"idle_since"`
	}
	o.read("queues/{v}/q", &q)
	if awake := o.sum("/metrics/per-object", "trefoil_replicas_awake"); q.IdleSince == "" || awake != 0 || o.sum("/metrics", "trefoil_elections_won_total") != elections {
		t.Errorf("%v replicas are awake, and the queue is idle since %q", awake, q.IdleSince)
	}
}
