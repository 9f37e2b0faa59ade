package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// series is one metric of a queue or of a replica. Its name follows a prefix that depends on the endpoint.
type series struct {
	kind       prometheus.ValueType
	name, help string
	value      func(*queue.Report) float64
}

func count(kind prometheus.ValueType, name, help string, value func(*queue.Counts) uint64) series {
	return series{kind, name, help, func(r *queue.Report) float64 { return float64(value(&r.Counts)) }}
}

var (
	depthSeries = []series{
		count(gauge, "queue_messages", "Messages in the queue.", (*queue.Counts).Messages),
		count(gauge, "queue_messages_ready", "Messages ready for a consumer.", func(c *queue.Counts) uint64 { return c.Ready }),
		count(gauge, "queue_messages_unacked", "Messages delivered and not yet acknowledged.", func(c *queue.Counts) uint64 { return c.Unacknowledged }),
	}
	consumerSeries = []series{
		count(gauge, "queue_consumers", "Consumers of the queue.", func(c *queue.Counts) uint64 { return c.Consumers }),
	}
	contentSeries = []series{
		count(gauge, "queue_messages_delayed", "Messages that are not yet due.", func(c *queue.Counts) uint64 { return c.Delayed }),
		count(gauge, "queue_messages_parked", "Messages that have nowhere to go, and wait for a person.", func(c *queue.Counts) uint64 { return c.Parked }),
		count(gauge, "queue_messages_persistent", "Messages published as persistent.", func(c *queue.Counts) uint64 { return c.Persistent }),
		count(gauge, "queue_messages_bytes", "Bytes in the bodies of all messages.", (*queue.Counts).Bytes),
		count(gauge, "queue_messages_ready_bytes", "Bytes in the bodies of ready messages.", func(c *queue.Counts) uint64 { return c.ReadyBytes }),
		count(gauge, "queue_messages_unacked_bytes", "Bytes in the bodies of unacknowledged messages.", func(c *queue.Counts) uint64 { return c.UnacknowledgedBytes }),
	}
	// Keys and tenants come and go without bound, so they are counted and never named.
	lineSeries = []series{
		count(gauge, "queue_messages_waiting", "Ready messages that are behind an earlier one of their key.", func(c *queue.Counts) uint64 { return c.Waiting }),
		count(gauge, "queue_keys", "Order keys that have messages.", func(c *queue.Counts) uint64 { return c.Keys }),
		count(gauge, "queue_tenants", "Tenants that have messages.", func(c *queue.Counts) uint64 { return c.Tenants }),
	}
	// A sum of these over a node's queues would fall whenever one moved, so they are never aggregated.
	flowSeries = []series{
		count(counter, "queue_messages_published_total", "Messages that entered the queue.", func(c *queue.Counts) uint64 { return c.Published }),
		count(counter, "queue_messages_delivered_total", "Deliveries from the queue.", func(c *queue.Counts) uint64 { return c.Delivered }),
		count(counter, "queue_messages_redelivered_total", "Repeated deliveries.", func(c *queue.Counts) uint64 { return c.Redelivered }),
		count(counter, "queue_messages_acked_total", "Messages acknowledged.", func(c *queue.Counts) uint64 { return c.Acknowledged }),
	}
	ageSeries = series{gauge, "trefoil_queue_oldest_ready_age_seconds", "How long the oldest ready message has waited, or 0.", func(r *queue.Report) float64 {
		if r.Counts.OldestReadyAt == 0 {
			return 0
		}
		return max(0, time.Since(time.UnixMilli(r.Counts.OldestReadyAt)).Seconds())
	}}
	raftSeries = []series{
		{gauge, "raft_term", "Term of the replica's last entry.", func(r *queue.Report) float64 { return float64(r.Term) }},
		{gauge, "raft_commit_index", "Last entry that the replica has applied.", func(r *queue.Report) float64 { return float64(r.Applied) }},
		{gauge, "raft_last_written_index", "Last entry in the replica's log.", func(r *queue.Report) float64 { return float64(r.LastIndex) }},
		{gauge, "raft_snapshot_index", "Last entry in the replica's snapshot.", func(r *queue.Report) float64 { return float64(r.SnapshotIndex) }},
		{gauge, "raft_commit_latency_seconds", "On a leader, the time that a recent entry took to commit.", func(r *queue.Report) float64 { return r.CommitLatency.Seconds() }},
	}
)

const raftFamily = "ra_metrics"

// families are RabbitMQ's groups of series, as /metrics/detailed takes them.
var families = map[string][]series{
	"queue_coarse_metrics":   depthSeries,
	"queue_consumer_count":   consumerSeries,
	"queue_metrics":          slices.Concat(consumerSeries, contentSeries),
	"queue_delivery_metrics": flowSeries,
	raftFamily:               raftSeries,
}

// subject is a queue with a report on it.
type subject struct {
	*topology.Queue
	report queue.Report
}

