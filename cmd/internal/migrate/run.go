package migrate

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// parallelQueues is how many backlogs move at once.
	parallelQueues = 8
	// finishTimeout is how long an interrupted run waits for the confirms of what it holds, and tidyTimeout for all the rest.
	finishTimeout = 10 * time.Second
	tidyTimeout   = 2 * time.Minute
	// followPause separates two looks at the source's queues.
	followPause = 250 * time.Millisecond
	// retryPause separates attempts on a broker that is away.
	retryPause = 500 * time.Millisecond
)

// Progress is how far a run has come.
type Progress struct {
	Moved uint64
	// Trouble is what holds it up, if anything.
	Trouble string
	// Publishers is how many a run that follows still waits for.
	Publishers int
}

type progress struct {
	mu sync.Mutex
	Progress
}

func (p *progress) update(change func(*Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.Progress)
}

// Progress may be called beside Run.
func (p *Plan) Progress() (now Progress) {
	p.progress.update(func(current *Progress) { now = *current })
	return now
}

// Import brings the definitions over.
func (p *Plan) Import(ctx context.Context) error {
	return p.insist(ctx, func() error {
		_, err := p.Destination.Call(ctx, http.MethodPost, []string{"definitions"}, "", p.document)
		return err
	})
}

// Run follows Import, and moves the messages. Once stop has ended it takes no more, and counts what is left.
func (p *Plan) Run(stop context.Context) (_ []Outcome, err error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	defer context.AfterFunc(stop, func() { time.AfterFunc(finishTimeout, cancel) })()
	defer func() { err = cmp.Or(err, p.tidy(context.WithoutCancel(stop))) }()
	var others map[QueueName]uint64
	err = p.insist(stop, func() (err error) {
		if err = p.Source.addUser(stop, p.user(), p.vhosts); err == nil && p.ToRabbitMQ {
			err = p.Destination.addUser(stop, p.user(), p.vhosts)
		}
		if err == nil {
			others, err = p.otherConsumers(stop)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var moves []*move
	for _, q := range p.Backlogs {
		if q.Obstacle() == "" {
			moves = append(moves, &move{plan: p, queue: q.QueueName, otherConsumers: others[q.QueueName], stream: q.Type == topology.StreamType})
		}
	}
	for arrived := time.Now(); ; {
		if p.pass(ctx, stop, moves) {
			arrived = time.Now()
		}
		if !p.Follow || !p.hasPublishers(stop) && time.Since(arrived) >= p.Quiet || !wake.Sleep(stop, followPause, nil) {
			return p.tally(context.WithoutCancel(stop), moves)
		}
	}
}

// user is the same when a command is run again, and differs for one that moves other queues beside it.
func (p *Plan) user() string {
	return fmt.Sprintf("%s-%08x", name, uint32(xxhash.Sum64(fmt.Appendf(nil, "%q %q", p.VHosts, p.Queues))))
}

// pass moves what each queue has now, and reports whether that was anything.
func (p *Plan) pass(ctx, stop context.Context, moves []*move) bool {
	before := p.Progress().Moved
	var running errgroup.Group
	running.SetLimit(parallelQueues)
	for _, m := range moves {
		if m.failure == nil && stop.Err() == nil {
			running.Go(func() error { m.run(ctx, stop); return nil })
		}
	}
	_ = running.Wait()
	return p.Progress().Moved > before
}

// hasPublishers takes a source that does not answer for one that has some.
func (p *Plan) hasPublishers(ctx context.Context) bool {
	clients, err := p.clients(ctx)
	publishers := len(slices.DeleteFunc(clients, func(c Client) bool { return !c.Publishes }))
	p.progress.update(func(now *Progress) { now.Publishers = publishers })
	return publishers > 0 || err != nil
}

// insist repeats a step while its failures are temporary, for as long as the patience lasts.
func (p *Plan) insist(ctx context.Context, step func() error) error {
	for began := time.Now(); ; {
		if err := step(); err == nil || !p.awaitRetry(ctx, began, err) {
			return err
		}
	}
}

func (p *Plan) awaitRetry(ctx context.Context, since time.Time, err error) bool {
	if !temporary(err) || time.Since(since) >= p.Patience {
		return false
	}
	p.progress.update(func(now *Progress) { now.Trouble = err.Error() })
	return wake.Sleep(ctx, retryPause, nil)
}

// tidy deletes what this run has put on the brokers, and what one that was cut off has.
func (p *Plan) tidy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	p.Source.disconnect(ctx)
	err := p.Source.deleteUser(ctx, p.user())
	if p.ToRabbitMQ {
		err = cmp.Or(err, p.deleteFunnels(ctx))
		p.Destination.disconnect(ctx)
		err = cmp.Or(err, p.Destination.deleteUser(ctx, p.user()))
	}
	if err != nil {
		return fmt.Errorf("cannot delete the user %s, or its exchanges: %w: run the command again", p.user(), err)
	}
	return nil
}
