package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// What commands share that move many messages: they outlast a failover, and say how far they are.

const (
	retryPause = time.Second
	// progressEvery is seldom enough for a log, and often enough for a person.
	progressEvery = 2 * time.Second
	// freeRetries are made however long a step took to fail. Further ones only within --timeout of the first failure.
	freeRetries = 3
)

// final is an error that trying again would not cure.
type final struct{ error }

// persist repeats a step that can be repeated, at the next address each time.
func (e *endpoint) persist(ctx context.Context, step func() error) error {
	var since time.Time
	for failures := 0; ; failures++ {
		err := step()
		_, isFinal := errors.AsType[final](err)
		if refused, ok := errors.AsType[*refusal](err); ok && refused.status < http.StatusInternalServerError {
			isFinal = true
		}
		if failures == 0 {
			since = time.Now()
		}
		if err == nil || isFinal || ctx.Err() != nil || failures >= freeRetries && time.Since(since) > e.Timeout {
			return err
		}
		fmt.Fprintln(os.Stderr, "Trying again:", printable(err.Error()))
		e.turn.Add(1)
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// stream posts a body, and has the answer read while it arrives. --timeout bounds each wait for more.
func (r *remote) stream(ctx context.Context, path string, body []byte, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(r.Timeout, func() { cancel(fmt.Errorf("the node was silent for %s", r.Timeout)) })
	defer silence.Stop()
	response, err := r.open(ctx, http.MethodPost, path, body, r.login())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return read(watchedReader{response.Body, silence, r.Timeout})
}

// watchedReader runs its timer only while it waits, so that a slow consumer is not taken for a silent node.
type watchedReader struct {
	from    io.Reader
	silence *time.Timer
	limit   time.Duration
}

func (w watchedReader) Read(p []byte) (int, error) {
	w.silence.Reset(w.limit)
	defer w.silence.Stop()
	return w.from.Read(p)
}

type progress struct {
	messages      atomic.Uint64
	stopped, done chan struct{}
}

func showProgress(deed string, total uint64) *progress {
	p := &progress{stopped: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		for {
			select {
			case <-time.After(progressEvery):
				now := p.messages.Load()
				fmt.Fprintf(os.Stderr, "%s %s of %s messages.\n", deed, comma(now), comma(max(now, total)))
			case <-p.stopped:
				return
			}
		}
	}()
	return p
}

func (p *progress) stop() {
	close(p.stopped)
	<-p.done
}
