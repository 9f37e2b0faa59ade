package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/event"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Replaying is what one step of a replay did.
type Replaying struct {
	Replayed uint64
	Skipped  []Skipped
	Next     Cursor // zero at the end
}

// Skipped is a selected message that was not replayed.
type Skipped struct {
	ID     MessageID
	Reason string
}

// Replay moves the selected messages to the queue named to or, if that is empty, each to the queue
// in which it last died or is parked. A message stays in its source until its destination has confirmed it. With
// an error, the result tells what was done before it.
func (c *Conn) Replay(ctx context.Context, name string, selection Selection, to string) (total Replaying, err error) {
	source, err := c.source(ctx, name)
	if err != nil {
		return total, err
	}
	if to != "" {
		if err := c.access.check(onQueue(topology.Write, to)); err != nil {
			return total, err
		}
		if c.broker.table.Queue(c.vhost, to) == nil {
			return total, topology.NoQueue(c.vhost, to)
		}
	}
	total.Next, err = c.eachSelected(ctx, source, selection, func(messages []queue.MessageID) error {
		if alarm := c.broker.Alarm(); alarm != "" {
			return errs.New(errs.Overloaded, "nothing can be replayed while publishers are blocked: %s", alarm)
		}
		// The task outlives a caller who gives up, because what it takes it must settle.
		r := &replay{conn: c, source: source, to: to}
		finished := make(chan error, 1)
		if !c.broker.tasks.Go(func() { finished <- r.run(c.broker.ctx, messages) }) {
			return ErrIncarnationEnded
		}
		select {
		case err := <-finished:
			total.Replayed, total.Skipped = total.Replayed+r.Replayed, append(total.Skipped, r.Skipped...)
			return err
		case <-ctx.Done():
			return errs.New(errs.Failed, "%s or a destination did not answer in time; up to %d more messages "+
				"will be replayed when it does: check that a majority of their replicas is running", describe(source), len(messages))
		}
	})
	if total.Replayed > 0 {
		c.emit(event.MessagesReplayed, name, total.Replayed)
	}
	return total, err
}

// replay moves one list of messages.
type replay struct {
	conn     *Conn
	source   *topology.Queue
	to       string
	confirms confirms
	Replaying
}

func (r *replay) skip(id queue.MessageID, reason string) {
	r.Skipped = append(r.Skipped, Skipped{MessageID(numberingOf(r.source)) + MessageID(id), reason})
}

func (r *replay) run(ctx context.Context, messages []queue.MessageID) error {
	sender := r.conn.sender(r.source.ID)
	messages, err := r.unpark(ctx, messages)
	if err != nil || len(messages) == 0 {
		return queueError(r.source, err)
	}
	taken, err := await(ctx, func(done func([]queue.Listing, error)) { sender.Take(messages, done) }, nil)
	if err != nil {
		return queueError(r.source, err)
	}
	held := map[queue.MessageID]bool{}
	for _, l := range taken {
		held[l.ID] = true
	}
	for _, id := range messages {
		if !held[id] {
			r.skip(id, "it is unacknowledged, or no longer in the queue")
		}
	}
	var moved []queue.MessageID
	for portion := range portions(taken) {
		if moved, err = r.move(ctx, portion); len(moved) > 0 {
			sender.Settle(queue.Ack, moved)
		}
		for _, id := range moved {
			held[id] = false
		}
		if err != nil {
			break
		}
	}
	sender.Settle(queue.Release, slices.DeleteFunc(slices.Clone(messages), func(id queue.MessageID) bool { return !held[id] }))
	if err != nil {
		return err
	}
	return queueError(r.source, flush(ctx, sender))
}

// keepsPlaces reports whether parked messages go back to where they were. A copy at the end of an
// ordered queue would let the later messages of its key go first.
func (r *replay) keepsPlaces() bool {
	return r.source.Behaviour.Settings.OrderBy != "" && (r.to == "" || r.to == r.source.Name)
}

