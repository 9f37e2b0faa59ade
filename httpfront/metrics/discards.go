package metrics

import "github.com/trefoil-mq/trefoil/broker/discard"

// discards reports the node's ledger and the queues that it leads. Only places that have
// dropped something have a series, but every reason has one from the start, for alerts to rest on.
func (s *scrape) discards(queues []subject) {
	counts := s.Discards.Counts()
	for i := range queues {
		counts.AddQueue(queues[i].Queue, &queues[i].report.Counts)
	}
	for _, reason := range discard.Reasons() {
		counts[discard.Line{Kind: discard.Other, Reason: reason}] += 0
	}
	for line, n := range counts {
		s.counter("trefoil_discarded_messages_total", "Messages that the broker dropped, by exchange or queue and by reason.", n,
			"vhost", line.VHost, "kind", string(line.Kind), "name", line.Name, "reason", string(line.Reason))
	}
}
