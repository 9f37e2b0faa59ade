package broker

import (
	"context"
	"errors"
	"time"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// labellingPause is how long a get waits before it asks again a queue that is reading its keys.
const labellingPause = 20 * time.Millisecond

// checkLabels refuses a message whose header is no fit key or tenant for one of its queues.
func checkLabels(properties *message.View, queues []*topology.Queue) error {
	for _, q := range queues {
		if s := &q.Behaviour.Settings; s.OrderBy != "" || s.ShareBy != "" {
			if err := checkLabel(properties, q, s.OrderBy, "orders"); err != nil {
				return err
			}
			if err := checkLabel(properties, q, s.ShareBy, "shares"); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkLabel(properties *message.View, q *topology.Queue, by message.Selector, verb string) error {
	name, isHeader := by.Header()
	if !isHeader {
		return nil
	}
	switch text, nested := message.HeaderText(properties, name); {
	case nested:
		return errs.New(errs.Invalid, "invalid header '%s', by which %s %s: expected text, a number or a boolean, got a table or an array",
			name, describe(q), verb)
	case len(text) > message.MaxName:
		return errs.New(errs.Invalid, "invalid header '%s', by which %s %s: it has %d bytes, expected at most %d",
			name, describe(q), verb, len(text), message.MaxName)
	}
	return nil
}

// get waits out a queue's labelling, since to say that it is empty would be wrong.
func get(ctx context.Context, sender queue.Sender) (queue.Got, error) {
	for {
		got, err := await(ctx, sender.Get, func(late queue.Got) {
			if late.Found {
				sender.Settle(queue.Release, []queue.MessageID{late.Delivery.ID})
			}
		})
		if !errors.Is(err, queue.ErrLabelling) {
			return got, err
		}
		if !wake.Sleep(ctx, labellingPause, nil) {
			return got, err
		}
	}
}

// Source returns a queue that the client may read, with the public ids of its messages. The names of
// its keys and tenants are parts of messages, so whoever shows them asks here first.
func (c *Conn) Source(ctx context.Context, name string) (*topology.Queue, func(queue.MessageID) MessageID, error) {
	q, err := c.browsable(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	return q, numberingOf(q).public, nil
}
