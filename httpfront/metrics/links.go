package metrics

import (
	"github.com/trefoil-mq/trefoil/internal/link"
)

// links reports those that this node runs. The counts by status have RabbitMQ's names and words.
func (s *scrape) links() {
	shovels := map[string]uint64{"starting": 0, "running": 0, "terminated": 0}
	federation := map[string]uint64{"starting": 0, "running": 0, "error": 0}
	for _, l := range s.Stats.LocalLinks() {
		counts, status := federation, "error"
		if l.Kind == link.OfShovel {
			counts, status = shovels, "terminated"
		}
		switch l.State {
		case link.Starting:
			status = "starting"
		case link.Running, link.Blocked:
			status = "running"
		}
		counts[status]++
		labels := []string{"vhost", l.VHost, "kind", string(l.Kind), "name", l.Name, "upstream", l.Upstream, "id", l.ID.String()}
		s.gauge("trefoil_link_up", "1 while a shovel or federation link can move messages.", oneIf(l.State == link.Running), labels...)
		s.counter("trefoil_link_forwarded_total", "Messages that the link's destination has confirmed.", l.Forwarded, labels...)
		s.gauge("trefoil_link_pending", "Messages that the link has taken, and that await their confirm.", uint64(l.Pending), labels...)
		if l.Troubled() {
			s.gauge("trefoil_link_problem", "1 for a link that is down or blocked, with the cause.", 1, append(labels, "state", string(l.State), "cause", string(l.Cause))...)
		}
	}
	for status, n := range shovels {
		s.gauge("rabbitmq_shovel_dynamic", "Shovels on this node, by status.", n, "status", status)
	}
	for status, n := range federation {
		s.gauge("rabbitmq_federation_links", "Federation links on this node, by status.", n, "status", status)
	}
}
