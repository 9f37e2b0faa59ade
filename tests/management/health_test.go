package management

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHealthChecksPassAndFail(t *testing.T) {
	o := inOwnVHost(t)
	_, port, _ := net.SplitHostPort(o.Door.AMQP)
	for _, check := range []string{
		"alarms", "local-alarms", "virtual-hosts", "is-in-service", "ready-to-serve-clients", "node-is-quorum-critical",
		"port-listener/" + port, "protocol-listener/amqp091,http", "certificate-expiration/1/months",
	} {
		o.Shows("health/checks/"+check, `{"status":"ok"}`)
	}
	o.Has("GET aliveness-test/{v}", "", `{"status":"ok"}`)
	o.Must(503, "GET health/checks/port-listener/1", "")
	o.Must(503, "GET health/checks/protocol-listener/amqp,mqtt%2Fssl", "")
	o.Refused(400, "days", "GET health/checks/certificate-expiration/1/eons", "")
}

const publishToDefault = "POST exchanges/{v}/amq.default/publish"

func TestAnAlarmIsShownAndRefusesPublishes(t *testing.T) {
	o, _ := onOwnCluster(t, 1, "--disk-free-limit", "1000000GB")
	o.Shows("health/checks/alarms", `{"status":"failed","alarms":[{"node":"node1","resource":"disk"}]}`)
	o.Must(503, "GET health/checks/local-alarms", "")
	o.Has("GET nodes/node1", "", `{"disk_free_alarm":true,"mem_alarm":false}`)
	o.Has("GET status", "", `{"healthy":false,"problems":[{"kind":"disk_alarm","severity":"critical"}]}`)
	o.Refused(503, "low on disk", publishToDefault, `{"routing_key":"q","payload":""}`)
	o.AwaitSum("/metrics", "rabbitmq_alarms_free_disk_space_watermark", 1)
}

func TestANodeAnswersForTheClusterWhileOthersAreFrozenOrDown(t *testing.T) {
	o, cluster := onOwnCluster(t, 3)
	_, channel := o.Connect()
	for _, name := range []string{"a", "b", "c"} {
		o.Must(201, "PUT queues/{v}/"+name, `{"durable":true}`)
		o.Publish(channel, name, 2)
	}
	o.Shows("status", `{"healthy":true,"totals":{"queues":3,"messages":6,"connections":1},"nodes":[{},{},{"state":"running"}]}`)

	cluster.Node(2).Freeze()
	o.Shows("nodes", `[{"running":true},{"running":true},{"name":"node3","running":false}]`)
	o.Shows("overview", `{"queue_totals":{"messages":6},"object_totals":{"connections":1}}`)
	o.Shows("status", `{"healthy":false,"problems":[{"kind":"node_down","summary":"node node3 does not answer"}]}`)
	o.Shows("queues", `[{"state":"running","messages":2},{"state":"running","messages":2},{"state":"running","messages":2}]`)
	o.Must(503, "GET health/checks/node-is-quorum-critical", "")
	cluster.Node(2).Kill()
	o.AwaitSum("/metrics", "rabbitmq_queue_messages_ready", 6)

	cluster.Node(1).Kill()
	o.Shows("status", `{"problems":[{"kind":"no_majority"},{"kind":"queues_unavailable"},{"kind":"node_down"},{"kind":"node_down"}]}`)
	o.Must(503, "GET health/checks/is-in-service", "")
	o.AwaitSum("/metrics", "trefoil_lease_held", 0)
	o.AwaitSum("/metrics", "trefoil_queues_unavailable", 3)
	if o.Sum("/metrics", "trefoil_leases_lost_total") == 0 {
		t.Error("no lost lease was counted")
	}
	o.Refused(503, "nothing was changed", "PUT queues/{v}/d", "")
}

func TestMonitoringWakesNoQueue(t *testing.T) {
	o, _ := onOwnCluster(t, 1)
	o.Must(201, "PUT queues/{v}/q", "")
	o.Has(publishToDefault, `{"routing_key":"q","payload":""}`, `{"routed":true}`)
	o.Shows("queues/{v}/q", `{"asleep":true,"messages":1}`)
	elections := o.Sum("/metrics", "trefoil_elections_won_total")
	for _, path := range []string{"queues", "overview", "status", "vhosts", "definitions", "health/checks/node-is-quorum-critical"} {
		o.Must(200, "GET "+path, "")
	}
	var q struct {
		IdleSince string `json:"idle_since"`
	}
	o.Read("queues/{v}/q", &q)
	if awake := o.Sum("/metrics/per-object", "trefoil_replicas_awake"); q.IdleSince == "" || awake != 0 || o.Sum("/metrics", "trefoil_elections_won_total") != elections {
		t.Errorf("%v replicas are awake, and the queue is idle since %q", awake, q.IdleSince)
	}
}

func TestWhatAColdStartDropsIsCounted(t *testing.T) {
	o, cluster := onOwnCluster(t, 3)
	_, channel := o.Connect()
	o.Must(201, "PUT queues/{v}/durable", `{"durable":true}`)
	o.Must(201, "PUT queues/{v}/fleeting", "")
	o.Has("POST exchanges/{v}/amq.default/publish", `{"routing_key":"durable","payload":"transient"}`, `{"routed":true}`)
	o.Publish(channel, "durable", 1)
	o.Publish(channel, "fleeting", 2)
	for _, node := range cluster.Nodes() {
		o.Check(node.AwaitReplicas())
	}
	cluster.KillAll()
	o.Check(cluster.StartAll())
	o.On(1).Shows("discarded", `{"counts":[{"name":"fleeting","reason":"deleted","count":2},{"name":"durable","reason":"transient","count":1}]}`)
}

func TestOnlyAdministratorsProfileOrChangeMembers(t *testing.T) {
	admin := inOwnVHost(t)
	monitor := admin.As("monitoring", ".*")
	for _, verb := range []string{"drain", "resume", "remove"} {
		monitor.Refused(401, "Not administrator user", "PUT nodes/absent/"+verb, "")
		admin.Refused(404, "no node", "PUT nodes/absent/"+verb, "")
	}
	if profile := admin.Must(200, "GET /debug/pprof/goroutine?debug=1", ""); !strings.Contains(profile.Body, "goroutine profile") {
		t.Errorf("the profile is %.100s", profile.Body)
	}
}

func TestReadinessNamesNoQueue(t *testing.T) {
	o, cluster := onOwnCluster(t, 3)
	o.Must(201, "PUT queues/{v}/secret-queue", `{"durable":true}`)
	_, channel := o.Connect()
	o.Publish(channel, "secret-queue", 1)
	// With two copies lost, the queue's replicas stay behind until a person decides.
	cluster.KillAll()
	for _, node := range cluster.Nodes()[1:] {
		o.Check(os.RemoveAll(filepath.Join(node.DataDir(), "log")))
	}
	o.Check(cluster.StartAll())
	stranger := o.On(1)
	stranger.User = ""
	o.Await(func() string {
		r := stranger.Call("GET /ready?replicas", "")
		if strings.Contains(r.Body, "secret-queue") {
			t.Fatalf("anyone is told: %s", r.Body)
		}
		if r.Status != 503 || !strings.Contains(r.Body, "replica") {
			return "the node says: " + r.Body
		}
		return ""
	})
}
