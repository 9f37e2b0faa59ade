package management

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestMetricsAddUpOverTheCluster(t *testing.T) {
	o, _ := onOwnCluster(t, 3)
	publisher, out := o.Connect()
	_, in := o.On(1).Connect()
	for _, name := range []string{"q", "q", "empty"} {
		_, err := out.QueueDeclare(name, true, false, false, false, nil)
		o.Check(err)
	}
	o.Check(out.Publish("", "nowhere", true, false, amqp.Publishing{Body: make([]byte, 101)}))
	o.Publish(out, "nowhere", 2)
	o.Publish(out, "q", 10)
	o.Check(publisher.Close())

	for _, get := range []struct {
		queue string
		noAck bool
	}{{"empty", true}, {"q", true}, {"q", true}, {"q", false}} {
		_, _, err := in.Get(get.queue, get.noAck)
		o.Check(err)
	}
	o.Check(in.Nack(3, false, true))
	o.Check(in.Qos(3, 0, false))
	deliveries, err := in.Consume("q", "", false, false, false, false, nil)
	o.Check(err)
	o.Check((<-deliveries).Ack(false))
	o.Must(204, "DELETE queues/{v}/empty", "")

	for name, want := range map[string]float64{
		"identity_info": 3, "build_info": 3, "connections": 1, "channels": 1, "queues": 1, "global_consumers": 1, "global_publishers": 0,
		"connections_opened_total": 2, "connections_closed_total": 1, "channels_opened_total": 2, "channels_closed_total": 1,
		"queues_declared_total": 3, "queues_created_total": 2, "queues_deleted_total": 1,
		"queue_messages_ready": 4, "queue_messages_unacked": 3, "message_size_bytes": 13,
	} {
		o.AwaitSum("/metrics", "rabbitmq_"+name, want)
	}
	for name, want := range map[string]float64{
		"received": 13, "received_confirm": 12, "confirmed": 12, "routed": 10, "unroutable_dropped": 2, "unroutable_returned": 1,
		"delivered": 7, "delivered_consume_auto_ack": 0, "delivered_consume_manual_ack": 4, "delivered_get_auto_ack": 2,
		"delivered_get_manual_ack": 1, "get_empty": 1, "redelivered": 1, "acknowledged": 1,
	} {
		o.AwaitSum("/metrics", "rabbitmq_global_messages_"+name+"_total", want)
	}
	o.AwaitSum("/metrics/per-object", "rabbitmq_queue_consumers", 1)
	o.AwaitSum("/metrics/per-object", "trefoil_replica_lag_entries", 0)
	o.AwaitSum("/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics&family=queue_consumer_count", "rabbitmq_detailed_queue_messages_ready", 4)
	for _, name := range []string{
		"rabbitmq_erlang_uptime_seconds", "rabbitmq_resident_memory_limit_bytes", "rabbitmq_process_resident_memory_bytes",
		"rabbitmq_disk_space_available_bytes", "rabbitmq_process_max_fds", "rabbitmq_process_open_fds", "rabbitmq_raft_term",
		"trefoil_queue_oldest_ready_age_seconds",
		"rabbitmq_raft_commit_index", "rabbitmq_raft_last_written_index", "rabbitmq_raft_snapshot_index", "trefoil_log_sync_seconds",
	} {
		if o.Sum("/metrics/per-object", name) <= 0 {
			t.Errorf("%s is not positive", name)
		}
	}
	o.Await(func() string { // Only a leader that is awake has a latency.
		o.Has(publishToDefault, `{"routing_key":"q","payload":""}`, `{"routed":true}`)
		if o.Sum("/metrics/per-object", "rabbitmq_raft_commit_latency_seconds") <= 0 {
			return "no commit was timed"
		}
		return ""
	})
	if small := o.Scrape(o.Door, "/metrics")["rabbitmq_message_size_bytes"].Metric[0].Histogram.Bucket; small[1].GetCumulativeCount()-small[0].GetCumulativeCount() != 1 {
		t.Errorf("the buckets are %v", small)
	}
	o.Header = http.Header{"Accept": {"application/openmetrics-text;version=1.0.0"}} // As Prometheus asks.
	if r := o.Send("GET", "http://"+o.Door.Metrics+"/metrics", ""); !strings.Contains(r.Body, `le="100.0"`) {
		t.Error("the buckets are not spelt as the dashboards match them")
	}
	if r := o.Send("GET", "http://"+o.Door.Metrics+"/metrics/detailed?family=typo", ""); r.Status != 400 || !strings.Contains(r.Body, "typo") {
		t.Errorf("an unknown family gave %d %s", r.Status, r.Body)
	}
}
