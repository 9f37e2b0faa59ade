package broker

import (
	"cmp"
	"context"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Loaded is a message that was in a queue of another broker.
type Loaded struct {
	message.Message
	Redelivered bool
}

// Load appends messages to a queue as they are, with the exchange and key that they had, and routes nothing.
// It checks no rights, so it is for administrators. It returns how many from the start are stored, and
// otherwise why the next is not. Nothing is dropped to make room.
func (b *Broker) Load(ctx context.Context, vhost, name string, messages []Loaded) (stored int, err error) {
	if err := b.AwaitLease(ctx); err != nil {
		return 0, err
	}
	q := b.table.Queue(vhost, name)
	if q == nil {
		return 0, topology.NoQueue(vhost, name)
	}
	if alarm := b.AlarmIn(vhost); alarm != "" {
		return 0, errs.New(errs.Overloaded, "the cluster is %s, so it accepts no messages", alarm)
	}
	var pending confirms
	var results []queue.Outcome
	sender, refusal := b.config.Queues.Sender(q.ID, b.cluster.Sender().Incarnation), cmp.Or(q.CheckOwner(topology.Owner{}), refuseStore(q))
	for i := 0; i < len(messages) && refusal == nil; i++ {
		var meta queue.Meta
		if meta, refusal = b.checkLoaded(&messages[i], q); refusal == nil {
			results = append(results, queue.Unknown)
			pending.send(q, sender, meta, &message.Stored{Message: messages[i].Message}, uint64(i))
		}
	}
	pending.await(ctx, never, results)
	for stored, result := range results {
		if result != queue.Stored {
			return stored, loadError(q, result)
		}
	}
	return len(results), refusal
}

func (b *Broker) checkLoaded(m *Loaded, q *topology.Queue) (queue.Meta, error) {
	view, err := m.View()
	if err != nil || len(m.Properties) > message.MaxProperties || len(m.Exchange) > message.MaxName {
		return queue.Meta{}, errs.New(errs.Invalid, "a message's exchange or properties are malformed")
	}
	var options publishOptions
	options.meta, err = metaOf(&view, m.Body)
	options.meta.Redelivered, options.meta.OnlyIfRoom = m.Redelivered, true
	options.readKey(m.Protocol, &view, []*topology.Queue{q})
	return options.meta, cmp.Or(err, b.CheckSize(uint64(len(m.Body))), checkKey(m.Key), checkLabels(&view, []*topology.Queue{q}))
}

func loadError(q *topology.Queue, result queue.Outcome) error {
	switch result {
	case queue.Unroutable:
		return queueError(q, queue.ErrGone)
	case queue.Unknown:
		return queueError(q, context.DeadlineExceeded)
	case queue.Interrupted:
		return queueError(q, queue.ErrUndecided)
	}
	return errs.New(errs.Invalid, "%s is full: raise its length limit, or consume from it", describe(q))
}
