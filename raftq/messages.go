package raftq

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var errUnknownRequest = errors.New("this release does not know the request")

// peers carries the host's messages and requests to other nodes, and to itself.
type peers struct {
	*env
	dispatch func(from ids.Node, e *queuepb.Envelope, blobs [][]byte)
	calls    calls
}

func marshal(m proto.Message) []byte {
	encoded, err := proto.Marshal(m)
	if err != nil {
		panic(err) // Only a string that is not UTF-8 fails, and ours are our own errors.
	}
	return encoded
}

// send hands an envelope to a node, which may be this one. It never blocks.
func (p *peers) send(to ids.Node, e *queuepb.Envelope, blobs ...[]byte) bool {
	if to == p.self {
		p.dispatch(to, e, blobs)
		return true
	}
	e.Run, e.Position = p.history.run, uint64(p.log.Synced())
	return p.mesh.Send(to, peer.Queues, peer.Message{Head: marshal(e), Blobs: blobs})
}

func (h *Host) receive(from ids.Node, message peer.Message) {
	e := new(queuepb.Envelope)
	if err := proto.Unmarshal(message.Head, e); err != nil {
		h.logger.Warn("a peer sent an unreadable message", "peer", from, "error", err)
		return
	}
	h.history.saw(from, e.Run, e.Position)
	h.dispatch(from, e, message.Blobs)
}

// dispatch runs on a peer's receive loop, so whatever may wait gets a goroutine.
func (h *Host) dispatch(from ids.Node, e *queuepb.Envelope, blobs [][]byte) {
	q := ids.Queue(e.Queue)
	switch body := e.Body.(type) {
	case *queuepb.Envelope_Commands:
		h.senders.takeCommands(from, q, body.Commands, blobs)
	case *queuepb.Envelope_Events:
		h.senders.takeEvents(from, q, body.Events, blobs)
	case *queuepb.Envelope_Redirect:
		h.senders.takeRedirect(from, q)
	case *queuepb.Envelope_Reply:
		h.peers.calls.finish(e.Call, body.Reply)
	case *queuepb.Envelope_Positions:
		h.comparisons.takePositions(from, body.Positions)
	case *queuepb.Envelope_RunReport:
		h.takeRunReport(from, body.RunReport)
	default:
		if body != nil || e.Call != 0 { // An empty envelope only shows how far the sender has synced.
			h.tasks.GoOften(func() { h.replicas.answer(from, e, blobs) })
		}
	}
}

// request asks a replica over the ordered stream. It fails as soon as the peering does.
func (p *peers) request(ctx context.Context, q ids.Queue, to topology.Replica, e *queuepb.Envelope, blobs ...[]byte) (*queuepb.Reply, error) {
	number, answered := p.calls.begin(to.Node)
	e.Queue, e.ReplicaEpoch, e.Call = uint64(q), uint64(to.Epoch), number
	if !p.send(to.Node, e, blobs...) {
		p.calls.finish(number, nil)
	}
	select {
	case reply := <-answered:
		if reply == nil {
			return nil, peer.ErrUnreachable
		}
		if reply.Failure != "" {
			return nil, errors.New(reply.Failure)
		}
		return reply, nil
	case <-ctx.Done():
		p.calls.finish(number, nil)
		return nil, ctx.Err()
	}
}

// requestBulk asks a replica beside the ordered stream.
func (p *peers) requestBulk(ctx context.Context, q ids.Queue, to topology.Replica, e *queuepb.Envelope, blobs ...[]byte) (*queuepb.Reply, [][]byte, error) {
	e.Queue, e.ReplicaEpoch = uint64(q), uint64(to.Epoch)
	answer, err := p.mesh.Call(ctx, to.Node, peer.Queues, peer.Message{Head: marshal(e), Blobs: blobs})
	if err != nil {
		return nil, nil, err
	}
	reply := new(queuepb.Reply)
	return reply, answer.Blobs, proto.Unmarshal(answer.Head, reply)
}

// calls pairs requests with their replies.
type calls struct {
	mu      sync.Mutex
	last    uint64
	waiting map[uint64]call
}

type call struct {
	to       ids.Node
	answered chan *queuepb.Reply
}

func (c *calls) begin(to ids.Node) (uint64, <-chan *queuepb.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		// A peer may still be answering this node's previous process.
		c.waiting, c.last = map[uint64]call{}, rand.Uint64()>>1
	}
	c.last++
	answered := make(chan *queuepb.Reply, 1)
	c.waiting[c.last] = call{to, answered}
	return c.last, answered
}

// finish ends a call, with nil if it has no answer.
func (c *calls) finish(number uint64, reply *queuepb.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if call, ok := c.waiting[number]; ok {
		delete(c.waiting, number)
		call.answered <- reply
	}
}

func (c *calls) failAll(to ids.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for number, call := range c.waiting {
		if call.to == to {
			delete(c.waiting, number)
			call.answered <- nil
		}
	}
}