// spokenFor returns the queues that this node reports, and how many in the cluster are in each state.
func (s *scrape) spokenFor() (own []subject, states map[stats.State]uint64) {
	all, states := s.Stats.Queues.Now(), map[stats.State]uint64{}
	for q := range s.Table.Queues() {
		state := all.Of(q)
		if states[state.State]++; state.Speaker == s.Stats.Self() {
			own = append(own, subject{q, state.Report})
		}
	}
	return own, states
}

func (s *scrape) replicas() (own []subject) {
	for _, report := range s.Replicas.Reports() {
		if q := s.Table.QueueByID(report.Queue); q != nil {
			own = append(own, subject{q, report})
		}
	}
	return own
}

// summary is what /metrics and /metrics/per-object share.
func (s *scrape) summary() (queues, replicas []subject) {
	s.node()
	s.links()
	queues, states := s.spokenFor()
	s.discards(queues)
	s.gauge("rabbitmq_queues", "Queues that this node reports.", uint64(len(queues)))
	s.gauge("trefoil_queues_unavailable", "Queues in the cluster of which this node reaches no majority.",
		states[stats.Minority]+states[stats.Down]+states[stats.AwaitingDecision])
	s.gauge("trefoil_queues_awaiting_decision", "Queues that may lack confirmed messages, and wait for a person.", states[stats.AwaitingDecision])

	var awake, filling, halted, lag uint64
	var latency float64
	replicas = s.replicas()
	for _, r := range replicas {
		awake, filling = awake+oneIf(!r.report.Asleep), filling+oneIf(!r.report.Filled)
		halted += oneIf(r.report.Halted != "")
		lag, latency = max(lag, r.report.Lag), max(latency, r.report.CommitLatency.Seconds())
	}
	s.gauge("trefoil_replicas", "Replicas on this node.", uint64(len(replicas)))
	s.gauge("trefoil_replicas_awake", "Replicas that are not asleep.", awake)
	s.gauge("trefoil_replicas_filling", "Replicas that still wait for their copy.", filling)
	s.gauge("trefoil_replicas_halted", "Replicas that have stopped at an entry which they cannot apply.", halted)
	s.gauge("trefoil_replica_max_lag_entries", "The most entries that a follower of this node lacks.", lag)
	s.emit(gauge, "rabbitmq_raft_max_commit_latency_seconds", "The highest commit latency of the queues that this node leads.", latency, "ra_system", "quorum_queues")
	return queues, replicas
}

func (s *scrape) aggregated() {
	queues, _ := s.summary()
	s.streams(queues, false)
	s.sum(queues, "rabbitmq_", slices.Concat(depthSeries, consumerSeries, contentSeries))
	s.sum(queues, "trefoil_", lineSeries)
	var oldest float64
	for i := range queues {
		oldest = max(oldest, ageSeries.value(&queues[i].report))
	}
	s.emit(gauge, ageSeries.name, ageSeries.help, oldest)
}

func (s *scrape) sum(queues []subject, prefix string, all []series) {
	for _, m := range all {
		var sum float64
		for i := range queues {
			sum += m.value(&queues[i].report)
		}
		s.emit(m.kind, prefix+m.name, m.help, sum)
	}
}

func (s *scrape) perObject() {
	queues, replicas := s.summary()
	s.streams(queues, true)
	s.each(queues, "rabbitmq_", slices.Concat(depthSeries, consumerSeries, contentSeries, flowSeries))
	s.each(queues, "", []series{ageSeries})
	s.each(replicas, "rabbitmq_", raftSeries)
	for _, q := range queues {
		s.gauge("trefoil_replica_lag_entries", "Entries that the queue's slowest follower lacks.", q.report.Lag, "vhost", q.VHost, "queue", q.Name)
	}
	s.each(slices.DeleteFunc(queues, func(q subject) bool {
		return q.Behaviour.Settings.OrderBy == "" && q.Behaviour.Settings.ShareBy == ""
	}), "trefoil_", lineSeries)
}

// detailed takes known families. No vhosts means all.
func (s *scrape) detailed(asked, vhosts []string) {
	elsewhere := func(q subject) bool { return vhosts != nil && !slices.Contains(vhosts, q.VHost) }
	var wanted []series
	for _, family := range asked {
		for _, m := range families[family] {
			if family != raftFamily && !slices.ContainsFunc(wanted, func(other series) bool { return other.name == m.name }) {
				wanted = append(wanted, m)
			}
		}
	}
	if wanted != nil {
		queues, _ := s.spokenFor()
		s.each(slices.DeleteFunc(queues, elsewhere), "rabbitmq_detailed_", wanted)
	}
	if slices.Contains(asked, raftFamily) {
		s.each(slices.DeleteFunc(s.replicas(), elsewhere), "rabbitmq_detailed_", raftSeries)
	}
}

func (s *scrape) each(subjects []subject, prefix string, all []series) {
	// A queue that is declared anew during the scrape may be listed twice, which would fail all of it.
	seen := map[[2]string]bool{}
	for i := range subjects {
		q := &subjects[i]
		if name := [2]string{q.VHost, q.Name}; !seen[name] {
			seen[name] = true
			for _, m := range all {
				s.emit(m.kind, prefix+m.name, m.help, m.value(&q.report), "vhost", q.VHost, "queue", q.Name)
			}
		}
	}
}
