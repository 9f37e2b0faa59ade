package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

const (
	// maxMessageBytes bounds the weight of a message, request or answer: 1 GiB of payload, and
	// room for what describes it. A heavier call fails, and a heavier message resets the peering.
	maxMessageBytes = 1<<30 + 16<<20

	// maxBacklogBytes bounds what waits for a slow peer; a message that finds more resets the peering.
	// Senders limit themselves far below it, so it is a last resort, and must let the largest AMQP
	// message (512 MiB) wait behind another. Most of the bytes are shared with the log's cache.
	maxBacklogBytes = 1 << 30

	// bundleBytes closes a bundle, so that the peer can start on it while the next is on its way.
	bundleBytes = 256 << 10

	// What a message and a blob cost beyond their bytes, in memory or on the wire.
	envelopeWeight = 128
	blobWeight     = 32
)

var (
	errTooLarge = errors.New("a message for a peer is larger than 1 GiB")
	errBacklog  = errors.New("more than 1 GiB was waiting to be sent to it")
)

// outbox is the messages that wait for a peering's stream.
type outbox struct {
	filled chan struct{} // Signalled when waiting stops being empty.
	sent   atomic.Uint64 // The weight of all that was handed to the stream.

	mu       sync.Mutex
	waiting  []*rpcpb.Envelope
	accepted uint64 // The weight of all that was put.
	refused  error  // Once set, nothing more is taken: it would follow a gap.
}

func (o *outbox) put(envelope *rpcpb.Envelope) error {
	weight := weigh(envelope)
	o.mu.Lock()
	defer o.mu.Unlock()
	if weight > maxMessageBytes {
		o.refused = errTooLarge
	} else if o.accepted-o.sent.Load() > maxBacklogBytes {
		o.refused = errBacklog
	}
	if o.refused != nil {
		return o.refused
	}
	o.accepted += weight
	o.waiting = append(o.waiting, envelope)
	if len(o.waiting) == 1 {
		select {
		case o.filled <- struct{}{}:
		default:
		}
	}
	return nil
}

func (o *outbox) backlog() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.accepted - o.sent.Load()
}

// drain sends all that waits, without lingering, until ctx ends or the stream breaks.
func (o *outbox) drain(ctx context.Context, stream bundleStream) error {
	var taken []*rpcpb.Envelope
	for {
		select {
		case <-o.filled:
		case <-ctx.Done():
			return ctx.Err()
		}
		o.mu.Lock()
		taken, o.waiting = o.waiting, taken[:0]
		o.mu.Unlock()
		for rest := taken; len(rest) > 0; {
			count, weight := nextBundle(rest)
			o.sent.Add(weight)
			if err := stream.Send(&rpcpb.Bundle{Envelopes: rest[:count]}); err != nil {
				return fmt.Errorf("the message stream broke: %w", err)
			}
			clear(rest[:count])
			rest = rest[count:]
		}
	}
}

func nextBundle(envelopes []*rpcpb.Envelope) (count int, weight uint64) {
	for count < len(envelopes) && weight < bundleBytes {
		weight += weigh(envelopes[count])
		count++
	}
	return count, weight
}

// weigh is never less than the encoded size. Both ends must agree on it, since pings carry its sum.
func weigh(envelope *rpcpb.Envelope) uint64 {
	weight := envelopeWeight + uint64(len(envelope.Head))
	for _, blob := range envelope.Blobs {
		weight += blobWeight + uint64(len(blob))
	}
	return weight
}

func envelopeOf(topic peer.Topic, message peer.Message) *rpcpb.Envelope {
	return &rpcpb.Envelope{Topic: uint32(topic), Head: message.Head, Blobs: message.Blobs}
}

func messageOf(envelope *rpcpb.Envelope) peer.Message {
	return peer.Message{Head: envelope.Head, Blobs: envelope.Blobs}
}
