package migrate

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// move carries one queue's backlog.
type move struct {
	plan           *Plan
	queue          QueueName
	otherConsumers uint64
	// stream says that it is one, and copied that the last pass came to its end.
	stream, copied bool

	moved, repeats uint64
	failure        error
	progressed     time.Time
}

const (
	// window bounds the messages that an interruption can double. The prefetch is twice that, so that the
	// next ones arrive while these are stored.
	window = 1000
	// rounds bounds how often a queue is emptied while its publishers fill it again.
	rounds = 3
	// A consumer that has had nothing for idleTimeout looks at its queue again. After starvedTimeout it gives up.
	idleTimeout    = time.Second
	starvedTimeout = 15 * time.Second
	// returnTimeout bounds the wait for the source to notice that an earlier consumer of ours has gone.
	returnTimeout = 20 * time.Second
)

var errStarved = errs.New(errs.Locked, "the queue delivers none of them, as when another is its single active consumer")

// run moves messages until the queue is empty.
func (m *move) run(ctx, stop context.Context) {
	if m.progressed = time.Now(); m.stream {
		m.copyStream(stop)
		return
	}
	for round := 0; round < rounds && stop.Err() == nil; {
		ready, err := m.awaitReturns(stop)
		if err == nil && ready == 0 {
			return
		}
		if before := m.moved; err == nil {
			switch err = m.attempt(ctx, stop, ready); {
			case err != nil:
			case m.moved-before >= ready:
				round++
			case time.Since(m.progressed) > starvedTimeout:
				err = errStarved
			}
		}
		if err != nil && stop.Err() == nil && !m.retry(stop, err) {
			m.failure = err
			return
		}
	}
}

// awaitReturns says how many messages are ready. It first waits for those that a consumer of ours held when
// it was cut off, since later ones would pass them.
func (m *move) awaitReturns(ctx context.Context) (uint64, error) {
	for began := time.Now(); ; {
		status, err := m.plan.Source.inspect(ctx, m.queue)
		if err != nil || status.Consumers <= m.otherConsumers || !wake.Sleep(ctx, followPause, nil) {
			return status.Ready, err
		}
		if time.Since(began) > returnTimeout {
			m.otherConsumers, m.progressed = status.Consumers, time.Now()
		}
	}
}

// retry gives up on a refusal at once: a full queue would take later messages before the refused ones.
func (m *move) retry(ctx context.Context, err error) bool {
	return !errors.Is(err, transfer.ErrRefused) && m.plan.awaitRetry(ctx, m.progressed, err)
}

func (m *move) attempt(ctx, stop context.Context, count uint64) error {
	t := transfer.Transfer{
		OpenSource: func(ctx context.Context, wake func()) (transfer.Source, error) { return m.openSource(ctx, count, wake) },
		OpenDestination: func(ctx context.Context, wake func()) (transfer.Destination, error) {
			if m.plan.ToRabbitMQ {
				return m.plan.openPublisher(ctx, m.queue, wake)
			}
			return &loader{to: m.plan.Destination, queue: m.queue}, nil
		},
		Window: window, Adapt: withoutDeliveryCount, Retry: m.retry, Observe: m.observe,
	}
	return t.Run(ctx, stop)
}

func (m *move) observe(step transfer.Progress) {
	if step.Confirmed == 0 && step.Blocked == "" {
		return
	}
	m.moved, m.repeats, m.progressed = m.moved+uint64(step.Confirmed), m.repeats+uint64(step.Repeats), time.Now()
	m.plan.progress.update(func(now *Progress) {
		if now.Moved, now.Trouble = now.Moved+uint64(step.Confirmed), ""; step.Blocked != "" {
			now.Trouble = "the destination blocks publishers: " + step.Blocked
		}
	})
}

// withoutDeliveryCount removes the header that a quorum queue adds to a message which has come back to it.
func withoutDeliveryCount(d *transfer.Delivery) bool {
	const header = "x-delivery-count"
	if view, err := d.View(); d.Redelivered && err == nil {
		if _, has := view.Header(header); has {
			view.RemoveHeaders(header)
			d.SetView(&view)
		}
	}
	return true
}

func (m *move) openSource(ctx context.Context, count uint64, wake func()) (transfer.Source, error) {
	conn, err := m.plan.Source.dial(ctx, string(m.queue.VHost))
	if err != nil {
		return nil, err
	}
	consumer, err := conn.Consume(ctx, client.Consumption{Queue: string(m.queue.Name), Tag: name, Prefetch: 2 * window}, wake)
	if err != nil {
		conn.Close(ctx)
		return nil, err
	}
	return &drain{Consumer: consumer, left: count, delivered: time.Now(), timer: time.AfterFunc(idleTimeout, wake)}, nil
}

// drain is a consumer that ends after a count, or when nothing comes. It still gives what is on its way then,
// so that no message goes back to its queue.
type drain struct {
	*client.Consumer
	left      uint64
	delivered time.Time
	timer     *time.Timer
}

func (d *drain) Take(ctx context.Context, into []transfer.Delivery, maxCount, maxBytes int) ([]transfer.Delivery, error) {
	taken, err := d.Consumer.Take(ctx, into, maxCount, maxBytes)
	if n := len(taken) - len(into); n > 0 {
		d.left, d.delivered = d.left-min(d.left, uint64(n)), time.Now()
		d.timer.Reset(idleTimeout)
	}
	if d.left == 0 || time.Since(d.delivered) >= idleTimeout {
		d.Pause(true)
	}
	if err == nil && d.Drained() {
		err = io.EOF
	}
	return taken, err
}

func (d *drain) Close(ctx context.Context) {
	d.timer.Stop()
	d.Consumer.Close(ctx)
}
