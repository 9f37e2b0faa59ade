package metrics

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

const protocol = "amqp091"

// identity is what every panel of RabbitMQ's dashboards joins on.
func (s *scrape) identity(endpoint string) {
	s.gauge("rabbitmq_identity_info", "The node and its cluster.", 1,
		"rabbitmq_node", s.Name, "rabbitmq_cluster", s.Table.ClusterName(),
		"rabbitmq_cluster_permanent_id", s.Cluster.Status().Cluster, "rabbitmq_endpoint", endpoint)
	s.gauge("rabbitmq_build_info", "The RabbitMQ that is imitated, and the real versions.", 1,
		"rabbitmq_version", amqp.ImitatedVersion, "erlang_version", runtime.Version(), "trefoil_version", s.Stats.Version())
}

func (s *scrape) node() {
	n := s.Stats.Local()
	s.resources(n)
	s.host(&n.Host)
	s.clients(n)
	s.traffic(&n.Clients.Traffic)
	s.sizes(&n.Clients.Sizes)
	s.membership(n)
	s.repairs(n.Replicas)
}

func (s *scrape) resources(n *stats.Node) {
	s.emit(gauge, "rabbitmq_erlang_uptime_seconds", "Time since the node started.", n.Uptime.Seconds())
	s.gauge("rabbitmq_resident_memory_limit_bytes", "Memory use at which publishers are blocked.", n.Usage.MemoryLimit)
	s.gauge("rabbitmq_disk_space_available_bytes", "Free space for the data directory.", n.Usage.DiskFree)
	s.gauge("rabbitmq_disk_space_available_limit_bytes", "Free space below which publishers are blocked.", n.Usage.DiskFreeLimit)
	s.gauge("rabbitmq_alarms_memory_used_watermark", "1 while this node has a memory alarm.", oneIf(n.Usage.MemoryAlarm))
	s.gauge("rabbitmq_alarms_free_disk_space_watermark", "1 while this node has a disk alarm.", oneIf(n.Usage.DiskAlarm))
}

func (s *scrape) host(h *stats.Host) {
	s.gauge("trefoil_disk_hung", "1 while this node's disk does not answer.", oneIf(h.Disk.Hung))
	s.gauge("trefoil_disk_slow", "1 while this node's disk is very slow, or hangs.", oneIf(h.Disk.Slow))
	s.emit(gauge, "trefoil_clock_offset_seconds", "How far this node's clock is ahead of the cluster's.", h.ClockOffset.Seconds())
	s.counter("trefoil_log_lines_dropped_total", "Lines of the node's own log that nothing read in time.", h.DroppedLogLines)
	s.counter("trefoil_sockets_refused_total", "Clients turned away for want of file descriptors.", h.RefusedSockets)
}

func (s *scrape) clients(n *stats.Node) {
	c := &n.Clients
	s.gauge("rabbitmq_connections", "Open connections.", c.Connections())
	s.gauge("rabbitmq_channels", "Open channels.", c.Channels())
	s.gauge("rabbitmq_consumers", "Consumers on this node's connections.", c.Consumers)
	s.gauge("rabbitmq_global_consumers", "Consumers on this node's connections.", c.Consumers, "protocol", protocol)
	s.gauge("rabbitmq_global_publishers", "Open channels that have published.", c.Publishers, "protocol", protocol)
	s.counter("rabbitmq_connections_opened_total", "Connections opened.", c.ConnectionsOpened)
	s.counter("rabbitmq_connections_closed_total", "Connections closed.", c.ConnectionsClosed)
	s.counter("rabbitmq_channels_opened_total", "Channels opened.", c.ChannelsOpened)
	s.counter("rabbitmq_channels_closed_total", "Channels closed.", c.ChannelsClosed)
	s.counter("rabbitmq_queues_declared_total", "Queue declarations, repeated ones included.", c.QueuesDeclared)
	s.counter("rabbitmq_queues_created_total", "Queues created.", n.QueuesCreated)
	s.counter("rabbitmq_queues_deleted_total", "Queues deleted.", n.QueuesDeleted)
}

