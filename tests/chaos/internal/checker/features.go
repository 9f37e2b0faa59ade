package checker

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// rounding is what a wait may lose because the broker counts whole milliseconds.
const rounding = 2 * time.Millisecond

func (r *run) checkTimes() {
	for _, d := range r.deliveries {
		p := r.byMessage[d.Message]
		if p == nil {
			continue
		}
		r.checkWait(d, p.At, p.Delay, "delay")
		for _, source := range r.sources[d.Queue] {
			if slices.Contains(p.Routes, source.Name) {
				r.checkWait(d, p.At, source.TTL, "TTL")
			}
		}
		// Another connection's requeue may have been sent after the queue took the message back.
		for _, earlier := range r.earlier(d) {
			if earlier.settlement == history.Requeued && earlier.Connection == d.Connection {
				r.checkWait(d, earlier.settled, r.queues[d.Queue].Retry, "pause")
			}
		}
	}
}

func (r *run) checkWait(d *delivery, from, wait time.Duration, what string) {
	if d.At+rounding < from+wait {
		r.report(Early, d.At, "%v came from %s after %s of its %s of %s", d.Message, d.Queue, d.At-from, what, wait)
	}
}

// superseded reports whether the queue has delivered another publish with the same key.
func (r *run) superseded(p *publish, queue string) bool {
	return slices.ContainsFunc(r.byKey[p.Key], func(other *publish) bool {
		return other != p && len(r.byPlace[place{queue, other.Message}]) > 0
	})
}

func (r *run) checkKeys() {
	for _, d := range r.deliveries {
		if p := r.byMessage[d.Message]; p != nil && r.superseded(p, d.Queue) {
			r.report(LetThrough, d.At, "%v came from %s, and so did another with the key %s", d.Message, d.Queue, p.Key)
		}
	}
}

func (r *run) checkReplays() {
	var faults []interval
	for _, exposures := range r.exposures {
		faults = append(faults, exposures...)
	}
	for _, d := range r.deliveries {
		p := r.byMessage[d.Message]
		if p != nil && len(r.earlier(d)) > 0 && !near(faults, p.At, d.At) &&
			slices.ContainsFunc(r.sources[d.Queue], func(q history.Queue) bool { return q.Replayed }) {
			r.report(Duplicate, d.At, "%v was replayed into %s twice", d.Message, d.Queue)
		}
	}
}
