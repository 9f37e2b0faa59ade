package broker

import (
	"context"
	"sync"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// storesPerFlush is how many offsets a connection stores before it waits for them, which bounds those on their way.
const storesPerFlush = 1024

var itemBuffers = sync.Pool{New: func() any { return new(stream.Items) }}

// publishTo hands a queue a stored message, or a stream its record.
func publishTo(q *topology.Queue, sender queue.Sender, meta queue.Meta, head, body []byte, to queue.Publisher, token uint64) {
	if !q.IsStream() {
		sender.Publish(meta, head, body, to, token)
		return
	}
	var m message.Stored
	_ = m.Decode(head) // It has just been made.
	m.Body = body
	buffer := itemBuffers.Get().(*stream.Items)
	record, value := m.AppendRecord((*buffer)[:0])
	var mark stream.Mark
	if value != nil {
		mark = stream.MarkOf(value)
	}
	both := stream.Items(record).AppendRecord(0, mark, record, body)
	if meta.Once != (queue.Key{}) {
		sender.Publish(queue.Meta{Once: meta.Once}, nil, both[len(record):], to, token)
	} else {
		sender.Append("", both[len(record):], to, token)
	}
	if cap(both) <= maxPooledMessage {
		*buffer = both
	}
	itemBuffers.Put(buffer)
}

// refuseStream is for what only a queue can do.
func refuseStream(q *topology.Queue, what string) error {
	if !q.IsStream() {
		return nil
	}
	return errs.New(errs.Unsupported, "%s not supported by stream queues %s", what, describe(q))
}

// Stream finds one, for a client that has these rights to it.
func (c *Conn) Stream(ctx context.Context, name string, rights ...topology.Right) (*topology.Queue, error) {
	q, err := c.find(ctx, name, rights...)
	if q != nil && !q.IsStream() {
		return nil, errs.New(errs.NotFound, "%s is not a stream", describe(q))
	}
	return q, err
}

// IsStream goes by the table as it is.
func (c *Conn) IsStream(name string) bool {
	q := c.broker.table.Queue(c.vhost, name)
	return q != nil && q.IsStream()
}

// Exists reports whether the table still has a queue.
func (c *Conn) Exists(q *topology.Queue) bool { return c.broker.table.QueueByID(q.ID) != nil }

// Ask answers questions about a stream that Stream has found, after all that the connection has sent it.
func (c *Conn) Ask(ctx context.Context, q *topology.Queue, name string, questions ...stream.Question) ([]stream.Answer, error) {
	answers, err := await(ctx, func(done func([]stream.Answer, error)) {
		var answers []stream.Answer
		sender := c.sender(q.ID)
		for _, question := range questions {
			sender.Ask(question, name, func(answer stream.Answer, err error) {
				if answers = append(answers, answer); len(answers) == len(questions) {
					done(answers, err)
				}
			})
		}
	}, nil)
	return answers, queueError(q, err)
}

// Tracking lists all of a stream's stored offsets, and its publishers' sequences.
func (c *Conn) Tracking(ctx context.Context, name string) (offsets, sequences []stream.Named, _ error) {
	q, err := c.Stream(ctx, name, topology.Read)
	if err != nil {
		return nil, nil, err
	}
	state, err := c.broker.config.Queues.Capture(ctx, q.ID, c.owner.Sender.Incarnation)
	if err != nil {
		return nil, nil, queueError(q, err)
	}
	defer state.Close()
	return state.Names(stream.StoredOffset), state.Names(stream.Sequence), nil
}

// StoreOffset notes how far a reader has come, for whoever asks next. It seldom waits.
func (c *Conn) StoreOffset(ctx context.Context, name string, offset stream.Named) error {
	q, err := c.Stream(ctx, name, topology.Read)
	if err != nil {
		return err
	}
	if c.sender(q.ID).StoreOffset(offset); c.stores.Add(1)%storesPerFlush == 0 {
		return queueError(q, flush(ctx, c.sender(q.ID)))
	}
	return nil
}

// Append is Send for entries that a client of the stream protocol has encoded. They have one outcome.
func (p *Publisher) Append(to *topology.Queue, publisher string, items stream.Items, token uint64) error {
	c, rights := p.conn, p.conn.access.rights()
	if err := c.Err(); err != nil {
		return err
	}
	if !p.Ready() {
		return ErrBlocked
	}
	if rights != p.appendsBy || to != p.appendsTo {
		if err := c.access.check(onQueue(topology.Write, to.Name)); err != nil {
			return err
		}
		p.appendsBy, p.appendsTo = rights, to
	}
	records, meter := 0, &p.channel.meter
	for item, rest := items.Cut(); item.Entry != nil; item, rest = rest.Cut() {
		if err := c.broker.CheckSize(uint64(len(item.Entry) - stream.RecordHeaderSize)); err != nil {
			return err
		}
		records += int(item.Entry.Records())
	}
	meter.Add(&activity.Traffic{activity.Published: uint64(records), activity.PublishedForConfirm: uint64(records), activity.Routed: uint64(records)})
	meter.CountBodies(records, len(items))
	c.countPublishes(records, to)
	c.window.add(1, len(items))
	number := p.confirms.add(pendingConfirm{token: token, size: int32(len(items)), waiting: 1, more: int32(records - 1), result: queue.Unroutable, confirm: true, reported: true})
	c.sender(to.ID).Append(publisher, items, &p.confirms, number)
	return nil
}
