package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Restore gives a queue a batch from a backup, which may be empty, and says how far the queue had come before
// it. So the caller sends the next while this one is being committed. The queue passes over items that it has had, and
// refuses any after a gap. It checks no rights, so it is for administrators.
func (b *Broker) Restore(ctx context.Context, vhost, name string, step queue.RestoreStep, batch *backuppb.Batch) (queue.Restoration, error) {
	q := b.table.Queue(vhost, name)
	switch alarm := b.Alarm(); {
	case q == nil:
		return queue.Restoration{}, topology.NoQueue(vhost, name)
	case q.Format < format.Second:
		return queue.Restoration{}, errs.New(errs.Invalid, "a restore needs format level 2: `trefoil status` says what it takes to raise it")
	case alarm != "":
		return queue.Restoration{}, errs.New(errs.Failed, "the cluster is %s, so it accepts no messages", alarm)
	}
	r := restorer{broker: b, q: q, sender: b.config.Queues.Sender(q.ID, b.cluster.Sender().Incarnation), source: step.Source, position: batch.GetPosition()}
	if err := q.CheckOwner(topology.Owner{}); err != nil {
		return queue.Restoration{}, err
	}
	var malformed error
	reached, err := await(ctx, func(done func(queue.Restoration, error)) {
		if !q.IsStream() {
			r.sender.Restore(step, done)
		} else {
			r.stepInStream(step, done)
		}
		malformed = cmp.Or(r.sendKeys(batch.GetKeys()), r.sendMessages(batch.GetMessages()))
	}, nil)
	return reached, cmp.Or(malformed, queueError(q, err))
}

// restorer sends items and awaits no answer to each: the queue's position afterwards says how many it has.
type restorer struct {
	broker           *Broker
	q                *topology.Queue
	sender           queue.Sender
	source, position uint64
}

var errBadItem = errs.New(errs.Invalid, "an item of the backup is malformed, or of a later release")

// Published implements queue.Publisher.
func (*restorer) Published([]uint64, queue.Outcome) {}

// queueTime turns a date into the time that queues go by.
func (r *restorer) queueTime(date int64) int64 {
	return date - r.broker.config.Clock.Correction().Milliseconds()
}

func (r *restorer) sendKeys(all []*backuppb.Key) error {
	for keys := range slices.Chunk(all, queue.MaxListed) {
		step := queue.RestoreStep{Source: r.source, Position: r.position}
		for _, key := range keys {
			if len(key.GetDigest()) != len(queue.Key{}) {
				return errBadItem
			}
			step.Keys = append(step.Keys, queue.Accepted{Key: queue.Key(key.GetDigest()), At: r.queueTime(key.GetAcceptedAt())})
		}
		r.sender.Restore(step, nil)
		r.position += uint64(len(keys))
	}
	return nil
}

func (r *restorer) sendMessages(messages []*backuppb.Message) error {
	now := r.broker.config.Clock.Now().UnixMilli()
	for _, m := range messages {
		if r.q.IsStream() != (m.GetState() == 0) {
			return errs.New(errs.Invalid, "%s is of another type than in the backup", describe(r.q))
		}
		if r.q.IsStream() {
			if err := r.sendSaved(m.GetPayload()); err != nil {
				return err
			}
			continue
		}
		var stored message.Stored
		if stored.Decode(m.GetPayload()) != nil {
			return errBadItem
		}
		view, err := stored.View()
		if err != nil {
			return errBadItem
		}
		described, _ := metaOf(&view, stored.Body) // Only times can be malformed, and the backup has those.
		// Any message may have been delivered since the backup was taken.
		meta := queue.Meta{
			BodySize: uint32(len(stored.Body)), Priority: described.Priority, HasPriority: described.HasPriority, Persistent: described.Persistent, Redelivered: true,
			Restored: &queue.Restored{
				Source: r.source, Position: r.position, State: queue.State(m.GetState()), Reason: queue.Reason(m.GetReason()), Returns: m.GetReturns(),
			},
		}
		readyAt := now
		if due := r.queueTime(m.GetDueAt()); m.GetDueAt() != 0 && due > now {
			meta.Delay, meta.DelayIsTime, readyAt = uint64(due), true, due
		}
		if m.GetExpiresAt() != 0 {
			meta.TTL = queue.LimitOf(uint64(max(r.queueTime(m.GetExpiresAt()), readyAt) - readyAt))
		}
		r.sender.Publish(meta, nil, m.GetPayload(), r, 0)
		r.position++
	}
	return nil
}

func (r *restorer) stepInStream(step queue.RestoreStep, done func(queue.Restoration, error)) {
	var reached queue.Restoration
	r.sender.Restore(step, func(answer queue.Restoration, _ error) { reached = answer }) // The question fails too.
	r.sender.Ask(stream.Copied, "", func(copied stream.Answer, err error) {
		reached.Offset = copied.Value
		done(reached, err)
	})
}

func (r *restorer) sendSaved(payload []byte) error {
	saved, ok := stream.DecodeSaved(payload)
	if !ok {
		return errBadItem
	}
	if saved.Question == stream.FirstOffset && r.queueTime(saved.Chunk.Time) != saved.Chunk.Time {
		saved.Chunk.Time = r.queueTime(saved.Chunk.Time)
		payload = saved.Append(nil)
	}
	r.sender.Publish(queue.Meta{Restored: &queue.Restored{Source: r.source, Position: r.position}}, nil, payload, r, 0)
	r.position++
	return nil
}
