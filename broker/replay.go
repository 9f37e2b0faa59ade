package broker

import (
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/errs"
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
func (c *Client) Replay(ctx context.Context, name string, selection Selection, to string) (total Replaying, err error) {
	source, err := c.Source(ctx, name)
	if err != nil {
		return total, err
	}
	if to != "" {
		if err := c.check(onQueue(topology.Write, to)); err != nil {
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
		r := &replay{client: c, source: source, to: to}
		finished := make(chan error, 1)
		if !c.broker.spawn(func() { finished <- r.run(c.broker.ctx, messages) }) {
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
	return total, err
}

// replay moves one list of messages.
type replay struct {
	client *Client
	source *topology.Queue
	to     string
	Replaying
}

// parcel is one message on its way.
type parcel struct {
	id      queue.MessageID
	to      *topology.Queue
	outcome chan queue.Outcome
}

// Published implements queue.Publisher.
func (p *parcel) Published(_ []uint64, outcome queue.Outcome) { p.outcome <- outcome }

func (r *replay) skip(id queue.MessageID, reason string) {
	r.Skipped = append(r.Skipped, Skipped{MessageID(numberingOf(r.source)) + MessageID(id), reason})
}

func (r *replay) run(ctx context.Context, messages []queue.MessageID) error {
	session := r.client.Sender(r.source.ID)
	taken, err := await(ctx, func(done func([]queue.Listing, error)) { session.Take(messages, done) }, nil)
	if err != nil {
		return QueueError(r.source, err)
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
			session.Settle(queue.Ack, moved)
		}
		for _, id := range moved {
			held[id] = false
		}
		if err != nil {
			break
		}
	}
	session.Settle(queue.Release, slices.DeleteFunc(slices.Clone(messages), func(id queue.MessageID) bool { return !held[id] }))
	if err != nil {
		return err
	}
	return QueueError(r.source, flush(ctx, session))
}

// move returns the messages that a destination now has, also with an error.
func (r *replay) move(ctx context.Context, listings []queue.Listing) (moved []queue.MessageID, failure error) {
	payloads, err := r.client.Sender(r.source.ID).Load(ctx, deliveriesOf(listings))
	if err != nil {
		return nil, QueueError(r.source, err)
	}
	var parcels []*parcel
	for i := 0; i < len(payloads) && failure == nil; i++ {
		var p *parcel
		if p, failure = r.send(listings[i].ID, listings[i].State, payloads[i]); p != nil {
			parcels = append(parcels, p)
		}
	}
	for _, p := range parcels {
		var outcome queue.Outcome
		select {
		case outcome = <-p.outcome:
		case <-ctx.Done():
			outcome = queue.Unknown
		}
		switch outcome {
		case queue.Stored:
			moved, r.Replayed = append(moved, p.id), r.Replayed+1
		case queue.Unknown:
			return moved, ErrIncarnationEnded
		case queue.Interrupted:
			r.skip(p.id, describe(p.to)+" has lost a majority of its copies")
		case queue.Unroutable:
			r.skip(p.id, "no "+describe(p.to))
		default:
			r.skip(p.id, describe(p.to)+" is full")
		}
	}
	return moved, failure
}

// send returns nil for a message that it skips.
func (r *replay) send(id queue.MessageID, state queue.State, stored []byte) (*parcel, error) {
	if stored == nil {
		r.skip(id, "no good copy of it is left")
		return nil, nil
	}
	var p payload
	if err := p.decode(stored); err != nil {
		return nil, QueueError(r.source, err)
	}
	properties, _ := amqp.ParseProperties(p.Properties) // Both were checked when it was published.
	meta, _ := metaOf(&properties, p.Body)
	meta.Redelivered = true // A replay that a crash cut short may have sent it before.
	meta.OnlyIfRoom = true

	name := r.source.Name
	if state != queue.Parked {
		name = p.revive(&properties)
	}
	if r.to != "" {
		name = r.to
	}
	if name == "" {
		r.skip(id, "it is not a dead letter: name a queue for it")
		return nil, nil
	}
	if err := r.client.check(onQueue(topology.Write, name)); err != nil {
		return nil, err
	}
	to := r.client.broker.table.Queue(r.client.vhost, name)
	if to == nil {
		r.skip(id, "no "+describe(&topology.Queue{VHost: r.client.vhost, Name: name}))
		return nil, nil
	}
	sent := &parcel{id: id, to: to, outcome: make(chan queue.Outcome, 1)}
	r.client.Sender(to.ID).Publish(meta, p.appendHead(nil), p.Body, sent, 0)
	return sent, nil
}

// revive gives a dead letter back the exchange and key with which it last died, and returns that
// queue's name. Its next death starts a new history, so that it is not taken for a cycle.
func (p *payload) revive(properties *amqp.Properties) (diedIn string) {
	history := parseDeaths(properties.Headers)
	if len(history) == 0 {
		return ""
	}
	exchange, _ := history[0]["exchange"].(string)
	if keys, _ := history[0]["routing-keys"].([]any); p.died && len(keys) > 0 {
		p.Exchange, p.Key = []byte(exchange), []byte(amqp.Describe(keys[0]))
	}
	p.died = false
	diedIn, _ = history[0]["queue"].(string)
	return diedIn
}
