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
func (l *peering) run() {
	var workers sync.WaitGroup
	defer func() {
		for _, client := range l.clients {
			_ = client.Close()
		}
		workers.Wait()
	}()
	timeout := time.AfterFunc(setupTimeout<<min(l.remote.slowSetups.Load(), setupDoublings), func() {
		l.remote.slowSetups.Add(1)
		l.fail(errSetupTimeout)
	})
	pings, callPings, err := l.connect()
	timeout.Stop()
	if err != nil {
		l.fail(err)
		return
	}
	l.remote.slowSetups.Store(0)
	workers.Go(func() { l.fail(l.outbox.drain(l.ctx, l.messages)) })
	workers.Go(func() { l.fail(l.monitor(pings, callPings)) })
	l.remote.announceUp(l)
	close(l.ready)
	l.fail(l.receive())
	l.remote.announceDown(l)
}

// connect opens this end's connections and waits until the peer has opened its own.
func (l *peering) connect() (pings, callPings pingStream, err error) {
	if l.remote.dialsFirst() {
		if err := l.openMessages(); err != nil {
			return nil, nil, err
		}
	}
	if _, pings, err = l.openLane(rpcpb.Lane_LANE_PINGS); err != nil {
		return nil, nil, err
	}
	if l.calls, callPings, err = l.openLane(rpcpb.Lane_LANE_CALLS); err != nil {
		return nil, nil, err
	}
	if err := l.messages.Send(&rpcpb.Bundle{}); err != nil {
		return nil, nil, err
	}
	_, err = l.messages.Recv()
	return pings, callPings, err
}

// adopt makes the peering and a connection end together.
func (l *peering) adopt(conn *secure.Conn) {
	context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	context.AfterFunc(conn.Context(), func() { l.fail(errClosed) })
}

func (l *peering) receive() error {
	for l.ctx.Err() == nil {
		bundle, err := l.messages.Recv()
		if err != nil {
			return fmt.Errorf("the message stream broke: %w", err)
		}
		handlers := l.mesh.view.Load().handlers
		for _, envelope := range bundle.Envelopes {
			l.received.Add(weigh(envelope))
			if handler := handlers[peer.Topic(envelope.Topic)]; handler != nil {
				handler(l.remote.node, messageOf(envelope))
			} else {
				l.mesh.warn("dropped a message on an unknown topic: run the same release on every node",
					l.address, "topic", envelope.Topic)
			}
		}
	}
	return l.ctx.Err()
}

// awaitUp holds a call or tunnel from a peer that had its up event a moment before ours.
func (l *peering) awaitUp() error {
	select {
	case <-l.ready:
	case <-l.ctx.Done():
	}
	return l.ctx.Err()
}