// unpark replays the messages that keep their places, and returns the others.
func (r *replay) unpark(ctx context.Context, messages []queue.MessageID) ([]queue.MessageID, error) {
	if mayWrite := r.conn.access.check(onQueue(topology.Write, r.source.Name)) == nil; !r.keepsPlaces() || !mayWrite {
		return messages, nil
	}
	resumed, err := await(ctx, func(done func([]queue.Listing, error)) { r.conn.sender(r.source.ID).Unpark(messages, done) }, nil)
	r.Replayed += uint64(len(resumed))
	return slices.DeleteFunc(slices.Clone(messages), func(id queue.MessageID) bool {
		return slices.ContainsFunc(resumed, func(l queue.Listing) bool { return l.ID == id })
	}), err
}

// move returns the messages that a destination now has, also with an error.
func (r *replay) move(ctx context.Context, listings []queue.Listing) (moved []queue.MessageID, failure error) {
	messages, err := loadMessages(ctx, r.conn.sender(r.source.ID).Load, deliveriesOf(listings))
	if err != nil {
		return nil, queueError(r.source, err)
	}
	destinations, results := make([]*topology.Queue, len(messages)), slices.Repeat([]queue.Outcome{queue.Unknown}, len(messages))
	for i := 0; i < len(messages) && failure == nil; i++ {
		destinations[i], failure = r.send(listings[i], messages[i], uint64(i))
	}
	r.confirms.await(ctx, never, results)
	for i, to := range destinations {
		switch id := listings[i].ID; {
		case to == nil:
		case results[i] == queue.Stored:
			moved, r.Replayed = append(moved, id), r.Replayed+1
		case results[i] == queue.Unknown:
			return moved, ErrIncarnationEnded
		case results[i] == queue.Interrupted:
			r.skip(id, describe(to)+" has lost a majority of its copies")
		case results[i] == queue.Unroutable:
			r.skip(id, "no "+describe(to))
		default:
			r.skip(id, describe(to)+" is full")
		}
	}
	return moved, failure
}

// send returns the message's destination, or nil if it skips it.
func (r *replay) send(l queue.Listing, m *message.Stored, token uint64) (*topology.Queue, error) {
	if m == nil {
		r.skip(l.ID, "no good copy of it is left")
		return nil, nil
	}
	properties, _ := m.View()
	meta, _ := metaOf(&properties, m.Body) // It was checked when it was published.
	meta.Redelivered = true                // A replay that a crash cut short may have sent it before.
	meta.OnlyIfRoom = true
	name := r.source.Name
	if l.State != queue.Parked {
		name = revive(m, &properties)
	}
	if name = cmp.Or(r.to, name); name == "" {
		r.skip(l.ID, "it is not a dead letter: name a queue for it")
		return nil, nil
	}
	if err := r.conn.access.check(onQueue(topology.Write, name)); err != nil {
		return nil, err
	}
	if l.State == queue.Parked && r.keepsPlaces() { // Or it would have been unparked.
		r.skip(l.ID, describe(r.source)+" is full")
		return nil, nil
	}
	to := r.conn.broker.table.Queue(r.conn.vhost, name)
	if to != nil && (to.IsStore() || isRelay(to)) {
		r.skip(l.ID, describe(to)+" takes messages for MQTT only")
		return nil, nil
	}
	if to == nil {
		r.skip(l.ID, "no "+describe(&topology.Queue{VHost: r.conn.vhost, Name: name}))
		return nil, nil
	}
	r.confirms.send(to, r.conn.sender(to.ID), meta, m, token)
	return to, nil
}

// revive gives a dead letter back the exchange and key with which it last died, and returns that
// queue's name. Its next death starts a new history, so that it is not taken for a cycle.
func revive(m *message.Stored, properties *message.View) (diedIn string) {
	history := parseDeaths(properties.Headers)
	if len(history) == 0 {
		return ""
	}
	exchange, _ := history[0]["exchange"].(string)
	if keys, _ := history[0]["routing-keys"].([]any); m.Died && len(keys) > 0 {
		m.Exchange, m.Key = []byte(exchange), []byte(amqp.Describe(keys[0]))
	}
	m.Died = false
	diedIn, _ = history[0]["queue"].(string)
	return diedIn
}
