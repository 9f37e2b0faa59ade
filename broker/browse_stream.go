package broker

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// browseStream is Browse for a stream, in which a message's id is one more than its offset.
func (c *Conn) browseStream(ctx context.Context, q *topology.Queue, f Filter, from Cursor, limit, bodyBytes int) (Browsing, error) {
	position := Position{Kind: FromOffset, Offset: uint64(from.After)}
	if f.From != nil && from.After == 0 {
		position = *f.From
	}
	start, end, err := c.locate(ctx, q, position)
	if err != nil || f.suits(q) != nil || f.States&queue.Ready == 0 {
		return Browsing{Queue: q.ID}, cmp.Or(err, f.suits(q))
	}
	if from.Before != 0 {
		end = min(end, uint64(from.Before-1))
	}
	b, first := Browsing{Queue: q.ID}, uint64(0)
	if position.Kind != FromTime {
		first = start.Offset
	}
	source := c.broker.config.Queues.ReadStream(q.ID, c.owner.Sender.Incarnation, start)
	for scannedBytes, size := 0, 0; ; {
		chunk, err := source.Next(ctx, end)
		if errors.Is(err, io.EOF) {
			return b, c.access.checkRead(q.Name)
		} else if err != nil {
			return Browsing{}, queueError(q, err)
		}
		for offset, record := range c.broker.recordsOf(q, chunk, first) {
			if offset >= end {
				return b, c.access.checkRead(q.Name)
			}
			if len(b.Messages) == limit || size >= maxBrowsedBytes || b.Scanned >= maxScanned || scannedBytes >= maxScannedBytes {
				b.Next = Cursor{After: MessageID(offset), Before: MessageID(end + 1)}
				return b, c.access.checkRead(q.Name)
			}
			b.Scanned, scannedBytes = b.Scanned+1, scannedBytes+len(record)
			if m, _ := message.OpenRecord(record, []byte(q.Name)); f.passes(&m, &q.Behaviour.Settings) {
				b.Messages = append(b.Messages, c.broker.browsedRecord(&m, offset, chunk, bodyBytes))
				size += b.Messages[len(b.Messages)-1].Size()
			}
		}
	}
}

func (b *Broker) browsedRecord(m *message.Message, offset uint64, in stream.Chunk, bodyBytes int) Browsed {
	shown, bodySize := shownOf(m, bodyBytes)
	shown.Properties = m.RecordAs091(offset).Properties
	listing := queue.Listing{State: queue.Ready, Age: uint64(max(b.Date().UnixMilli()-in.Time, 0))}
	return Browsed{Listing: listing, ID: MessageID(offset + 1), Offset: &offset, Message: shown.Clone(), BodySize: bodySize}
}
