package node

import (
	"net/http"

	"github.com/trefoil-mq/trefoil/internal/httpapi"
	"github.com/trefoil-mq/trefoil/internal/metrics"
	"github.com/trefoil-mq/trefoil/internal/stats"
)

// manage mounts the metrics, and returns a handler that puts the management API before the other pages.
func (n *Node) manage(pages, metricsMux *http.ServeMux) http.Handler {
	collector := stats.New(stats.Config{
		Self: n.directory.Node(), Version: n.config.Version, Listeners: n.describeListeners(),
		Table: n.table, Mesh: n.mesh, Front: n.front, Replicas: n.queues, Lease: n.cluster, Alarms: n.alarms,
		Discards: n.broker.Discards(),
	})
	n.metrics.Mount(metricsMux, metrics.Sources{
		Name: n.Name(), Table: n.table, Cluster: n.cluster, Stats: collector, Replicas: n.queues, Discards: n.broker.Discards(),
	})
	config := httpapi.Config{
		Table: n.table, Cluster: n.cluster, Broker: n.broker, Stats: collector, Ready: n.Ready,
		MaxMessageSize: n.front.MaxMessageSize(), Version: n.config.Version, Logger: n.logger,
	}
	if n.certificates != nil {
		config.CertificateExpiry = n.certificates.NotAfter
	}
	api := httpapi.New(config)
	n.routeMembership(api)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if httpapi.Serves(r) {
			api.ServeHTTP(w, r)
		} else {
			pages.ServeHTTP(w, r)
		}
	})
}

func (n *Node) describeListeners() []stats.Listener {
	addresses := n.Addresses()
	all := []stats.Listener{
		{Protocol: "amqp", Address: addresses.AMQP},
		{Protocol: "clustering", Address: addresses.RPC},
		{Protocol: "http", Address: addresses.HTTP},
		{Protocol: "http/prometheus", Address: addresses.Metrics},
	}
	if secure := n.listeners.amqps; secure != nil {
		all = append(all, stats.Listener{Protocol: "amqp/ssl", Address: secure.Addr().String()})
	}
	if secure := n.listeners.https; secure != nil {
		all = append(all, stats.Listener{Protocol: "https", Address: secure.Addr().String()})
	}
	return all
}
