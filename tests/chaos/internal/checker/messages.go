package checker

import (
	"slices"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

func (r *run) checkPublishes() {
	for _, p := range r.publishes {
		c := r.connections[p.Message.Publisher]
		switch waited := r.calm(c, p.At, p.answered); {
		case p.answered == never && (c.ended == never || waited > Patience):
			r.report(Unanswered, p.At, "%v to %v through node %d", p.Message, p.Routes, c.node+1)
		case waited > Patience:
			r.report(Stalled, p.At, "%v to %v through node %d waited %s for its answer", p.Message, p.Routes, c.node+1, waited)
		}
		if p.returned && len(p.Routes) > 0 {
			r.report(Misrouted, p.At, "node %d found no route for %v, which was bound to %v", c.node+1, p.Message, p.Routes)
		}
	}
}

func (r *run) checkLosses() {
	for _, p := range r.publishes {
		for _, queue := range p.Routes {
			at := place{queue, p.Message}
			if p.confirmed && !p.returned && !r.superseded(p, queue) || len(r.byPlace[at]) > 0 {
				r.checkLoss(p, at)
			} else if dead := (place{r.queues[queue].DeadLetter, p.Message}); len(r.byPlace[dead]) > 0 {
				r.checkLoss(p, at)
			}
		}
	}
}

// checkLoss follows a message that a queue is known to have taken.
func (r *run) checkLoss(p *publish, at place) {
	q := r.queues[at.queue]
	switch {
	case r.settledAs(at, history.Acked):
	case q.DeadLetter == "" || !r.died(at):
		r.report(Lost, p.At, "%v is gone from %s after %d deliveries and no ack", p.Message, q.Name, len(r.byPlace[at]))
	case !r.settledAs(place{q.DeadLetter, p.Message}, history.Acked):
		r.report(LostDeadLetter, p.At, "%v left %s and is not in %s", p.Message, q.Name, q.DeadLetter)
	}
}

// died reports whether the message had a reason to become a dead letter.
func (r *run) died(at place) bool {
	q := r.queues[at.queue]
	return q.TTL > 0 || q.Replayed || r.settledAs(at, history.Rejected)
}

func (r *run) checkDeliveries() {
	for _, d := range r.deliveries {
		switch p := r.byMessage[d.Message]; {
		case p == nil:
			r.report(Phantom, d.At, "%v came from %s and was never published", d.Message, d.Queue)
		case !r.belongs(p, d.Queue):
			r.report(Phantom, d.At, "%v came from %s, where nothing should have put it", d.Message, d.Queue)
		case p.Checksum != d.Checksum:
			r.report(Corrupt, d.At, "%v came from %s with checksum %08x, not %08x", d.Message, d.Queue, d.Checksum, p.Checksum)
		}
	}
}

func (r *run) belongs(p *publish, queue string) bool {
	return slices.Contains(p.Routes, queue) || slices.ContainsFunc(r.sources[queue], func(source history.Queue) bool {
		return slices.Contains(p.Routes, source.Name) && r.died(place{source.Name, p.Message})
	})
}

func (r *run) checkRepeats() {
	for _, d := range r.deliveries {
		earlier := r.earlier(d)
		deadLetter := len(r.sources[d.Queue]) > 0
		// A client may read its first delivery after another has read the repeat, so the one
		// without the mark need not be the first in the history, unless one connection had both.
		if !d.Redelivered && slices.ContainsFunc(earlier, func(e *delivery) bool {
			return !e.Redelivered || !deadLetter && e.Connection == d.Connection
		}) {
			r.report(Unmarked, d.At, "%v came again from %s", d.Message, d.Queue)
		} else if !deadLetter && r.final(d) && slices.ContainsFunc(earlier, r.final) {
			r.report(Duplicate, d.At, "%v came again from %s, though its consumer kept or settled it", d.Message, d.Queue)
		}
	}
}

// earlier returns the deliveries of the same message from the same queue before this one.
func (r *run) earlier(d *delivery) []*delivery {
	all := r.byPlace[place{d.Queue, d.Message}]
	return all[:slices.Index(all, d)]
}

// final reports whether nothing entitles the queue to deliver the message after this delivery.
func (r *run) final(d *delivery) bool {
	c := r.connections[d.Connection]
	switch {
	case d.settlement == history.Requeued:
		return false
	case c.ended == never:
		return true
	default:
		return r.calm(c, d.settled, c.ended) > Patience
	}
}

func (r *run) checkOrder() {
	for _, c := range r.consumers {
		if len(r.sources[c.queue]) > 0 {
			continue // Dead letters come in the order of their deaths and retries.
		}
		if r.queues[c.queue].Ordered {
			continue // Its accounts pass each other.
		}
		latest := map[history.Connection]int{}
		for _, d := range c.deliveries {
			m := d.Message
			switch {
			case d.Redelivered || r.byMessage[m] != nil && r.byMessage[m].Delay > 0:
			case m.Sequence >= latest[m.Publisher]:
				latest[m.Publisher] = m.Sequence
			case !r.givenBack(d):
				r.report(Reordered, d.At, "%v came from %s after number %d", m, d.Queue, latest[m.Publisher])
			}
		}
	}
}

// givenBack reports whether the message may have been meant for a consumer that then ended.
func (r *run) givenBack(d *delivery) bool {
	p := r.byMessage[d.Message]
	return p != nil && slices.ContainsFunc(r.consumers, func(c *connection) bool {
		return c.queue == d.Queue && c.id != d.Connection && c.opened < d.At &&
			p.At-lag <= c.ended && c.ended <= d.At+lag
	})
}
