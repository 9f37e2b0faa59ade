package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stampBytes start each body: the time of its publish. Random filler follows.
	stampBytes = 8
	// The largest workload, which bounds the memory of the load itself.
	maxQueues   = 100_000
	maxInFlight = 1_000_000
	maxBody     = 512 << 20

	progressInterval = time.Second
	pollInterval     = 2 * time.Millisecond
)

// Workload is what to measure. Each URL gets one publisher, and one consumer of every queue.
type Workload struct {
	URLs      []string
	Queues    int
	QueueType string
	Fanout    bool // Each message goes to every queue, not to each in turn.
	Size      int  // of a body, in bytes
	InFlight  int  // unconfirmed publishes of each publisher
	Prefetch  int  // of each consumer
	Rate      int  // publishes a second over all publishers; 0 is as fast as they are confirmed
	// Keys, if it is not 0, orders the queues by a header that is drawn from so many values.
	Keys int
	// Backlog, if it is not 0, is how many messages are published before any is consumed.
	// Otherwise both go on together for WarmUp and Duration.
	Backlog          int
	WarmUp, Duration time.Duration
	// Rest is a time without traffic before the warm-up, in which queues may go to sleep.
	Rest time.Duration
}

// Result has the figures of a run. For a backlog the two rates are those of filling and draining.
type Result struct {
	Confirmed          int64   `json:"confirmed"`
	Delivered          int64   `json:"delivered"`
	ConfirmedPerSecond float64 `json:"confirmed_per_s"`
	DeliveredPerSecond float64 `json:"delivered_per_s"`
	// Latency is from publish to delivery. A backlog has none.
	Latency *Latency `json:"latency_ms,omitempty"`
}

// Progress is a run's state, with its rates since the last report.
type Progress struct {
	Phase                                  string
	Elapsed                                time.Duration
	ConfirmedPerSecond, DeliveredPerSecond float64
}

type run struct {
	Workload
	targets  []target
	exchange string
	queues   []string // those that may exist
	filler   []byte
	epoch    time.Time

	fail                 context.CancelCauseFunc
	phase                atomic.Value // string
	confirmed, delivered atomic.Int64
	checksum             atomic.Uint64 // stamps published minus stamps delivered
	latencies            atomic.Pointer[histogram]
}

// Run measures a workload, and reports its progress every second.
func Run(ctx context.Context, workload Workload, report func(Progress)) (Result, error) {
	r, err := prepare(workload)
	if err != nil {
		return Result{}, err
	}
	running, fail := context.WithCancelCause(ctx)
	r.fail = fail
	var watcher sync.WaitGroup
	watcher.Go(func() { r.watch(running, report) })
	result, err := r.measure(running)
	if running.Err() != nil {
		err = context.Cause(running) // Other errors follow from the cut connections.
	}
	fail(nil)
	watcher.Wait()
	return result, errors.Join(err, r.remove(context.WithoutCancel(ctx)))
}

func prepare(w Workload) (*run, error) {
	for _, bound := range []struct {
		flag             string
		value, low, high int
	}{
		{"--queues", w.Queues, 1, maxQueues}, {"--size", w.Size, stampBytes, maxBody}, {"--in-flight", w.InFlight, 1, maxInFlight},
		{"--prefetch", w.Prefetch, 0, math.MaxUint16}, {"--rate", w.Rate, 0, int(time.Second)}, {"--backlog", w.Backlog, 0, math.MaxInt32},
		{"--keys", w.Keys, 0, math.MaxInt32},
	} {
		if bound.value < bound.low || bound.value > bound.high {
			return nil, fmt.Errorf("%s is %d: choose between %d and %d", bound.flag, bound.value, bound.low, bound.high)
		}
	}
	if w.Duration <= 0 || w.WarmUp < 0 || len(w.URLs) == 0 {
		return nil, errors.New("a run needs a --url, a --duration above 0 and a --warm-up of at least 0")
	}
	r := &run{Workload: w, exchange: "bench-" + rand.Text()[:8], filler: make([]byte, w.Size), epoch: time.Now()}
	rand.Read(r.filler)
	r.phase.Store("declaring")
	r.latencies.Store(new(histogram))
	for _, url := range w.URLs {
		t, err := parseTarget(url)
		if err != nil {
			return nil, err
		}
		r.targets = append(r.targets, t)
	}
	return r, nil
}

