package checker

import (
	"math"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// never is the time of what did not happen.
const never = time.Duration(math.MaxInt64)

// A run is a history, indexed. Its slices keep the history's order, so that reports do too.
type run struct {
	events      []history.Event
	end         time.Duration
	queues      map[string]history.Queue
	sources     map[string][]history.Queue // By the name of their dead-letter queue.
	connections map[history.Connection]*connection
	consumers   []*connection
	publishes   []*publish
	byMessage   map[history.Message]*publish
	deliveries  []*delivery
	byPlace     map[place][]*delivery
	exposures   map[int][]interval // By node; they do not overlap.
	byKey       map[string][]*publish

	anomalies []Anomaly
}

type interval struct{ from, to time.Duration }

// near reports whether any of the intervals comes within lag of the time between from and to.
func near(intervals []interval, from, to time.Duration) bool {
	return slices.ContainsFunc(intervals, func(x interval) bool { return x.from <= to+lag && from-lag <= x.to })
}

// A place is a message in one queue.
type place struct {
	queue   string
	message history.Message
}

type connection struct {
	id            history.Connection
	node          int
	opened, ended time.Duration
	queue         string // Empty unless it consumes.
	consuming     time.Duration
	deliveries    []*delivery
}

type publish struct {
	history.Event
	answered            time.Duration
	confirmed, returned bool
}

type delivery struct {
	history.Event
	settlement history.Kind // Acked, Requeued, Rejected, or empty.
	settled    time.Duration
}

func read(h history.History) *run {
	r := &run{
		events:      h.Events,
		queues:      map[string]history.Queue{},
		sources:     map[string][]history.Queue{},
		connections: map[history.Connection]*connection{},
		byMessage:   map[history.Message]*publish{},
		byPlace:     map[place][]*delivery{},
		byKey:       map[string][]*publish{},
		exposures:   map[int][]interval{},
	}
	for _, q := range h.Queues {
		r.queues[q.Name] = q
		if q.DeadLetter != "" {
			r.sources[q.DeadLetter] = append(r.sources[q.DeadLetter], q)
		}
	}
	for _, e := range h.Events {
		r.end = e.At
		r.index(e)
	}
	return r
}

func (r *run) index(e history.Event) {
	switch e.Kind {
	case history.Connecting:
		r.connections[e.Connection] = &connection{id: e.Connection, node: e.Node, opened: e.At, ended: never}
	case history.Interrupted:
		r.connections[e.Connection].ended = e.At
	case history.Consuming:
		c := r.connections[e.Connection]
		c.queue, c.consuming = e.Queue, e.At
		r.consumers = append(r.consumers, c)
	case history.Published:
		p := &publish{Event: e, answered: never}
		r.publishes, r.byMessage[e.Message] = append(r.publishes, p), p
		if e.Key != "" {
			r.byKey[e.Key] = append(r.byKey[e.Key], p)
		}
	case history.Confirmed, history.Nacked, history.Returned:
		r.indexAnswer(e)
	case history.Delivered:
		d, c, at := &delivery{Event: e, settled: never}, r.connections[e.Connection], place{e.Queue, e.Message}
		r.deliveries, c.deliveries, r.byPlace[at] = append(r.deliveries, d), append(c.deliveries, d), append(r.byPlace[at], d)
	case history.Acked, history.Requeued, history.Rejected:
		r.indexSettlement(e)
	case history.Exposed, history.Restored:
		r.indexExposure(e)
	}
}

func (r *run) indexAnswer(e history.Event) {
	p := r.byMessage[e.Message]
	switch {
	case p == nil:
		r.report(Phantom, e.At, "%v was %s but never published", e.Message, e.Kind)
	case e.Kind == history.Returned:
		p.returned = true
	default:
		p.answered, p.confirmed = e.At, e.Kind == history.Confirmed
	}
}

func (r *run) indexSettlement(e history.Event) {
	for _, d := range r.byPlace[place{e.Queue, e.Message}] {
		if d.Connection == e.Connection && d.settled == never {
			d.settlement, d.settled = e.Kind, e.At
			return
		}
	}
}

func (r *run) indexExposure(e history.Event) {
	known := r.exposures[e.Node]
	open := len(known) > 0 && known[len(known)-1].to == never
	switch {
	case e.Kind == history.Exposed && !open:
		r.exposures[e.Node] = append(known, interval{e.At, never})
	case e.Kind == history.Restored && open:
		known[len(known)-1].to = e.At
	}
}

// calm returns the longest stretch between two times in which a connection lived and its node
// was not exposed.
func (r *run) calm(c *connection, from, to time.Duration) time.Duration {
	from, to = max(from, c.opened), min(to, c.ended, r.end)
	var longest time.Duration
	for _, x := range r.exposures[c.node] {
		if x.to > from && x.from < to {
			longest, from = max(longest, x.from-from), min(x.to, to)
		}
	}
	return max(longest, to-from)
}

// exposed reports whether a fault explains what a connection saw at this time.
func (r *run) exposed(c *connection, at time.Duration) bool {
	for _, x := range r.exposures[c.node] {
		if x.from <= at && at-lag <= x.to && c.opened <= x.to {
			return true
		}
	}
	return false
}

// settledAs reports whether a client settled the message in this way.
func (r *run) settledAs(at place, settlement history.Kind) bool {
	for _, d := range r.byPlace[at] {
		if d.settlement == settlement {
			return true
		}
	}
	return false
}
