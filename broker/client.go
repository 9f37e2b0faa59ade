package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Client is one user's connection to one vhost. It belongs to the incarnation at which it opened.
// Its methods check the user's rights. They are safe for concurrent use, and those that take a
// context may wait until it ends.
type Client struct {
	broker *Broker
	user   string
	vhost  string
	owner  topology.Owner

	userCreated, vhostCreated ids.Version
	standing                  atomic.Pointer[standing]
	share                     share // under the mutex of the broker's usage

	replyBytes atomic.Int64 // waiting in its mailboxes

	mu        sync.Mutex
	exclusive map[ids.Queue]struct{}
	pruneAt   int                     // size of exclusive at which deleted queues are weeded out
	inDoubt   []topology.DeclareQueue // exclusive declarations that may or may not have committed
}

// ErrIncarnationEnded ends every connection of an incarnation that the cluster has given up on.
var ErrIncarnationEnded = errs.New(errs.Disconnected,
	"the cluster lost contact with this node and requeued its deliveries: reconnect")

// ErrNoMajority refuses or ends a connection on a node that has been without a lease for too long.
var ErrNoMajority = errs.New(errs.Disconnected,
	"this node cannot reach a majority of the cluster: connect to another node")

// Connect opens a vhost for a user who has logged in. The caller must Close the client.
func (b *Broker) Connect(ctx context.Context, user, vhost string) (*Client, error) {
	var sender ids.Sender
	for sender.Incarnation == 0 {
		if b.cluster.AwaitLease(ctx) != nil || ctx.Err() != nil {
			return nil, ErrNoMajority
		}
		sender = b.cluster.Sender()
	}
	owner := topology.Owner{Sender: sender, Connection: b.clients.Add(1)}
	c := &Client{broker: b, user: user, vhost: vhost, owner: owner}
	if err := c.enter(); err != nil {
		return nil, err
	}
	return c, nil
}

// User is who logged in.
func (c *Client) User() string { return c.user }

// VHost is the vhost that the client opened.
func (c *Client) VHost() string { return c.vhost }

// Owner identifies the client in the whole cluster.
func (c *Client) Owner() topology.Owner { return c.owner }

// Ended reports whether the client's incarnation is over, so that its connection must close.
func (c *Client) Ended() bool { return c.broker.cluster.Sender() != c.owner.Sender }

// Session returns the client's way to a queue that Source or Route found.
func (c *Client) Sender(q ids.Queue) queue.Sender {
	return c.broker.queues.Sender(q, c.owner.Sender.Incarnation)
}

// awaitLease returns once the table holds every change that was answered before the call.
func (c *Client) awaitLease(ctx context.Context) error {
	if !c.broker.cluster.Leased() && c.broker.cluster.AwaitLease(ctx) != nil {
		return ErrNoMajority
	}
	if c.Ended() {
		return ErrIncarnationEnded
	}
	return nil
}

// submit has the catalog decide on a change. An error with the code InternalError leaves open
// whether it committed.
func (c *Client) submit(ctx context.Context, change topology.Change) (topology.Result, error) {
	if err := c.awaitLease(ctx); err != nil {
		return topology.Result{}, err
	}
	result, err := c.broker.cluster.Submit(ctx, change)
	if _, refused := errors.AsType[*errs.Error](err); err != nil && !refused {
		err = errs.New(errs.Failed, "the cluster did not answer, so the change may or may not take effect: %v", err)
	}
	return result, err
}

// QueueError turns what a queue's session or a wait for it reported into the client's answer.
func QueueError(q *topology.Queue, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, queue.ErrGone):
		return topology.NoQueue(q.VHost, q.Name)
	case errors.Is(err, queue.ErrIncarnationEnded):
		return ErrIncarnationEnded
	case errors.Is(err, queue.ErrUndecided):
		return errs.New(errs.Invalid, "%s may lack confirmed messages: bring a copy back, or run trefoil accept-loss", describe(q))
	case errors.Is(err, queue.ErrRestarted):
		return errs.New(errs.Invalid, "%s has just been rebuilt from its remaining copies: try again", describe(q))
	case errors.Is(err, queue.ErrExclusiveUse):
		return errs.New(errs.Forbidden, "%s in exclusive use", describe(q))
	case errors.Is(err, queue.ErrInUse):
		return errs.New(errs.Invalid, "%s in use", describe(q))
	case errors.Is(err, queue.ErrNotEmpty):
		return errs.New(errs.Invalid, "%s not empty", describe(q))
	case errors.Is(err, context.DeadlineExceeded):
		return errs.New(errs.Failed, "%s did not answer in time: check that a majority of its replicas is running", describe(q))
	default:
		return errs.New(errs.Failed, "%s failed: %v", describe(q), err)
	}
}

func describe(q *topology.Queue) string { return "queue '" + q.Name + "' in vhost '" + q.VHost + "'" }

// await starts a session's request and waits for its answer. If ctx ends first, the answer goes
// to late, which may be nil.
func await[T any](ctx context.Context, start func(done func(T, error)), late func(T)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	answers := make(chan answer, 1)
	var decided atomic.Bool
	start(func(value T, err error) {
		if decided.CompareAndSwap(false, true) {
			answers <- answer{value, err}
		} else if err == nil && late != nil {
			late(value)
		}
	})
	select {
	case a := <-answers:
		return a.value, a.err
	case <-ctx.Done():
	}
	if decided.CompareAndSwap(false, true) {
		var none T
		return none, ctx.Err()
	}
	a := <-answers
	return a.value, a.err
}
