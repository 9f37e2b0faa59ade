package broker

import (
	"context"
	"errors"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// The reasons for which a connection, a subscription or a publish cannot go on.
var (
	// ErrIncarnationEnded ends every connection of an incarnation that the cluster has given up on.
	ErrIncarnationEnded = errs.New(errs.Disconnected, "the cluster lost contact with this node and requeued its deliveries: reconnect")
	// ErrNoMajority refuses or ends a connection on a node that has been without a lease for too long.
	ErrNoMajority = errs.New(errs.Disconnected, "this node cannot reach a majority of the cluster: connect to another node")
	// ErrClosed is the answer of what its own front has cancelled or closed.
	ErrClosed = errs.New(errs.Disconnected, "the connection, channel or subscription is closed")
	// ErrTimedOut ends a subscription that did not settle a delivery in time.
	ErrTimedOut = errs.New(errs.Invalid, "delivery acknowledgement timed out")
	// ErrBlocked means that nothing was published. The publisher is woken when it may try again.
	ErrBlocked = errs.New(errs.Overloaded, "the node accepts no messages now")
)

// ErrLoginExpired matches the error that ends a connection whose token has run out.
var ErrLoginExpired = errors.New("the login has expired")

type expiredLogin struct{ error }

func (e expiredLogin) Unwrap() []error { return []error{e.error, ErrLoginExpired} }

// FalseUser refuses a message that claims to be from another user.
type FalseUser struct{ error }

func (e FalseUser) Unwrap() error { return e.error }

// queueError turns what a queue's sender or a wait for it reported into the client's answer.
func queueError(q *topology.Queue, err error) error {
	switch {
	case err == nil, errs.KindOf(err) != 0:
		return err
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
	case errors.Is(err, queue.ErrLabelling):
		return errs.New(errs.Failed, "%s is still reading the keys of its messages, after a change of policy: try again", describe(q))
	case errors.Is(err, context.DeadlineExceeded):
		return errs.New(errs.Failed, "%s did not answer in time: check that a majority of its replicas is running", describe(q))
	default:
		return errs.New(errs.Failed, "%s failed: %v", describe(q), err)
	}
}

func describe(q *topology.Queue) string { return "queue '" + q.Name + "' in vhost '" + q.VHost + "'" }
