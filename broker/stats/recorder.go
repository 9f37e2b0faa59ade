package stats

import (
	"context"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/history"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// recorder fills this node's history. Every node has one, so any can be lost. It belongs to one goroutine.
type recorder struct {
	*Collector
	positions map[ids.Queue]position // of the readings in the history
	nodes     map[ids.Node]changes   // their last answers, without the readings
}

// changes is a node's part of a round.
type changes struct {
	Readings []reading
	Started  time.Time
	Traffic  history.Values // of its clients, since then
	Extent   history.Extent
	asked    time.Time
}

type reading struct {
	Queue   ids.Queue
	Applied uint64
	Values  history.Values
}

type position struct {
	epoch   ids.Version
	applied uint64
}

// Record keeps the history until the function that it returns is called.
func (c *Collector) Record() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r := &recorder{Collector: c, positions: map[ids.Queue]position{}, nodes: map[ids.Node]changes{}}
		for c.config.Lease.AwaitLease(ctx) == nil {
			moved := c.clockMoved.Next()
			r.round(ctx)
			now := c.config.Date()
			if !wake.Sleep(ctx, (history.TickOf(now) + 1).Time().Sub(now), moved) {
				return
			}
		}
	}()
	return func() { cancel(); <-done }
}

// ClockMoved has a round run at once, after a test has moved the time on.
func (c *Collector) ClockMoved() { c.clockMoved.Fire() }

// localChanges reads every queue if within is zero, also those that have slept since the node started.
func (c *Collector) localChanges(within time.Duration) changes {
	traffic := c.config.Registry.Totals().Traffic
	answer := changes{Started: c.started, Extent: c.History.Extent(), Traffic: history.Values{
		history.Published: traffic[activity.Published], history.Delivered: traffic.Sum(activity.Deliveries...),
		history.Redelivered: traffic[activity.Redelivered], history.Acknowledged: traffic[activity.Acknowledged],
	}}
	if within == 0 {
		answer.Readings = readingsOf(c.config.Replicas.Reports())
	} else {
		answer.Readings = c.recent.get(c, within)
	}
	return answer
}

// recentReadings lets the nodes share one pass over the queues, since all ask at the same tick.
type recentReadings struct {
	mu       sync.Mutex
	readings []reading
	within   time.Duration
	tick     history.Tick
	taken    time.Time
}

// sharedFor is how far apart their questions may be. A question reaches back a whole step further than it must, which covers that.
const sharedFor = history.Step / 10

func (r *recentReadings) get(c *Collector, within time.Duration) []reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	tick := history.TickOf(c.config.Date().Add(sharedFor))
	if tick != r.tick || time.Since(r.taken) > sharedFor || within > r.within+sharedFor {
		r.within, r.tick, r.taken = within, tick, time.Now()
		r.readings = readingsOf(c.config.Replicas.RecentReports(within))
	}
	return r.readings
}

func readingsOf(reports []queue.Report) (readings []reading) {
	for i := range reports {
		if report := &reports[i]; report.Filled && report.Halted == "" {
			readings = append(readings, reading{report.Queue, report.Applied, valuesOf(&report.Counts)})
		}
	}
	return readings
}

func valuesOf(c *queue.Counts) history.Values {
	return history.Values{
		history.Ready: c.Ready, history.Unacknowledged: c.Unacknowledged, history.Delayed: c.Delayed,
		history.Published: c.Published, history.Delivered: c.Delivered, history.Redelivered: c.Redelivered, history.Acknowledged: c.Acknowledged,
	}
}

func (r *recorder) round(ctx context.Context) {
	// A timer may fire a moment before the date has reached its tick.
	began, at := r.config.Date(), history.TickOf(r.config.Date().Add(history.Step/10))
	answers := askEach[changes](r.Collector, func(node ids.Node) question {
		since := r.History.Extent().Latest.Time()
		if last, known := r.nodes[node]; known {
			since = last.asked
		}
		return question{Subject: aboutChanges, Within: min(began.Sub(since).Abs(), history.Span) + history.Step}
	})
	if r.catchUp(ctx, at, answers); r.History.Extent().Rounds == 0 {
		answers = askAll[changes](r.Collector, question{Subject: aboutChanges})
	}
	round := r.readQueues(answers)
	r.addUp(round, r.readTraffic(began, answers))
	r.History.Record(at, round, func(subject history.Subject) bool {
		_, named := round[subject]
		exists := named || subject.Queue != 0 && r.config.Table.QueueByID(subject.Queue) != nil
		if !exists {
			delete(r.positions, subject.Queue)
		}
		return exists
	})
}

