package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/rpc/internal/secure"
)

// setupTimeout is how long a peering may take to come up before it is dropped for a new one.
// The handshakes take about ten round trips.
const setupTimeout = 3 * time.Second

// setupDoublings is how often that time doubles while attempts run out of it. A starved node would
// otherwise spend all that it has on handshakes that it never finishes.
const setupDoublings = 2

var (
	errSetupTimeout = errors.New("the peering did not come up in time")
	errClosed       = errors.New("a connection was closed")
	errRetired      = errors.New("a connection was closed, or retired by gRPC")
	errReplaced     = errors.New("it began a new peering")
)

// peering is one period of contact with a peer. Once it fails it is never used again.
type peering struct {
	mesh    *Mesh
	remote  *remote
	id      uint64
	address string

	ctx   context.Context // Its end closes every connection of the peering.
	fail  context.CancelCauseFunc
	ready chan struct{} // Closed once the peering has been announced as up.
	// pingNow asks for a ping ahead of the next tick.
	pingNow chan struct{}

	// Set before the peering is up.
	messages     bundleStream
	messagesConn *secure.Conn
	calls        rpcpb.MeshServiceClient
	clients      []*grpc.ClientConn

	outbox   outbox
	received atomic.Uint64 // The weight of the messages that arrived.
	health   health
}

// bundleStream is either end of the Carry stream.
type bundleStream interface {
	Send(*rpcpb.Bundle) error
	Recv() (*rpcpb.Bundle, error)
}

func newPeering(r *remote, address string, id uint64) *peering {
	l := &peering{mesh: r.mesh, remote: r, id: id, address: address, ready: make(chan struct{}), pingNow: make(chan struct{}, 1)}
	l.outbox.filled = make(chan struct{}, 1)
	l.ctx, l.fail = context.WithCancelCause(r.mesh.ctx)
	return l
}

// run brings the peering up and receives from it. It returns when the peering and its goroutines have ended.
func (p *peering) run() {
	var workers sync.WaitGroup
	defer func() {
		for _, client := range p.clients {
			_ = client.Close()
		}
		workers.Wait()
	}()
	timeout := time.AfterFunc(setupTimeout<<min(p.remote.slowSetups.Load(), setupDoublings), func() {
		p.remote.slowSetups.Add(1)
		p.fail(errSetupTimeout)
	})
	pings, callPings, err := p.connect()
	timeout.Stop()
	if err != nil {
		p.fail(err)
		return
	}
	p.remote.slowSetups.Store(0)
	workers.Go(func() { p.fail(p.outbox.drain(p.ctx, p.messages)) })
	workers.Go(func() { p.fail(p.monitor(pings, callPings)) })
	p.remote.announceUp(p)
	close(p.ready)
	p.fail(p.receive())
	p.remote.announceDown(p)
}

// connect opens this end's connections and waits until the peer has opened its own.
func (p *peering) connect() (pings, callPings pingStream, err error) {
	if p.remote.dialsFirst() {
		if err := p.openMessages(); err != nil {
			return nil, nil, err
		}
	}
	if _, pings, err = p.openLane(rpcpb.Lane_LANE_PINGS); err != nil {
		return nil, nil, err
	}
	if p.calls, callPings, err = p.openLane(rpcpb.Lane_LANE_CALLS); err != nil {
		return nil, nil, err
	}
	if err := p.messages.Send(&rpcpb.Bundle{}); err != nil {
		return nil, nil, err
	}
	_, err = p.messages.Recv()
	return pings, callPings, err
}

// adopt makes the peering and a connection end together.
func (p *peering) adopt(conn *secure.Conn) {
	context.AfterFunc(p.ctx, func() { _ = conn.Close() })
	context.AfterFunc(conn.Context(), func() { p.fail(errClosed) })
}

func (p *peering) receive() error {
	for p.ctx.Err() == nil {
		bundle, err := p.messages.Recv()
		if err != nil {
			return fmt.Errorf("the message stream broke: %w", err)
		}
		handlers := p.mesh.view.Load().handlers
		for _, envelope := range bundle.Envelopes {
			p.received.Add(weigh(envelope))
			if handler := handlers[peer.Topic(envelope.Topic)]; handler != nil {
				handler(p.remote.node, messageOf(envelope))
			} else {
				p.mesh.warn("dropped a message on an unknown topic: run the same release on every node",
					p.address, "topic", envelope.Topic)
			}
		}
	}
	return p.ctx.Err()
}

// awaitUp holds a call or tunnel from a peer that had its up event a moment before ours.
func (p *peering) awaitUp() error {
	select {
	case <-p.ready:
	case <-p.ctx.Done():
	}
	return p.ctx.Err()
}
