package broker

import (
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Selection names messages by their ids or, if Filter is set, by one step of a search.
// Unacknowledged ones belong to their consumers, and are never selected.
type Selection struct {
	IDs    []MessageID
	Filter *Filter
	From   Cursor
}

// Remove discards the selected messages. It returns how many, also with an error, and where a
// search goes on.
func (c *Conn) Remove(ctx context.Context, name string, selection Selection) (removed uint64, next Cursor, err error) {
	q, err := c.browsable(ctx, name)
	if err != nil {
		return 0, Cursor{}, err
	}
	next, err = c.eachSelected(ctx, q, selection, func(messages []queue.MessageID) error {
		n, err := await(ctx, func(done func(uint64, error)) { c.sender(q.ID).Remove(messages, done) }, nil)
		removed += n
		return queueError(q, err)
	})
	if removed > 0 {
		c.emit(event.MessagesRemoved, name, removed)
	}
	return removed, next, err
}

// Count says how many messages a search selects in one step. With the cursor that it calls whole,
// Remove and Replay go through the same search, and leave out all that arrived since.
func (c *Conn) Count(ctx context.Context, name string, selection Selection) (count uint64, next, whole Cursor, err error) {
	q, err := c.browsable(ctx, name)
	if err != nil {
		return 0, next, whole, err
	}
	next, err = c.eachSelected(ctx, q, selection, func(messages []queue.MessageID) error {
		count, whole.Before = count+uint64(len(messages)), numberingOf(q).public(messages[len(messages)-1]+1)
		return nil
	})
	return count, next, whole, err
}

// eachSelected calls act with up to queue.MaxListed ids at a time, in rising order.
func (c *Conn) eachSelected(ctx context.Context, q *topology.Queue, selection Selection, act func([]queue.MessageID) error) (Cursor, error) {
	if err := refuseStream(q, "removing or replaying messages is"); err != nil {
		return Cursor{}, err
	}
	if selection.Filter == nil {
		ids, places := numberingOf(q), make([]queue.MessageID, len(selection.IDs))
		for i, id := range slices.Sorted(slices.Values(selection.IDs)) {
			places[i] = queue.MessageID(id - MessageID(ids)) // One from below the start wraps around, far beyond any message.
		}
		for messages := range slices.Chunk(slices.Compact(places), queue.MaxListed) {
			if err := c.access.checkRead(q.Name); err != nil {
				return Cursor{}, err
			}
			if err := act(messages); err != nil {
				return Cursor{}, err
			}
		}
		return Cursor{}, nil
	}
	s := c.newSearch(q, *selection.Filter, selection.From)
	s.filter.States &^= queue.Unacknowledged
	for s.more() {
		var messages []queue.MessageID
		err := s.step(ctx, queue.MaxListed, func(l queue.Listing, _ message.Message) bool {
			messages = append(messages, l.ID)
			return true
		})
		if err == nil && len(messages) > 0 {
			err = act(messages)
		}
		if err != nil {
			return Cursor{}, err
		}
	}
	return s.next(), nil
}
