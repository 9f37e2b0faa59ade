package streamfront

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/broker/front"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/stream"
	wire "github.com/trefoil-mq/trefoil/internal/streamframe"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// publisher is one that a client has declared. With a name, its stream deduplicates.
type publisher struct {
	id     uint8
	name   string
	stream *topology.Queue
}

// publish is the entries of one frame, until their outcome is sent.
type publish struct {
	by  *publisher
	ids []byte // as they are confirmed
}

const (
	idBytes = 8
	// maxKeptItems is the largest buffer worth keeping, in bytes.
	maxKeptItems = 2 * frameMax
)

var itemBuffers = sync.Pool{New: func() any { return new(stream.Items) }}

func checkName(name string) error {
	if len(name) > stream.MaxName {
		return errs.New(errs.Invalid, "a name has %d bytes, expected at most %d", len(name), stream.MaxName)
	}
	return nil
}

func (c *connection) declarePublisher(r *wire.Reader) error {
	correlation, p, name := r.U32(), &publisher{id: r.U8(), name: r.Text()}, r.Text()
	if r.Failed {
		return nil
	}
	c.send(answer(wire.DeclarePublisher, correlation, c.wait("declare a publisher", func(ctx context.Context) (err error) {
		if p.stream, err = c.Core.Stream(ctx, name, topology.Write); err == nil {
			err = checkName(p.name)
		}
		if err != nil {
			return err
		}
		c.Core.Wake(name)
		return c.addPublisher(p)
	})))
	return nil
}

func (c *connection) addPublisher(p *publisher) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.publishers {
		if other.id == p.id || p.name != "" && other.name == p.name && other.stream.ID == p.stream.ID {
			return errs.New(errs.Invalid, "the connection has a publisher with the id %d, or of that name on that stream", p.id)
		}
	}
	c.publishers[p.id] = p
	c.listPublishers()
	return nil
}

func (c *connection) listPublishers() {
	var listed []activity.StreamPublisher
	for _, p := range c.publishers {
		listed = append(listed, activity.StreamPublisher{ID: p.id, Name: p.name, Queue: p.stream.ID})
	}
	c.channel.Describe(func(d *activity.Channel) { d.Publishers = listed })
}

// deletePublisher lets the confirms come first, since the id may be used again.
func (c *connection) deletePublisher(r *wire.Reader) (err error) {
	correlation, id := r.U32(), r.U8()
	if r.Failed {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.Context(), broker.SettleTimeout)
	defer cancel()
	c.Pause(func() { c.core.Flush(ctx) })
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.publishers[id] == nil {
		err = fault{code: wire.NoPublisher}
	}
	delete(c.publishers, id)
	c.listPublishers()
	c.send(answer(wire.DeletePublisher, correlation, err))
	return nil
}

// readItems fails the reader unless the frame is whole entries, and nothing else.
func (c *connection) readItems(r *wire.Reader, items stream.Items) (_ stream.Items, ids []byte) {
	count := r.Count(len(r.Rest) / (idBytes + stream.RecordHeaderSize))
	ids = make([]byte, 0, count*idBytes)
	for ; count > 0 && !r.Failed; count-- {
		id, mark := r.Take(idBytes), stream.Mark{}
		if c.version > 1 {
			if value := r.Short(); value != nil {
				mark = stream.MarkOf(value)
			}
		}
		var entry stream.Entry
		entry, r.Rest = stream.CutEntry(r.Rest)
		items, ids, r.Failed = append(items.Begin(binary.BigEndian.Uint64(id), mark), entry...), append(ids, id...), r.Failed || entry == nil
	}
	r.Failed = r.Failed || len(r.Rest) > 0
	return items, ids
}

func (c *connection) publish(r *wire.Reader) error {
	id, buffer := r.U8(), itemBuffers.Get().(*stream.Items)
	defer itemBuffers.Put(buffer)
	items, ids := c.readItems(r, (*buffer)[:0])
	if cap(items) <= maxKeptItems {
		*buffer = items
	}
	if r.Failed || len(ids) == 0 {
		return nil
	}
	for errors.Is(c.append(id, items, ids), broker.ErrBlocked) {
		if c.Out.Flush(); !c.awaitReady() {
			return front.ErrGone
		}
	}
	return nil
}

// awaitReady stops reading, as RabbitMQ does: the protocol has no other way to hold a publisher back.
func (c *connection) awaitReady() (ready bool) {
	c.Pause(func() { ready = c.Changed.Await(c.Context(), c.core.Ready) })
	return ready || c.Closing()
}

// append tells the client of any error but ErrBlocked.
func (c *connection) append(id uint8, items stream.Items, ids []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.publishers[id]
	if p == nil || c.Closing() {
		c.refuse(id, ids, wire.NoPublisher)
		return nil
	}
	err := c.core.Append(p.stream, p.name, items, c.tokens+1)
	if err == nil {
		c.tokens++
		c.unconfirmed.Add(c.tokens, publish{p, ids})
	} else if !errors.Is(err, broker.ErrBlocked) {
		c.LogRefusal(errs.KindOf(err), "refused a publish", "reason", err.Error())
		c.refuse(id, ids, codeOf(err))
	}
	return err
}

func (c *connection) refuse(publisher uint8, ids []byte, code wire.Code) {
	w := wire.Begin(nil, wire.PublishError).U8(publisher).Count(len(ids) / idBytes)
	for id := range slices.Chunk(ids, idBytes) {
		w = w.Raw(id).Code(code)
	}
	c.send(w)
}

// sendOutcomes is the publisher's wake function.
func (c *connection) sendOutcomes() {
	defer c.Changed.Fire()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, outcome := range c.core.Outcomes(nil) {
		p := *c.unconfirmed.Find(outcome.Token)
		switch c.unconfirmed.Remove(outcome.Token); {
		case c.publishers[p.by.id] != p.by, outcome.Result == queue.Unknown: // The latter ends the connection.
		case outcome.Result == queue.Stored:
			c.Out.Encode(func(b *front.Buffer) {
				b.Bytes = wire.Begin(b.Bytes, wire.PublishConfirm).U8(p.by.id).Count(len(p.ids) / idBytes).Raw(p.ids).End()
			})
		default:
			c.refuse(p.by.id, p.ids, wire.NotAvailable)
		}
	}
}

func (c *connection) querySequence(r *wire.Reader) error {
	if correlation, name, in := r.U32(), r.Text(), r.Text(); !r.Failed {
		found, err := c.ask(in, name, stream.Sequence)
		c.send(answer(wire.QuerySequence, correlation, err).U64(found[0].Value))
	}
	return nil
}
