package management

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/trefoil-mq/trefoil/tests/internal/testbed"
)

// scrape reads one node's metrics with Prometheus's own parser.
func (o operator) scrape(node *testbed.Node, path string) map[string]*dto.MetricFamily {
	o.t.Helper()
	r := o.send("GET", "http://"+node.Address(testbed.Metrics)+path, "")
	if r.status != 200 {
		o.t.Fatalf("%s gave %d: %s", path, r.status, r.body)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(r.body))
	o.check(err)
	return families
}

// sum adds up a metric over the running nodes, as a dashboard does. Of a histogram it takes the count.
func (o operator) sum(path, name string) (sum float64) {
	o.t.Helper()
	found := false
	for _, node := range o.cluster.Nodes() {
		if !node.Running() {
			continue
		}
		for _, m := range o.scrape(node, path)[name].GetMetric() {
			sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			found = true
		}
	}
	if !found {
		o.t.Errorf("%s has no %s", path, name)
	}
	return sum
}

func (o operator) awaitSum(path, name string, want float64) {
	o.t.Helper()
	o.await(func() string {
		if got := o.sum(path, name); got != want {
			return fmt.Sprintf("%s is %v on %s, want %v", name, got, path, want)
		}
		return ""
	})
}

func TestMetricsAddUpOverTheCluster(t *testing.T) {
	o := onOwnCluster(t, 3)
	publisher, out := o.connect()
	_, in := o.on(1).connect()
	for _, name := range []string{"q", "q", "empty"} {
		_, err := out.QueueDeclare(name, true, false, false, false, nil)
		o.check(err)
	}
	o.check(out.Publish("", "nowhere", true, false, amqp.Publishing{Body: make([]byte, 101)}))
	o.publish(out, "nowhere", 2)
	o.publish(out, "q", 10)
	o.check(publisher.Close())

	for _, get := range []struct {
		queue string
		noAck bool
	}{{"empty", true}, {"q", true}, {"q", true}, {"q", false}} {
		_, _, err := in.Get(get.queue, get.noAck)
		o.check(err)
	}
	o.check(in.Nack(3, false, true))
	o.check(in.Qos(3, 0, false))
	deliveries, err := in.Consume("q", "", false, false, false, false, nil)
	o.check(err)
	o.check((<-deliveries).Ack(false))
	o.must(204, "DELETE queues/{v}/empty", "")

	for name, want := range map[string]float64{
		"identity_info": 3, "build_info": 3, "connections": 1, "channels": 1, "queues": 1, "global_consumers": 1, "global_publishers": 0,
		"connections_opened_total": 2, "connections_closed_total": 1, "channels_opened_total": 2, "channels_closed_total": 1,
		"queues_declared_total": 3, "queues_created_total": 2, "queues_deleted_total": 1,
		"queue_messages_ready": 4, "queue_messages_unacked": 3, "message_size_bytes": 13,
	} {
		o.awaitSum("/metrics", "rabbitmq_"+name, want)
	}
	for name, want := range map[string]float64{
		"received": 13, "received_confirm": 12, "confirmed": 12, "routed": 10, "unroutable_dropped": 2, "unroutable_returned": 1,
		"delivered": 7, "delivered_consume_auto_ack": 0, "delivered_consume_manual_ack": 4, "delivered_get_auto_ack": 2,
		"delivered_get_manual_ack": 1, "get_empty": 1, "redelivered": 1, "acknowledged": 1,
	} {
		o.awaitSum("/metrics", "rabbitmq_global_messages_"+name+"_total", want)
	}
	o.awaitSum("/metrics/per-object", "rabbitmq_queue_consumers", 1)
	o.awaitSum("/metrics/per-object", "trefoil_replica_lag_entries", 0)
	o.awaitSum("/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics&family=queue_consumer_count", "rabbitmq_detailed_queue_messages_ready", 4)
	for _, name := range []string{
		"rabbitmq_erlang_uptime_seconds", "rabbitmq_resident_memory_limit_bytes", "rabbitmq_process_resident_memory_bytes",
		"rabbitmq_disk_space_available_bytes", "rabbitmq_process_max_fds", "rabbitmq_process_open_fds", "rabbitmq_raft_term",
		"rabbitmq_raft_commit_index", "rabbitmq_raft_last_written_index", "rabbitmq_raft_snapshot_index", "trefoil_log_sync_seconds",
	} {
		if o.sum("/metrics/per-object", name) <= 0 {
			t.Errorf("%s is not positive", name)
		}
	}
	o.await(func() string { // Only a leader that is awake has a latency.
		o.has(publishToDefault, `{"routing_key":"q","payload":""}`, `{"routed":true}`)
		if o.sum("/metrics/per-object", "rabbitmq_raft_commit_latency_seconds") <= 0 {
			return "no commit was timed"
		}
		return ""
	})
	if small := o.scrape(o.node, "/metrics")["rabbitmq_message_size_bytes"].Metric[0].Histogram.Bucket; small[1].GetCumulativeCount()-small[0].GetCumulativeCount() != 1 {
		t.Errorf("the buckets are %v", small)
	}
	o.header = http.Header{"Accept": {"application/openmetrics-text;version=1.0.0"}} // As Prometheus asks.
	if r := o.send("GET", "http://"+o.node.Address(testbed.Metrics)+"/metrics", ""); !strings.Contains(r.body, `le="100.0"`) {
		t.Error("the buckets are not spelt as the dashboards match them")
	}
	if r := o.send("GET", "http://"+o.node.Address(testbed.Metrics)+"/metrics/detailed?family=typo", ""); r.status != 400 || !strings.Contains(r.body, "typo") {
		t.Errorf("an unknown family gave %d %s", r.status, r.body)
	}
}