// catchUp copies the history of the node that has missed the fewest rounds, if this one has missed more.
func (r *recorder) catchUp(ctx context.Context, at history.Tick, answers map[ids.Node]changes) {
	earlier := func(e history.Extent) int {
		if e.Latest >= at {
			return e.Rounds - 1
		}
		return e.Rounds
	}
	var best ids.Node
	most := earlier(r.History.Extent())
	for node, answer := range answers {
		if earlier(answer.Extent) > most {
			best, most = node, earlier(answer.Extent)
		}
	}
	for from := (history.Subject{}); best != 0 && ctx.Err() == nil; {
		page, err := ask[history.Page](r.Collector, best, question{Subject: aboutHistory, From: from})
		if err != nil {
			return // The extent is as it was, so the next round tries again.
		}
		if r.History.Adopt(page); !page.More {
			for node, last := range r.nodes { // What the clients did meanwhile is in the copy.
				last.Traffic = answers[node].Traffic
				r.nodes[node] = last
			}
			return
		}
		from = page.Subjects[len(page.Subjects)-1]
	}
}

// readQueues takes the freshest reading of each, unless the history has a fresher one.
func (r *recorder) readQueues(answers map[ids.Node]changes) map[history.Subject]history.Values {
	round := map[history.Subject]history.Values{}
	for _, answer := range answers {
		for _, reading := range answer.Readings {
			q := r.config.Table.QueueByID(reading.Queue)
			if last := r.positions[reading.Queue]; q != nil && (q.Epoch != last.epoch || reading.Applied >= last.applied) {
				r.positions[q.ID], round[history.Subject{Queue: q.ID}] = position{q.Epoch, reading.Applied}, reading.Values
			}
		}
	}
	return round
}

// readTraffic returns what the clients have done since the last round.
func (r *recorder) readTraffic(asked time.Time, answers map[ids.Node]changes) (risen history.Values) {
	for node, answer := range answers {
		last, known := r.nodes[node]
		if known && !last.Started.Equal(answer.Started) {
			last.Traffic = history.Values{}
		}
		if known {
			risen.Add(rise(last.Traffic, answer.Traffic))
		}
		answer.Readings, answer.asked = nil, asked
		r.nodes[node] = answer
	}
	return risen
}

func rise(before, now history.Values) (risen history.Values) {
	for f := history.Published; int(f) < len(risen); f++ {
		risen[f] = now[f] - min(now[f], before[f])
	}
	return risen
}

// addUp adds the vhosts and the cluster. Their totals go on from the last round's, so they do not fall with a deleted queue.
func (r *recorder) addUp(round map[history.Subject]history.Values, traffic history.Values) {
	sums := map[string]*history.Values{}
	vhosts := r.config.Table.VHosts()
	for _, v := range vhosts {
		sums[v.Name] = new(r.totalsOf(history.OfVHost(v.Created)))
	}
	cluster := r.totalsOf(history.Subject{})
	cluster.Add(traffic)
	for q := range r.config.Table.Queues() {
		if sum := sums[q.VHost]; sum != nil {
			depth, risen := r.share(q, round)
			sum.Add(depth)
			sum.Add(risen)
			cluster.Add(depth)
		}
	}
	for _, v := range vhosts {
		round[history.OfVHost(v.Created)] = *sums[v.Name]
	}
	round[history.Subject{}] = cluster
}

func (r *recorder) totalsOf(subject history.Subject) history.Values {
	last, _ := r.History.Last(subject)
	clear(last[:history.Published])
	return last
}

func (r *recorder) share(q *topology.Queue, round map[history.Subject]history.Values) (depth, risen history.Values) {
	subject := history.Subject{Queue: q.ID}
	last, _ := r.History.Last(subject)
	now, changed := round[subject]
	if !changed {
		now = last
	}
	copy(depth[:history.Published], now[:history.Published])
	return depth, rise(last, now)
}