func (r *run) measure(ctx context.Context) (Result, error) {
	if err := r.declare(ctx); err != nil {
		return Result{}, err
	}
	if r.Backlog > 0 {
		return r.measureBacklog(ctx)
	}
	return r.measureFlow(ctx)
}

// measureFlow counts from the end of the warm-up until the last message has arrived.
func (r *run) measureFlow(ctx context.Context) (Result, error) {
	drain, err := r.startConsumers(ctx)
	if err != nil {
		return Result{}, err
	}
	r.phase.Store("resting")
	sleep(ctx, r.Rest)
	r.phase.Store("warming up")
	var stop atomic.Bool
	awaitPublishers := r.startPublishers(ctx, func(int) bool { return !stop.Load() })
	sleep(ctx, r.WarmUp)

	r.phase.Store("measuring")
	latencies := new(histogram)
	r.latencies.Store(latencies)
	began, confirmed, delivered := time.Now(), r.confirmed.Load(), r.delivered.Load()
	sleep(ctx, r.Duration)
	stop.Store(true)
	awaitPublishers()
	publishing := time.Since(began)
	drained, err := drain()

	result := r.result(confirmed, delivered, publishing, drained.Sub(began))
	result.Latency = latencies.summary()
	return result, err
}

func (r *run) measureBacklog(ctx context.Context) (Result, error) {
	r.phase.Store("filling")
	began := time.Now()
	r.startPublishers(ctx, func(number int) bool { return number < r.Backlog })()
	filled := time.Now()
	drain, err := r.startConsumers(ctx)
	if err != nil {
		return Result{}, err
	}
	drained, err := drain()
	return r.result(0, 0, filled.Sub(began), drained.Sub(filled)), err
}

func (r *run) result(confirmedBefore, deliveredBefore int64, publishing, consuming time.Duration) Result {
	confirmed, delivered := r.confirmed.Load()-confirmedBefore, r.delivered.Load()-deliveredBefore
	return Result{
		Confirmed: confirmed, ConfirmedPerSecond: math.Round(float64(confirmed) / publishing.Seconds()),
		Delivered: delivered, DeliveredPerSecond: math.Round(float64(delivered) / consuming.Seconds()),
	}
}

// watch reports progress, and fails a run that makes none.
func (r *run) watch(ctx context.Context, report func(Progress)) {
	var confirmed, delivered int64
	for last, moved := time.Now(), time.Now(); sleep(ctx, progressInterval); last = time.Now() {
		newConfirms, newDeliveries := r.confirmed.Load()-confirmed, r.delivered.Load()-delivered
		confirmed, delivered = confirmed+newConfirms, delivered+newDeliveries
		phase, seconds := r.phase.Load().(string), time.Since(last).Seconds()
		report(Progress{phase, time.Since(r.epoch), float64(newConfirms) / seconds, float64(newDeliveries) / seconds})
		if newConfirms+newDeliveries > 0 || phase == "declaring" {
			moved = time.Now()
		}
		if time.Since(moved) > patience {
			r.fail(fmt.Errorf("nothing has moved for %s, with %d messages confirmed and %d of %d deliveries made: see the broker's alarms and log",
				patience, confirmed, delivered, confirmed*r.copies()))
		}
	}
}

func (r *run) copies() int64 {
	if r.Fanout {
		return int64(r.Queues)
	}
	return 1
}

// sleep reports whether ctx outlived the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