var trafficSeries = []struct {
	name, help string
	event      activity.Event
}{
	{"received", "Messages from publishers.", activity.Published},
	{"received_confirm", "Messages from publishers that expect a confirm.", activity.PublishedForConfirm},
	{"confirmed", "Messages confirmed to publishers.", activity.Confirmed},
	{"routed", "Copies of messages handed to queues.", activity.Routed},
	{"unroutable_dropped", "Messages that reached no queue and were dropped.", activity.Dropped},
	{"unroutable_returned", "Messages that reached no queue and were returned.", activity.Returned},
	{"delivered_consume_manual_ack", "Deliveries to consumers that acknowledge.", activity.Delivered},
	{"delivered_consume_auto_ack", "Deliveries to consumers that do not acknowledge.", activity.DeliveredNoAck},
	{"delivered_get_manual_ack", "Messages fetched with basic.get, to be acknowledged.", activity.Got},
	{"delivered_get_auto_ack", "Messages fetched with basic.get, not to be acknowledged.", activity.GotNoAck},
	{"get_empty", "Times that basic.get found nothing.", activity.GotNothing},
	{"redelivered", "Deliveries marked redelivered.", activity.Redelivered},
	{"acknowledged", "Messages acknowledged by consumers.", activity.Acknowledged},
}

func (s *scrape) traffic(t *activity.Traffic) {
	for _, series := range trafficSeries {
		s.counter("rabbitmq_global_messages_"+series.name+"_total", series.help, t[series.event], "protocol", protocol)
	}
	s.counter("rabbitmq_global_messages_delivered_total", "Messages given to clients.", t.Sum(activity.Deliveries...), "protocol", protocol)
	s.counter("trefoil_messages_nacked_total", "Publishes answered with basic.nack.", t[activity.Nacked])
}

func (s *scrape) sizes(sizes *activity.Sizes) {
	var count uint64
	buckets := map[float64]uint64{}
	for bucket, n := range sizes.Buckets {
		if count += n; bucket < len(activity.SizeBounds) {
			buckets[float64(activity.SizeBounds[bucket])] = count
		}
	}
	description := prometheus.NewDesc("rabbitmq_message_size_bytes", "Bodies from publishers.", []string{"protocol"}, nil)
	s.out <- prometheus.MustNewConstHistogram(description, count, float64(sizes.Bytes), buckets, protocol)
}

func (s *scrape) membership(n *stats.Node) {
	status := s.Cluster.Status()
	var unreachable uint64
	for _, member := range status.Members {
		unreachable += oneIf(!member.Reachable)
	}
	s.gauge("rabbitmq_unreachable_cluster_peers_count", "Members that this node has no connection to.", unreachable)
	s.gauge("trefoil_cluster_members", "Members of the cluster, running or not.", uint64(len(status.Members)))
	s.gauge("trefoil_catalog_leader", "1 on the node that leads the catalog.", oneIf(status.Leader == status.Self))
	s.gauge("trefoil_catalog_version", "Changes in this node's routing table.", uint64(status.Version))
	s.gauge("trefoil_format_level", "The format level that the cluster has agreed on.", uint64(status.Format))
	s.gauge("trefoil_lease_held", "1 while this node reaches a majority and may confirm publishes.", oneIf(n.Leased))
	s.counter("trefoil_leases_lost_total", "Times that this node's lease ran out.", s.leasesLost.Load())
}

func (s *scrape) repairs(t queue.Totals) {
	s.counter("trefoil_elections_won_total", "Elections of queues that this node won, those on waking included.", t.Elections)
	s.counter("trefoil_snapshots_taken_total", "Snapshots that this node's replicas took.", t.SnapshotsTaken)
	s.counter("trefoil_snapshots_installed_total", "Snapshots that this node's replicas caught up from.", t.SnapshotsInstalled)
	s.counter("trefoil_bodies_repaired_total", "Messages that were damaged here and fetched from a peer.", t.BodiesRepaired)
	s.counter("trefoil_bodies_lost_total", "Messages of which no replica had a good copy.", t.BodiesLost)
	s.counter("trefoil_replicas_replaced_total", "Replicas copied anew after damage to the log.", t.ReplicasReplaced)
}
