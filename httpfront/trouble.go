package httpfront

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// A queue loops or grows once it has done so in each of these last rounds, so one burst is no news.
	troubledRounds = 3
	// leastGrowth is how many ready messages it must have gained over them.
	leastGrowth = 100
)

// troubled is a queue, and how fast its trouble goes, per second.
type troubled struct {
	queue *topology.Queue
	rate  float64
}

// getTrouble is the part of the status that a user may see without the tag monitoring.
func (h clusterHandlers) getTrouble(r *request) (answer, error) {
	s := &status{Problems: []problem{}}
	h.examineClients(r, s, func(q *topology.Queue) bool { return r.mayEnter(q.VHost) })
	return list(r, s.Problems)
}

// examineClients reports what applications do wrong. The cluster is healthy all the same.
func (h clusterHandlers) examineClients(r *request, s *status, counts func(*topology.Queue) bool) {
	var stuck, loops, growth queueGroup
	for _, c := range h.stats.Stuck.Now() {
		if q := h.table.QueueByID(c.Queue); q != nil && counts(q) {
			stuck.addWith(q, r.mayName(q.VHost), fmt.Sprintf(" (%s, tag '%s', has held %d for %v)", nameClient(c.Client), c.Tag, c.Unacknowledged, c.For.Round(time.Second)))
		}
	}
	looping, growing := h.troubledQueues(counts)
	for _, t := range looping {
		loops.addWith(t.queue, r.mayName(t.queue.VHost), fmt.Sprintf(" (%.1f/s)", t.rate))
	}
	var named []ids.Queue
	for _, t := range growing {
		if r.mayName(t.queue.VHost) && len(named) < namedQueues {
			named = append(named, t.queue.ID)
		}
	}
	publishers := h.stats.Publishers(named...)
	for _, t := range growing {
		source := ""
		if top := publishers[t.queue.ID]; len(top) > 0 {
			source = fmt.Sprintf(", and its main publisher, %s, sends %.0f/s", nameClient(top[0].Client), top[0].Rate)
		}
		growth.addWith(t.queue, slices.Contains(named, t.queue.ID), fmt.Sprintf(" (by %.0f/s%s)", t.rate, source))
	}
	stuck.report(s, notice, "consumers_stuck", "see them with `trefoil queues show QUEUE`; `trefoil connections close` requeues what one holds",
		"consumers that hold messages and have settled none for a minute")
	loops.report(s, notice, "queues_redelivering", "see why the consumers return them, or set a delivery-limit or a delayed retry by policy",
		"queues that deliver the same messages again and again")
	growth.report(s, notice, "queues_growing", "see who publishes with `trefoil queues show QUEUE`, or add consumers", "queues that keep growing")
}

// troubledQueues puts the worst first.
func (h clusterHandlers) troubledQueues(counts func(*topology.Queue) bool) (looping, growing []troubled) {
	for q := range h.table.Queues() {
		recent := h.stats.History.Recent(history.Subject{Queue: q.ID}, troubledRounds+1)
		if len(recent) <= troubledRounds || !counts(q) {
			continue
		}
		perSecond := func(rise uint64) float64 { return float64(rise) / (troubledRounds * history.Step).Seconds() }
		acknowledged := recent[0].Values[history.Acknowledged] - recent[troubledRounds].Values[history.Acknowledged]
		if rise := steadyRise(recent, history.Redelivered); rise > acknowledged+recent[0].Values[history.Unacknowledged] { // Those may yet be acknowledged.
			looping = append(looping, troubled{q, perSecond(rise)})
		}
		if rise := steadyRise(recent, history.Ready); rise >= leastGrowth && !q.IsStream() && !q.IsStore() {
			growing = append(growing, troubled{q, perSecond(rise)})
		}
	}
	worst := func(a, b troubled) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(a.queue.ID, b.queue.ID))
	}
	slices.SortFunc(looping, worst)
	slices.SortFunc(growing, worst)
	return looping, growing
}

// steadyRise is zero unless the figure rose from each sample to the next.
func steadyRise(newestFirst []history.Sample, f history.Figure) (rise uint64) {
	for i := 1; i < len(newestFirst); i++ {
		now, before := newestFirst[i-1].Values[f], newestFirst[i].Values[f]
		if now <= before {
			return 0
		}
		rise += now - before
	}
	return rise
}
