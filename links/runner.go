package links

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// runner keeps one link connected until it is stopped.
type runner struct {
	*spec
	supervisor *Supervisor
	holder     ids.Sender
	logger     *slog.Logger
	backoff    backoff

	// The end of stopping asks the link to finish, and that of ctx cuts it off.
	ctx, stopping   context.Context
	abort, askToEnd context.CancelFunc

	mu     sync.Mutex
	status link.Status
	next   *spec // what takes its place once it has stopped
	logged string
	lines  logging.Throttle[struct{}]
}

// A job is what a kind of link does.
type job interface {
	// attempt connects and moves messages. It returns nil only if there is nothing more to do.
	attempt() error
	// retire follows a stop. next is nil if the link is gone for good.
	retire(next *spec)
}

const (
	// finishTimeout is how long a link that is stopped waits for the confirms of what it holds. The rest comes again.
	finishTimeout = 2 * time.Second
	// linesPerMinute bounds what the log is told of a link that comes and goes.
	linesPerMinute = 6
)

var errTooMany = errs.New(errs.Invalid, "this node runs %d links, which is the limit", maxLinks)

func newRunner(s *Supervisor, planned *spec, holder ids.Sender) *runner {
	r := &runner{spec: planned, supervisor: s, holder: holder, status: planned.status(), next: planned}
	r.status.Node, r.status.Since = holder.Node, time.Now()
	if r.logger = s.config.Logger.With("vhost", r.vhost, string(r.kind), r.name); r.upstream != nil {
		r.logger = r.logger.With("upstream", r.upstream.Name)
	}
	r.lines.Burst, r.lines.Interval = linesPerMinute, time.Minute
	r.ctx, r.abort = context.WithCancel(s.ctx)
	r.stopping, r.askToEnd = context.WithCancel(r.ctx)
	return r
}

func (r *runner) stop(next *spec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next = next; r.stopping.Err() == nil {
		time.AfterFunc(finishTimeout, r.abort)
		r.askToEnd()
	}
}

func (r *runner) run() {
	defer r.abort()
	work, err := r.newJob()
	if err != nil {
		r.fail(err)
		<-r.stopping.Done()
		return
	}
	for err = r.attempt(work); err != nil && r.retry(r.stopping, err); {
		err = r.attempt(work)
	}
	<-r.stopping.Done()
	r.mu.Lock()
	next := r.next
	r.mu.Unlock()
	work.retire(next)
}

func (r *runner) newJob() (job, error) {
	if r.kind == link.OfShovel {
		return newShovel(r)
	}
	r.backoff.longest = r.upstream.ReconnectDelay
	if r.kind == link.OfExchange {
		return newExchangeLink(r), nil
	}
	return queueLink{r}, nil
}

func (r *runner) attempt(work job) error {
	select {
	case r.supervisor.slots <- struct{}{}:
		defer func() { <-r.supervisor.slots }()
		return work.attempt()
	default:
		return errTooMany
	}
}

// move runs a transfer under the runner's eye. Errors of either end say which it was.
func (r *runner) move(t transfer.Transfer, mode link.AckMode) error {
	var fromDestination error
	observe, openDestination := t.Observe, t.OpenDestination
	t.AckEarly = mode != link.OnConfirm
	t.OpenDestination = func(ctx context.Context, wake func()) (d transfer.Destination, err error) {
		d, fromDestination = openDestination(ctx, wake)
		return d, fromDestination
	}
	t.Retry = func(ctx context.Context, cause error) bool {
		fromDestination = cause
		return r.retry(ctx, fmt.Errorf("the destination: %w", cause))
	}
	t.Observe = func(p transfer.Progress) {
		fromDestination = nil
		if r.observe(p); observe != nil {
			observe(p)
		}
	}
	switch err := t.Run(r.ctx, r.stopping); {
	case err == nil:
		return nil
	case fromDestination != nil:
		return fmt.Errorf("the destination: %w", err)
	default:
		return fmt.Errorf("the source: %w", err)
	}
}

// retry shows a failure and waits. It reports false once the link is stopped, or if it never reconnects.
func (r *runner) retry(ctx context.Context, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	r.fail(err)
	if errors.Is(err, transfer.ErrRefused) {
		return wake.Sleep(ctx, r.backoff.next(longestRefusalPause), nil)
	}
	return r.backoff.longest > 0 && wake.Sleep(ctx, r.backoff.next(r.backoff.longest), nil)
}

func (r *runner) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(err, transfer.ErrRefused) {
		r.enter(link.Blocked, link.Full, err.Error())
	} else {
		r.enter(link.Down, causeOf(err), err.Error())
	}
}

func causeOf(err error) link.Cause {
	if _, ok := errors.AsType[client.TLSError](err); ok {
		return link.BadTLS
	}
	switch errs.KindOf(err) {
	case errs.Forbidden, errs.NotAllowed:
		return link.AccessRefused
	case errs.NotFound:
		return link.NotFound
	case 0, errs.Disconnected, errs.Failed:
		return link.Unreachable
	}
	return link.Invalid
}

func (r *runner) observe(p transfer.Progress) {
	if p.Confirmed > 0 && !p.Retrying {
		r.backoff.reset()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Forwarded, r.status.Pending = r.status.Forwarded+uint64(p.Confirmed), p.Pending
	switch {
	case p.Blocked != "":
		r.enter(link.Blocked, link.Alarm, "the destination: it blocks publishers: "+p.Blocked)
	case !p.Retrying:
		r.enter(link.Running, "", "")
	}
}

// enter changes the state, and logs what is new: a link may fail in one way for days.
func (r *runner) enter(state link.State, cause link.Cause, problem string) {
	s := &r.status
	if s.State != state {
		s.Since = time.Now()
	}
	s.State, s.Cause, s.Problem = state, cause, problem
	if news := string(state) + string(cause); news != r.logged && r.lines.Allow(struct{}{}) {
		if r.logged = news; s.Troubled() {
			r.logger.Warn("a link is "+string(state), "reason", problem)
		} else {
			r.logger.Info("a link is running", "from", s.Source.URI)
		}
	}
}

func (r *runner) update(change func(*link.Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
}

func (r *runner) describe() link.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}
