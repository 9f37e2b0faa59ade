package topology

import (
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
)

// Federation keeps two trails, each an array of tables with the latest first.
const (
	// ReceivedFromHeader lists the upstreams that a message has left.
	ReceivedFromHeader = "x-received-from"
	// BoundFromArgument lists the downstreams that have mirrored a binding.
	BoundFromArgument = "x-bound-from"
)

// Site is one vhost of one cluster, as a trail names it.
type Site struct{ Cluster, VHost string }

// In reports whether a trail has passed the site.
func (s Site) In(trail []any) bool {
	return slices.ContainsFunc(trail, func(entry any) bool {
		hop, _ := entry.(amqp.Table)
		return amqp.Equal(hop["cluster-name"], s.Cluster) && amqp.Equal(hop["vhost"], s.VHost)
	})
}

// Admits reports whether a message with these headers may be federated to the site.
func (s Site) Admits(headers []byte, maxHops int64) bool {
	value, _ := amqp.FindField(headers, ReceivedFromHeader)
	trail, _ := value.([]any)
	return int64(len(trail)) < maxHops && !s.In(trail)
}
