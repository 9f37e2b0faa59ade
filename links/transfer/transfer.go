package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Delivery is a message from a source, which goes on holding it until it is acknowledged.
type Delivery struct {
	message.Message
	Tag uint64
	// Redelivered means that the destination may have had it before.
	Redelivered bool
}

// Source is a consumer. It wakes its transfer when Take has something new to say.
type Source interface {
	// Take appends up to maxCount of the deliveries that have arrived, and stops once they reach maxBytes.
	// With io.EOF it says that no more will come.
	Take(ctx context.Context, into []Delivery, maxCount, maxBytes int) ([]Delivery, error)
	// Ack is given the oldest tags that it has not had yet.
	Ack(tags []uint64)
	// Close returns what was not acknowledged.
	Close(context.Context)
}

// Destination is a publisher. It wakes its transfer when it has outcomes or room, is blocked, or has failed.
type Destination interface {
	// Send reports false if it has no room for the message now.
	Send(d *Delivery, token uint64) (bool, error)
	// Outcomes passes on what Send has gathered, and appends what has become of earlier messages, also with an error.
	Outcomes(ctx context.Context, into []Outcome) ([]Outcome, error)
	// Blocked says why it takes no messages, or is "".
	Blocked() string
	Close(context.Context)
}

// Outcome is a destination's confirm or refusal.
type Outcome struct {
	Token     uint64
	Confirmed bool
}

// ErrRefused is what Retry is told of a refusal that has no other text.
var ErrRefused = errors.New("it refuses messages, as a queue does that has reached its length limit")

// Transfer describes one run.
type Transfer struct {
	OpenSource      func(ctx context.Context, wake func()) (Source, error)
	OpenDestination func(ctx context.Context, wake func()) (Destination, error)
	// Window bounds the messages that await their confirm. Zero is defaultWindow.
	Window int
	// AckEarly acknowledges a message once it is sent. It is then lost if the process dies.
	AckEarly bool
	// Limit, if it is set by the time the source is open, counts down to the end of the run. It may be nil.
	Limit *queue.Limit
	// Adapt changes a message before it is sent, or reports false to have it only acknowledged. It may be nil.
	Adapt func(*Delivery) bool
	// Retry follows a failure or a refusal of the destination. It waits, and reports whether to try again.
	Retry func(ctx context.Context, cause error) bool
	// Observe follows every step.
	Observe func(Progress)
}

// Progress is the outcome of a step.
type Progress struct {
	// Confirmed counts the messages since the last step, and Repeats those of them that were redelivered.
	Confirmed, Repeats int
	Pending            int
	// Retrying lasts from a failure until the destination has all that it was owed then.
	Retrying bool
	Blocked  string
}

// run is the state of a transfer.
type run struct {
	*Transfer
	source      Source
	destination Destination // nil after a failure
	window      window
	woken       chan struct{}
	ended       error // why nothing more is taken

	deliveries []Delivery
	outcomes   []Outcome
}

// Run returns nil at the limit or the source's end. It also does once stop has ended and all that it
// took is confirmed. The end of ctx, from which stop must derive, cuts that short.
func (t *Transfer) Run(ctx, stop context.Context) error {
	r := &run{Transfer: t, window: window{size: cmp.Or(t.Window, defaultWindow), left: cmp.Or(t.Limit, new(queue.Limit))}, woken: make(chan struct{}, 1)}
	defer r.closeDestination(ctx)
	// The destination comes first, so that nothing is taken which has nowhere to go.
	if err := r.openDestination(stop); err != nil {
		return err
	}
	source, err := t.OpenSource(stop, r.wake)
	if err != nil {
		return err
	}
	r.source = source
	defer source.Close(ctx)
	defer context.AfterFunc(stop, r.wake)()
	if err := r.loop(ctx, stop); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (r *run) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

func (r *run) loop(ctx, stop context.Context) error {
	for ctx.Err() == nil {
		if stop.Err() != nil || *r.window.left == queue.LimitOf(0) {
			r.ended = cmp.Or(r.ended, io.EOF)
		}
		taken := r.take(ctx)
		progress, err := r.forward(ctx)
		switch {
		case r.ended != nil && r.window.empty():
			return r.ended
		case err != nil:
			r.closeDestination(ctx)
			err = r.retry(stop, err)
		case r.window.onlyRefused():
			err = r.retry(stop, ErrRefused)
		case taken == 0 && progress == 0:
			select {
			case <-r.woken:
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (r *run) take(ctx context.Context) int {
	count, bytes := r.window.room()
	if r.ended != nil || count == 0 {
		return 0
	}
	r.deliveries, r.ended = r.source.Take(ctx, r.deliveries[:0], count, bytes)
	for i := range r.deliveries {
		d := &r.deliveries[i]
		wanted := r.Adapt == nil || r.Adapt(d)
		r.window.add(d, wanted)
	}
	clear(r.deliveries)
	return len(r.deliveries)
}

// forward sends what is due and acknowledges what is confirmed. It returns how many messages have left the window.
func (r *run) forward(ctx context.Context) (left int, _ error) {
	sendErr := r.window.send(r.destination.Send)
	outcomes, err := r.destination.Outcomes(ctx, r.outcomes[:0])
	r.outcomes = outcomes
	progress := r.window.resolve(outcomes)
	if tags := r.window.acknowledge(r.AckEarly); len(tags) > 0 {
		r.source.Ack(tags)
	}
	left, err = r.window.advance(), cmp.Or(sendErr, err)
	progress.Pending, progress.Blocked = len(r.window.held), r.destination.Blocked()
	progress.Retrying = r.window.retrying() || err != nil
	r.Observe(progress)
	return left, err
}

func (r *run) retry(ctx context.Context, cause error) error {
	for r.Retry(ctx, cause) {
		if r.destination == nil {
			if cause = r.openDestination(ctx); cause != nil {
				continue
			}
		}
		r.window.rewind()
		return nil
	}
	return cause
}

func (r *run) openDestination(ctx context.Context) error {
	destination, err := r.OpenDestination(ctx, r.wake)
	if err == nil {
		r.destination = destination
	}
	return err
}

func (r *run) closeDestination(ctx context.Context) {
	if r.destination != nil {
		r.destination.Close(ctx)
		r.destination = nil
	}
}
