package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

// chunkBytes is the most that a tunnel sends in one gRPC message.
const chunkBytes = 32 << 10

// Dial opens a byte stream to the Listener of another node. It does not wait for Accept. The
// stream has deadlines, delivers what was written before Close, and dies with the peering.
func (m *Mesh) Dial(ctx context.Context, to ids.Node) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l := m.peeringWith(to)
	if l == nil {
		return nil, peer.ErrUnreachable
	}
	streamCtx, cancel := context.WithCancel(l.ctx)
	stream, err := l.calls.Tunnel(streamCtx)
	t := newTunnel(m.self, to)
	if err != nil || !m.spawn(func() {
		defer cancel()
		defer context.AfterFunc(l.ctx, t.sever)()
		var sending sync.WaitGroup
		sending.Go(func() {
			_ = t.send(stream) // If the stream has ended, receive learns how.
			_ = t.outlet.Close()
			_ = stream.CloseSend()
		})
		t.receive(stream)
		sending.Wait()
	}) {
		cancel()
		return nil, peer.ErrUnreachable
	}
	return t, nil
}

// Tunnel is the accepting end of Dial. Returning is how it closes the stream.
func (s service) Tunnel(stream rpcpb.MeshService_TunnelServer) error {
	ctx, m := stream.Context(), s.mesh
	l, err := peeringOf(ctx)
	if err != nil {
		return err
	}
	t := newTunnel(m.self, l.remote.node)
	defer context.AfterFunc(l.ctx, t.sever)()
	select {
	case m.tunnels.arrivals <- t:
	case <-m.tunnels.ctx.Done():
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	if !m.spawn(func() { t.receive(stream) }) {
		t.sever()
	}
	if err = errors.Join(t.send(stream), l.ctx.Err()); err != nil {
		t.sever()
	}
	return err
}

// Listener gives the streams that peers Dial. Closing it leaves the mesh open.
func (m *Mesh) Listener() net.Listener { return m.tunnels }

// tunnel is a net.Conn over a gRPC stream. A net.Pipe for each direction supplies the deadlines.
type tunnel struct {
	local, remote  ids.Node
	reads, writes  net.Conn // The user's ends.
	inflow, outlet net.Conn // The stream's ends.
	severed        atomic.Bool
}

// chunkStream is either end of the Tunnel stream.
type chunkStream interface {
	Send(*rpcpb.Chunk) error
	Recv() (*rpcpb.Chunk, error)
}

func newTunnel(local, remote ids.Node) *tunnel {
	t := &tunnel{local: local, remote: remote}
	t.reads, t.inflow = net.Pipe()
	t.writes, t.outlet = net.Pipe()
	return t
}

// send returns when either user has closed the tunnel or the stream breaks.
func (t *tunnel) send(stream chunkStream) error {
	buffer := make([]byte, chunkBytes)
	for {
		n, err := t.outlet.Read(buffer)
		if err != nil {
			return nil
		}
		if err := stream.Send(&rpcpb.Chunk{Data: buffer[:n]}); err != nil {
			return err
		}
	}
}

// receive returns when the stream ends. After Close it discards, so that the other end can finish.
func (t *tunnel) receive(stream chunkStream) {
	for {
		chunk, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			t.hangUp()
			return
		case err != nil:
			t.sever()
			return
		case len(chunk.Data) > 0:
			_, _ = t.inflow.Write(chunk.Data)
		}
	}
}

func (t *tunnel) sever() {
	t.severed.Store(true)
	t.hangUp()
}

func (t *tunnel) hangUp() {
	_ = t.inflow.Close()
	_ = t.outlet.Close()
}

// Read gives io.EOF only if the other end closed the tunnel.
func (t *tunnel) Read(p []byte) (int, error) {
	n, err := t.reads.Read(p)
	if errors.Is(err, io.EOF) && t.severed.Load() {
		err = peer.ErrUnreachable
	}
	return n, err
}

func (t *tunnel) Write(p []byte) (int, error) { return t.writes.Write(p) }

func (t *tunnel) Close() error { return errors.Join(t.reads.Close(), t.writes.Close()) }

func (t *tunnel) LocalAddr() net.Addr { return nodeAddress(t.local) }

func (t *tunnel) RemoteAddr() net.Addr { return nodeAddress(t.remote) }

func (t *tunnel) SetReadDeadline(at time.Time) error { return t.reads.SetReadDeadline(at) }

func (t *tunnel) SetWriteDeadline(at time.Time) error { return t.writes.SetWriteDeadline(at) }

func (t *tunnel) SetDeadline(at time.Time) error {
	return errors.Join(t.SetReadDeadline(at), t.SetWriteDeadline(at))
}

// nodeAddress is a node's id as a net.Addr.
type nodeAddress ids.Node

func (nodeAddress) Network() string { return "trefoil" }

func (a nodeAddress) String() string { return ids.Node(a).String() }

type tunnelListener struct {
	address  net.Addr
	arrivals chan *tunnel
	ctx      context.Context
	cancel   context.CancelFunc
}

func newTunnelListener(ctx context.Context, address net.Addr) *tunnelListener {
	l := &tunnelListener{address: address, arrivals: make(chan *tunnel)}
	l.ctx, l.cancel = context.WithCancel(ctx)
	return l
}

func (l *tunnelListener) Accept() (net.Conn, error) {
	select {
	case t := <-l.arrivals:
		return t, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *tunnelListener) Close() error {
	l.cancel()
	return nil
}

func (l *tunnelListener) Addr() net.Addr { return l.address }
