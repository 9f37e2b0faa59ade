package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"golang.org/x/term"
)

// guard is the flag of a command that can destroy something.
type guard struct {
	Yes bool `short:"y" help:"Do not ask. Without a terminal nothing is asked."`
}

func (g guard) asks() bool { return !g.Yes && term.IsTerminal(int(os.Stdin.Fd())) }

// allow asks a person before a deed that destroys messages, unless it destroys none.
func (g guard) allow(ctx context.Context, deed string, count func() (messages uint64, known bool, err error)) error {
	if !g.asks() {
		return nil
	}
	switch messages, known, err := count(); {
	case isNotFound(err): // The deed itself says so.
		return nil
	case err != nil:
		return err
	case !known:
		return confirm(ctx, deed+" destroys messages that cannot be counted now, since a queue does not answer. Go on?")
	case messages == 1:
		return confirm(ctx, deed+" destroys 1 message. Go on?")
	case messages > 0:
		return confirm(ctx, fmt.Sprintf("%s destroys %s messages. Go on?", deed, comma(messages)))
	}
	return nil
}

// holdings is what a queue holds. Messages is missing if the queue is down.
type holdings struct {
	Messages       *uint64
	Unacknowledged uint64 `json:"messages_unacknowledged"`
	Parked         uint64 `json:"messages_parked"`
	DeadLetters    uint64 `json:"messages_dlx"`
}

func (h holdings) all() uint64       { return *h.Messages + h.Parked + h.DeadLetters }
func (h holdings) purgeable() uint64 { return *h.Messages + h.Parked - h.Unacknowledged }

// counter counts in one queue or, without a name, in all of a vhost.
func (r *remote) counter(ctx context.Context, measure func(holdings) uint64, vhost string, queue ...string) func() (uint64, bool, error) {
	return func() (sum uint64, known bool, err error) {
		body, err := r.call(ctx, http.MethodGet, apiPath(append([]string{"queues", vhost}, queue...)...), nil)
		if err != nil {
			return 0, false, err
		}
		if len(queue) > 0 {
			body = fmt.Appendf(nil, "[%s]", body)
		}
		queues, err := decode[[]holdings](body)
		for _, h := range queues {
			if h.Messages == nil {
				return 0, false, nil
			}
			sum += measure(h)
		}
		return sum, true, err
	}
}
