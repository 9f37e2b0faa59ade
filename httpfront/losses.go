package httpfront

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Losses lets a queue go on that may lack confirmed messages, and reports whether it awaited that.
type Losses interface {
	AcceptLoss(ctx context.Context, queue ids.Queue, user string) (bool, error)
}

const (
	// parallelAcceptances is how many queues are restarted at once, so that they share the catalog's commits.
	parallelAcceptances = 32
	// acceptingTime is when a request stops taking on further queues, and answers that there are more.
	acceptingTime = 10 * time.Second
)

type acceptances struct {
	Accepted []queueName `json:"accepted"`
	More     bool        `json:"more"`
}

func (h queueHandlers) acceptLossOfQueue(r *request) (answer, error) {
	q := r.namedQueue()
	if q == nil {
		return answer{}, errNotFound
	}
	return h.acceptLosses(r, []*topology.Queue{q})
}

// acceptAllLosses also looks at the queues that are down, since no node may have tried them yet.
func (h queueHandlers) acceptAllLosses(r *request) (answer, error) {
	states := h.stats.Queues.Now()
	return h.acceptLosses(r, slices.DeleteFunc(slices.Collect(h.table.Queues()), func(q *topology.Queue) bool {
		return q.Exclusive() || states.Of(q).State == stats.Running
	}))
}

// acceptLosses goes on past a queue that is refused, and fails only if it could do nothing else.
func (h queueHandlers) acceptLosses(r *request, queues []*topology.Queue) (answer, error) {
	var mu sync.Mutex
	var accepting errgroup.Group
	accepting.SetLimit(parallelAcceptances)
	done, began := acceptances{Accepted: []queueName{}}, time.Now()
	for _, q := range queues {
		if done.More = time.Since(began) > acceptingTime; done.More {
			break
		}
		accepting.Go(func() error {
			accepted, err := h.losses.AcceptLoss(r.ctx, q.ID, r.user.Name)
			if accepted {
				r.broker.Emit(r.actor(), event.Event{Kind: event.LossAccepted, VHost: q.VHost, Name: q.Name})
				mu.Lock()
				defer mu.Unlock()
				done.Accepted = append(done.Accepted, queueName{text.Name(q.Name), text.Name(q.VHost)})
			}
			return err
		})
	}
	err := accepting.Wait()
	if err != nil && len(done.Accepted) == 0 {
		return answer{}, err
	}
	done.More = done.More || err != nil
	slices.SortFunc(done.Accepted, func(a, b queueName) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return one(r, done)
}

// acceptedLoss is a line of the ledger of discards. Nobody knows how many messages it stands for.
type acceptedLoss struct {
	VHost text.Name `json:"vhost"`
	Queue text.Name `json:"queue"`
	User  text.Name `json:"user"`
	At    int64     `json:"at"`
}

func describeLosses(q *topology.Queue) (losses []acceptedLoss) {
	for _, loss := range q.Losses {
		losses = append(losses, acceptedLoss{text.Name(q.VHost), text.Name(q.Name), text.Name(loss.User), loss.UnixMs})
	}
	return losses
}
