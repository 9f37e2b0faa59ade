package node

import (
	"net/http"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/httpfront"
	"github.com/trefoil-mq/trefoil/httpfront/metrics"
)

// manage mounts the metrics, and returns a handler that puts the management API before the other pages.
func (n *Node) manage(pages, metricsMux *http.ServeMux) http.Handler {
	n.stats = stats.New(stats.Config{
		Self: n.directory.Node(), Version: n.config.Version, Listeners: n.describeListeners(),
		Table: n.table, Mesh: n.mesh, Registry: n.broker, Replicas: n.queues, Links: n.links, Lease: n.cluster, Alarms: n.alarms,
		Discards: n.broker.Discards(), Host: n.describeHost, Date: n.broker.Date,
	})
	n.metrics.Mount(metricsMux, metrics.Sources{
		Name: n.Name(), Table: n.table, Cluster: n.cluster, Stats: n.stats, Replicas: n.queues, Discards: n.broker.Discards(),
	})
	config := httpfront.Config{
		Table: n.table, Cluster: n.cluster, Broker: n.broker, Stats: n.stats, Ready: n.Ready, Losses: n.queues, Events: n.journal, OAuth: n.config.OAuth,
		Disk: n.mesh.Disk, ClockOffset: n.clock.Offset, Profiles: n.config.Profiles,
		Version: n.config.Version, Logger: n.logger,
	}
	if config.Profiles == nil {
		config.Profiles = http.NotFoundHandler()
	}
	if n.certificates != nil {
		config.CertificateExpiry = n.certificates.NotAfter
	}
	api := httpfront.New(config)
	n.routeMembership(api)
	return api.Before(pages)
}

func (n *Node) describeHost() stats.Host {
	self := n.directory.Node()
	host := stats.Host{Disk: n.mesh.Disk(self), ClockOffset: n.clock.Offset(self), RefusedSockets: n.listeners.refused.Load()}
	if n.config.DroppedLogLines != nil {
		host.DroppedLogLines = n.config.DroppedLogLines()
	}
	if claim := n.cluster.Claim(); claim != nil {
		host.ClaimedBy = claim.Claimant()
	}
	return host
}

func (n *Node) describeListeners() []stats.Listener {
	addresses := n.Addresses()
	all := []stats.Listener{
		{Protocol: "amqp", Address: addresses.AMQP},
		{Protocol: "clustering", Address: addresses.RPC},
		{Protocol: "http", Address: addresses.HTTP},
		{Protocol: "http/prometheus", Address: addresses.Metrics},
		{Protocol: "amqp/ssl", Address: addressOf(n.listeners.amqps)},
		{Protocol: "https", Address: addressOf(n.listeners.https)},
	}
	for _, port := range ports {
		all = append(all, stats.Listener{Protocol: port.protocol, Address: n.Address(port.flag)})
	}
	return slices.DeleteFunc(all, func(l stats.Listener) bool { return l.Address == "" })
}
