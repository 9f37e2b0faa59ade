package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp10"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/transfer"
)

// Receiver is a transfer.Source over AMQP 1.0.
type Receiver struct {
	link10
	prefetch uint32
	emptied  wake.Signal

	unacked   uint32
	receiving bool
	current   uint32 // the id of the delivery in partial
	partial   []byte
	inbox     []transfer.Delivery
	bytes     int
}

// Receive connects and takes messages from an address, at most prefetch ahead of their acks.
func Receive(ctx context.Context, uri link.URI, dial DialFunc, name, address string, prefetch int, wake func()) (*Receiver, error) {
	r := &Receiver{link10: link10{wake: wake}, prefetch: uint32(prefetch)}
	source := amqp10.Terminus{Address: amqp10.String(address), Durable: 2}
	err := r.attach(ctx, uri, dial, &amqp10.Attach{Name: name, Receiver: true, Source: source.Source(), Target: new(amqp10.Terminus).Target()}, r.handle, r.idle)
	if err != nil {
		return nil, err
	}
	r.Ack(nil)
	return r, nil
}

func (r *Receiver) idle() {
	r.wake()
	r.paused.Store(true)
	defer r.paused.Store(false)
	r.emptied.Await(r.ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.bytes < maxInboxBytes
	})
}

func (r *Receiver) handle(p amqp10.Performative, payload []byte) error {
	t, ok := p.(*amqp10.Transfer)
	if !ok {
		return nil
	}
	if r.nextIncoming++; !r.receiving {
		r.count, r.credit, r.current = r.count+1, r.credit-min(r.credit, 1), t.DeliveryID.Value
	}
	if len(r.partial)+len(payload) > broker.HighestMaxMessageSize+message.MaxProperties {
		return fmt.Errorf("a message is larger than %d bytes", broker.HighestMaxMessageSize)
	}
	encoded := append(r.partial, payload...) //nolint:gocritic // It is kept below, unless the message is whole.
	if r.partial, r.receiving = nil, t.More && !t.Aborted; r.receiving {
		r.partial = encoded
	}
	if r.receiving || t.Aborted {
		return nil
	}
	m, err := message.ParseAMQP10(encoded)
	if err != nil {
		return fmt.Errorf("a message cannot be decoded: %w", err)
	}
	sections, _ := amqp10.ParseHead(m.Properties)
	header, _ := sections.ParseHeader()
	m.Exchange, m.Key = sections.Annotations.Get("x-exchange").Bytes(), sections.Annotations.Get("x-routing-key").Bytes()
	r.inbox = append(r.inbox, transfer.Delivery{Message: m, Tag: uint64(r.current), Redelivered: !header.FirstAcquirer})
	r.unacked, r.bytes = r.unacked+1, r.bytes+m.Size()+deliveryOverhead
	return nil
}

// Take implements transfer.Source.
func (r *Receiver) Take(_ context.Context, into []transfer.Delivery, maxCount, maxBytes int) ([]transfer.Delivery, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := 0
	for size := 0; n < min(len(r.inbox), maxCount) && size < maxBytes; n++ {
		size += r.inbox[n].Size()
		r.bytes -= r.inbox[n].Size() + deliveryOverhead
	}
	into = append(into, r.inbox[:n]...)
	r.inbox = slices.Delete(r.inbox, 0, n)
	r.emptied.Fire()
	return into, context.Cause(r.ctx)
}

// Ack implements transfer.Source.
func (r *Receiver) Ack(tags []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.unacked -= uint32(len(tags)); len(tags) > 0; {
		n := 1
		for n < len(tags) && tags[n] == tags[n-1]+1 {
			n++
		}
		r.send(&amqp10.Disposition{Receiver: true, First: uint32(tags[0]), Last: amqp10.Some(uint32(tags[n-1])), Settled: true, State: amqp10.State(amqp10.Accepted)})
		tags = tags[n:]
	}
	if free := r.prefetch - min(r.unacked, r.prefetch); free-min(r.credit, free) >= cmp.Or(r.prefetch/4, 1) {
		r.credit = free
		r.send(&amqp10.Flow{
			NextIncomingID: amqp10.Some(r.nextIncoming), IncomingWindow: sessionWindow, OutgoingWindow: sessionWindow,
			Handle: amqp10.Some(0), DeliveryCount: amqp10.Some(r.count), Credit: amqp10.Some(r.credit),
		})
	}
}
