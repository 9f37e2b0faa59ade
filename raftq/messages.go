package raftq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

var errUnknownRequest = errors.New("this release does not know the request")

func marshal(m proto.Message) []byte {
	encoded, err := proto.Marshal(m)
	if err != nil {
		panic(err) // Only a string that is not UTF-8 fails, and ours are our own errors.
	}
	return encoded
}

// send hands an envelope to a node, which may be this one. It never blocks.
func (h *Host) send(to ids.Node, e *queuepb.Envelope, blobs ...[]byte) bool {
	if to == h.self {
		h.dispatch(to, e, blobs)
		return true
	}
	e.Run, e.Position = h.history.run, uint64(h.log.Synced())
	return h.mesh.Send(to, peer.Queues, peer.Message{Head: marshal(e), Blobs: blobs})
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
		h.takeCommands(from, q, body.Commands, blobs)
	case *queuepb.Envelope_Events:
		h.takeEvents(from, q, body.Events, blobs)
	case *queuepb.Envelope_Redirect:
		h.takeRedirect(from, q)
	case *queuepb.Envelope_Reply:
		h.calls.finish(e.Call, body.Reply)
	case *queuepb.Envelope_Positions:
		h.takePositions(from, body.Positions)
	case *queuepb.Envelope_RunReport:
		h.takeRunReport(from, body.RunReport)
	default:
		if body != nil || e.Call != 0 { // An empty envelope is only a seen run.
			h.tasks.Go(func() { h.answer(from, e, blobs) })
		}
	}
}

func (h *Host) answer(from ids.Node, e *queuepb.Envelope, blobs [][]byte) {
	reply, err := h.serve(from, e, blobs)
	if err != nil {
		reply = &queuepb.Reply{Failure: fmt.Sprintf("%+q", err)}
	}
	if e.Call != 0 {
		h.send(from, &queuepb.Envelope{Call: e.Call, Body: &queuepb.Envelope_Reply{Reply: reply}})
	}
}

func (h *Host) serve(from ids.Node, e *queuepb.Envelope, blobs [][]byte) (*queuepb.Reply, error) {
	r, err := h.addressed(h.ctx, e)
	if err != nil {
		return nil, err
	}
	switch body := e.Body.(type) {
	case *queuepb.Envelope_Append:
		return r.serveAppend(from, body.Append, blobs)
	case *queuepb.Envelope_Vote:
		return r.serveVote(from, body.Vote)
	case *queuepb.Envelope_Probe:
		return r.serveProbe()
	case *queuepb.Envelope_Campaign:
		return r.serveCampaign(body.Campaign)
	case *queuepb.Envelope_Sleep:
		return nil, r.serveSleep(from, body.Sleep)
	}
	return nil, errUnknownRequest
}

// respond answers the bulky requests, which have a connection of their own.
func (h *Host) respond(ctx context.Context, from ids.Node, request peer.Message) (peer.Message, error) {
	e := new(queuepb.Envelope)
	if err := proto.Unmarshal(request.Head, e); err != nil {
		return peer.Message{}, err
	}
	r, err := h.addressed(ctx, e)
	if err != nil {
		return peer.Message{}, err
	}
	var reply *queuepb.Reply
	var blobs [][]byte
	switch body := e.Body.(type) {
	case *queuepb.Envelope_Fetch:
		reply, blobs, err = r.serveFetch(body.Fetch)
	case *queuepb.Envelope_Examine:
		reply, err = r.serveExamine(ctx)
	case *queuepb.Envelope_Install:
		reply, err = r.serveInstall(ctx, from, body.Install, request.Blobs)
	default:
		err = errUnknownRequest
	}
	if err != nil {
		return peer.Message{}, err
	}
	return peer.Message{Head: marshal(reply), Blobs: blobs}, nil
}

// request asks a replica over the ordered stream. It fails as soon as the peering does.
func (h *Host) request(ctx context.Context, q ids.Queue, to topology.Replica, e *queuepb.Envelope, blobs ...[]byte) (*queuepb.Reply, error) {
	number, answered := h.calls.begin(to.Node)
	e.Queue, e.ReplicaEpoch, e.Call = uint64(q), uint64(to.Epoch), number
	if !h.send(to.Node, e, blobs...) {
		h.calls.finish(number, nil)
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
		h.calls.finish(number, nil)
		return nil, ctx.Err()
	}
}

// requestBulk asks a replica beside the ordered stream.
func (h *Host) requestBulk(ctx context.Context, q ids.Queue, to topology.Replica, e *queuepb.Envelope, blobs ...[]byte) (*queuepb.Reply, [][]byte, error) {
	e.Queue, e.ReplicaEpoch = uint64(q), uint64(to.Epoch)
	answer, err := h.mesh.Call(ctx, to.Node, peer.Queues, peer.Message{Head: marshal(e), Blobs: blobs})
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
