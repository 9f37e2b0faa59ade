package broker

import (
	"context"
	"sync/atomic"

	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// await starts a sender's request and waits for its answer. If ctx ends first, the answer goes
// to late, which may be nil.
func await[T any](ctx context.Context, start func(done func(T, error)), late func(T)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	answers := make(chan answer, 1)
	var decided atomic.Bool
	start(func(value T, err error) {
		if decided.CompareAndSwap(false, true) {
			answers <- answer{value, err}
		} else if err == nil && late != nil {
			late(value)
		}
	})
	select {
	case a := <-answers:
		return a.value, a.err
	case <-ctx.Done():
	}
	if decided.CompareAndSwap(false, true) {
		var none T
		return none, ctx.Err()
	}
	a := <-answers
	return a.value, a.err
}

// flush waits until the sender's earlier commands are committed.
func flush(ctx context.Context, sender queue.Sender) error {
	_, err := await(ctx, func(done func(struct{}, error)) { sender.Flush(func(err error) { done(struct{}{}, err) }) }, nil)
	return err
}

// loadMessages decodes what a sender's Load or Peek gives. A message of which there is no copy is nil.
func loadMessages(ctx context.Context, load func(context.Context, []queue.Delivery) ([][]byte, error), deliveries []queue.Delivery) ([]*message.Stored, error) {
	payloads, err := load(ctx, deliveries)
	messages := make([]*message.Stored, len(payloads))
	for i := 0; i < len(payloads) && err == nil; i++ {
		if payloads[i] != nil {
			messages[i] = new(message.Stored)
			err = messages[i].Decode(payloads[i])
		}
	}
	return messages, err
}
