package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

// Call asks a node, which may be this one, and waits for its answer. Calls do not queue behind
// Send and have no order. The error is that of ctx, or peer.ErrUnreachable as soon as the node is
// or goes down, or else has the text of the responder's.
func (m *Mesh) Call(ctx context.Context, to ids.Node, topic peer.Topic, request peer.Message) (peer.Message, error) {
	answer, err := m.exchange(ctx, to, envelopeOf(topic, request))
	if err == nil && !answer.Failed {
		return messageOf(answer), nil
	}
	if ctx.Err() != nil {
		return peer.Message{}, ctx.Err()
	}
	// The responder's copy of the deadline can fire before ours does.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return peer.Message{}, context.DeadlineExceeded
	}
	if err == nil {
		err = errors.New(string(answer.Head))
	}
	return peer.Message{}, err
}

func (m *Mesh) exchange(ctx context.Context, to ids.Node, request *rpcpb.Envelope) (*rpcpb.Envelope, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if weigh(request) > maxMessageBytes {
		return nil, errTooLarge
	}
	if to == m.self {
		return m.askSelf(ctx, request)
	}
	l := m.peeringWith(to)
	if l == nil {
		return nil, peer.ErrUnreachable
	}
	answer, err := l.calls.Call(ctx, request)
	if err != nil {
		return nil, peer.ErrUnreachable
	}
	return answer, nil
}

func (m *Mesh) askSelf(ctx context.Context, request *rpcpb.Envelope) (*rpcpb.Envelope, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan *rpcpb.Envelope, 1)
	m.spawn(func() { answers <- m.answer(ctx, m.self, request) })
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-m.ctx.Done():
		return nil, peer.ErrUnreachable
	}
}

// Call answers a peer.
func (s service) Call(ctx context.Context, request *rpcpb.Envelope) (*rpcpb.Envelope, error) {
	l, err := peeringOf(ctx)
	if err != nil {
		return nil, err
	}
	answer := s.mesh.answer(ctx, l.remote.node, request)
	// A responder that was cut short by the peering's end must not seem to have refused.
	return answer, l.ctx.Err()
}

func (m *Mesh) answer(ctx context.Context, from ids.Node, request *rpcpb.Envelope) *rpcpb.Envelope {
	responder := m.view.Load().responders[peer.Topic(request.Topic)]
	if responder == nil {
		return failure(fmt.Errorf("node %v does not answer calls on topic %d", m.self, request.Topic))
	}
	message, err := responder(ctx, from, messageOf(request))
	if err != nil {
		return failure(err)
	}
	answer := envelopeOf(0, message)
	if weigh(answer) > maxMessageBytes {
		return failure(errTooLarge)
	}
	return answer
}

func failure(err error) *rpcpb.Envelope {
	return &rpcpb.Envelope{Failed: true, Head: []byte(err.Error())}
}
