package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trefoil-mq/trefoil/internal/backup"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/backuppb"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

const (
	// parallelCaptures is how many queues are woken for a backup at once, and how many share a request.
	parallelCaptures = 64
	// captureTimeout bounds the capture of one group of queues, and so the pause of their dead letters.
	captureTimeout = 30 * time.Second
	// maxBatchItems closes a batch of items that are too small to fill it.
	maxBatchItems = 16 << 10
)

// BackupGroups divides queues into the groups that Backup takes, in order. A dead letter must not slip from
// a queue that is captured later into one that was captured earlier. So those of a vhost that have
// dead letters come first, and are captured together while forwarding pauses.
func BackupGroups(queues []*topology.Queue) (groups [][]*topology.Queue) {
	var others []*topology.Queue
	place := map[string]int{}
	for _, q := range queues {
		switch i, known := place[q.VHost]; {
		case !q.Lasts():
		case !q.Behaviour.Settings.DeadLetters:
			others = append(others, q)
		case known:
			groups[i] = append(groups[i], q)
		default:
			place[q.VHost], groups = len(groups), append(groups, []*topology.Queue{q})
		}
	}
	return slices.AppendSeq(groups, slices.Chunk(others, parallelCaptures))
}

// Backup writes a section for each of a group's queues that still exists. It checks no rights, so it is for administrators.
func (b *Broker) Backup(ctx context.Context, group []ids.Queue, to *backup.Writer) error {
	var queues []*topology.Queue
	for _, id := range group {
		if q := b.table.QueueByID(id); q != nil {
			queues = append(queues, q)
		}
	}
	captures := make([]queue.Capture, len(queues))
	release := func(i int) {
		if captures[i] != nil {
			captures[i].Close()
			captures[i] = nil
		}
	}
	defer func() {
		for i := range captures {
			release(i)
		}
	}()
	if err := b.capture(ctx, queues, captures); err != nil {
		return err
	}
	for i, q := range queues {
		if captures[i] == nil {
			continue
		}
		if err := writeSection(ctx, q, captures[i], to); err != nil {
			return fmt.Errorf("%s: %w", describe(q), err)
		}
		release(i)
	}
	return nil
}

func (b *Broker) capture(ctx context.Context, queues []*topology.Queue, into []queue.Capture) error {
	ctx, cancel := context.WithTimeout(ctx, captureTimeout)
	defer cancel()
	captureAll := func() error {
		capturing, ctx := errgroup.WithContext(ctx)
		capturing.SetLimit(parallelCaptures)
		for i, q := range queues {
			capturing.Go(func() (err error) {
				if into[i], err = b.config.Queues.Capture(ctx, q.ID, b.cluster.Sender().Incarnation); err != nil && !errors.Is(err, queue.ErrGone) {
					return fmt.Errorf("%s cannot be read, so see `trefoil status`: %w", describe(q), err)
				}
				return nil
			})
		}
		return capturing.Wait()
	}
	if len(queues) > 1 && slices.ContainsFunc(queues, func(q *topology.Queue) bool { return q.Behaviour.Settings.DeadLetters }) {
		return b.withoutForwarding(ctx, queues[0].VHost, captureAll)
	}
	return captureAll()
}

func writeSection(ctx context.Context, q *topology.Queue, capture queue.Capture, to *backup.Writer) error {
	if err := to.Encode(backup.Queue, &backuppb.Queue{Vhost: []byte(q.VHost), Name: []byte(q.Name), TakenAt: capture.TakenAt()}); err != nil {
		return err
	}
	w := batchWriter{to: to}
	for _, a := range capture.Keys() {
		w.batch.Keys = append(w.batch.Keys, &backuppb.Key{Digest: a.Key[:], AcceptedAt: a.At})
		if err := w.added(len(a.Key)); err != nil {
			return err
		}
	}
	if err := capture.Read(ctx, func(s queue.Saved, payload []byte) error {
		w.batch.Messages = append(w.batch.Messages, &backuppb.Message{
			Payload: payload, State: uint32(s.State), Reason: uint32(s.Reason), Returns: s.Returns, DueAt: s.DueAt, ExpiresAt: s.ExpiresAt, Records: s.Records,
		})
		return w.added(len(payload))
	}); err != nil {
		return err
	}
	return w.flush()
}

type batchWriter struct {
	to           *backup.Writer
	batch        backuppb.Batch
	items, bytes int
}

func (w *batchWriter) added(size int) error {
	if w.items, w.bytes = w.items+1, w.bytes+size; w.items < maxBatchItems && w.bytes < backup.BatchBytes {
		return nil
	}
	return w.flush()
}

func (w *batchWriter) flush() error {
	if w.items == 0 {
		return nil
	}
	err := w.to.Encode(backup.Batch, &w.batch)
	w.batch.Position, w.batch.Keys, w.batch.Messages = w.batch.Position+uint64(w.items), nil, nil
	w.items, w.bytes = 0, 0
	return err
}
