package checker

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

const (
	connectionForced = 320
	// starvation is how many deliveries to its peers show that a silent consumer is passed over:
	// consumers with free prefetch take turns.
	starvation = 200
)

func (r *run) checkDisturbances() {
	for _, e := range r.events {
		if e.Kind != history.Interrupted && e.Kind != history.Nacked && e.Kind != history.Cancelled {
			continue
		}
		c := r.connections[e.Connection]
		if e.Code != 0 && e.Code != connectionForced || !r.exposed(c, e.At) {
			r.report(Disturbed, e.At, "connection %d to node %d was %s: %d %s", c.id, c.node+1, e.Kind, e.Code, e.Text)
		}
	}
}

func (r *run) checkStalls() {
	for _, c := range r.consumers {
		since := c.consuming
		for _, d := range c.deliveries {
			r.checkSilence(c, since, d.At)
			since = d.At
		}
		r.checkSilence(c, since, min(c.ended, r.end))
	}
}

// checkSilence judges a time in which a consumer got nothing.
func (r *run) checkSilence(c *connection, from, to time.Duration) {
	if r.calm(c, from, to) <= Patience {
		return
	}
	for _, p := range r.publishes {
		arrived := never
		if deliveries := r.byPlace[place{c.queue, p.Message}]; len(deliveries) > 0 {
			arrived = deliveries[0].At
		}
		// A message that never arrived is reported as lost.
		if arrived != never && r.calm(c, max(from, r.due(p, c.queue)), min(to, arrived)) > Patience {
			r.report(Stalled, from, "%s kept %v from its consumer on node %d until %s", c.queue, p.Message, c.node+1, arrived)
			return
		}
	}
	passedOver := 0
	for _, d := range r.deliveries {
		if d.Queue == c.queue && from < d.At && d.At < to && !r.exposed(c, d.At) {
			passedOver++
		}
	}
	if passedOver >= starvation {
		r.report(Stalled, from, "the consumer of %s on node %d got none of %d deliveries", c.queue, c.node+1, passedOver)
	}
}

// due returns the time from which a queue owes its consumers a message.
func (r *run) due(p *publish, queue string) time.Duration {
	if !p.confirmed {
		return never
	}
	if slices.Contains(p.Routes, queue) {
		return p.answered + p.Delay
	}
	for _, source := range r.sources[queue] {
		if !slices.Contains(p.Routes, source.Name) {
			continue
		}
		if source.TTL > 0 || source.Replayed {
			return p.answered + source.TTL
		}
		for _, d := range r.byPlace[place{source.Name, p.Message}] {
			if d.settlement == history.Rejected && r.final(d) {
				return d.settled
			}
		}
	}
	return never
}
