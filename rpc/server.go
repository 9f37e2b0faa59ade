package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/trefoil-mq/trefoil/internal/account"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/rpc/internal/secure"
	"github.com/trefoil-mq/trefoil/rpc/internal/wire"
)

// Both ends of a connection use these. Neither has a read buffer in gRPC, as secure.Conn has one.
const (
	// maxWireBytes is the largest gRPC message: an almost full bundle and one more message.
	maxWireBytes = bundleBytes + maxMessageBytes

	// windowBytes may be unread on a stream before its sender waits: enough for 10 Gbit/s at
	// 10 ms. A window that sized itself would cost a ping and its answer for most small bundles.
	windowBytes = 16 << 20

	// writeBufferBytes is the most that one system call writes.
	writeBufferBytes = 256 << 10
)

// service is the accepting end of every connection.
type service struct {
	rpcpb.UnimplementedMeshServiceServer
	mesh *Mesh
}

func newServer(m *Mesh) *grpc.Server {
	server := grpc.NewServer(
		grpc.Creds(serverCredentials{m}),
		grpc.ConnectionTimeout(setupTimeout<<setupDoublings),
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.MaxRecvMsgSize(maxWireBytes),
		grpc.StaticStreamWindowSize(windowBytes),
		grpc.StaticConnWindowSize(windowBytes),
		grpc.WriteBufferSize(writeBufferBytes),
		grpc.ReadBufferSize(0),
		experimental.BufferPool(wire.Buffers),
		grpc.WaitForHandlers(true),
	)
	rpcpb.RegisterMeshServiceServer(server, service{mesh: m})
	return server
}

// Carry hands a new peering to the peer's goroutine and keeps its stream open.
func (s service) Carry(stream rpcpb.MeshService_CarryServer) error {
	l, _, err := s.greet(stream, (*remote).accept)
	if err != nil {
		return err
	}
	l.messages, l.messagesConn = stream, callerOf(stream.Context()).conn
	select {
	case l.remote.offers <- l:
	case <-l.ctx.Done():
	}
	<-l.ctx.Done()
	return nil
}

// Beat takes the peer's pings.
func (s service) Beat(stream rpcpb.MeshService_BeatServer) error {
	l, lane, err := s.greet(stream, (*remote).find)
	if err != nil {
		return err
	}
	for {
		ping, err := stream.Recv()
		if err != nil {
			l.fail(fmt.Errorf("the ping stream broke: %w", err))
			return nil
		}
		l.health.heard(lane, ping)
		if lane == rpcpb.Lane_LANE_PINGS {
			l.remote.disk.Store(ping.Disk)
		}
		if ping.Disk.GetWithdrawn() {
			l.fail(errPeerWithdrawn)
		}
	}
}

// greet answers a connection's hello and ties it to the peering that choose gives, if any.
func (s service) greet(stream grpc.ServerStream, choose func(*remote, uint64) *peering) (*peering, rpcpb.Lane, error) {
	header, _ := metadata.FromIncomingContext(stream.Context())
	hello, err := parseHello(header)
	if err != nil {
		return nil, 0, err
	}
	m, c, from := s.mesh, callerOf(stream.Context()), ids.Node(hello.From)
	var l *peering
	if r := m.view.Load().remotes[from]; m.checkHello(hello, from, callerHost(c.conn)) && r != nil {
		l = choose(r, hello.Peering)
	}
	if l == nil {
		return nil, 0, errors.Join(errRefused, stream.SendHeader(m.hello(from, 0, hello.Lane)))
	}
	l.adopt(c.conn)
	c.peering.Store(l)
	if err := stream.SendHeader(m.hello(from, l.id, hello.Lane)); err != nil {
		l.fail(err)
		return nil, 0, err
	}
	return l, hello.Lane, nil
}

func (r *remote) find(id uint64) *peering {
	if _, latest := r.current(); latest != nil && latest.id == id {
		return latest
	}
	return nil
}

// caller is an accepted connection, as handlers find it in their context.
type caller struct {
	conn    *secure.Conn
	peering atomic.Pointer[peering] // Nil until its hello is accepted.
}

func (*caller) AuthType() string { return "tls" }

func callerOf(ctx context.Context) *caller {
	p, _ := grpcpeer.FromContext(ctx)
	return p.AuthInfo.(*caller)
}

// peeringOf gives the peering that a call or tunnel belongs to, once it is up.
func peeringOf(ctx context.Context) (*peering, error) {
	l := callerOf(ctx).peering.Load()
	if l == nil {
		return nil, errRefused
	}
	return l, l.awaitUp()
}

// serverCredentials secures the connections that peers open.
type serverCredentials struct{ mesh *Mesh }

func (c serverCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if c.mesh.secret == "" {
		if err := account.CheckCaller(raw); err != nil {
			c.mesh.warn("refused a node", callerHost(raw), "error", err)
			return nil, nil, err
		}
	}
	conn, err := c.mesh.identity.Server(c.mesh.ctx, raw)
	if errors.Is(err, secure.ErrWrongSecret) {
		c.mesh.warn(wrongSecretWarning, callerHost(raw))
	}
	if err != nil {
		return nil, nil, err
	}
	return conn, &caller{conn: conn}, nil
}

func (serverCredentials) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (serverCredentials) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (c serverCredentials) Clone() credentials.TransportCredentials { return c }

func (serverCredentials) OverrideServerName(string) error { return nil }
