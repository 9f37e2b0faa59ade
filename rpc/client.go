package rpc

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/metadata"

	"github.com/trefoil-mq/trefoil/internal/account"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/rpc/internal/secure"
	"github.com/trefoil-mq/trefoil/rpc/internal/wire"
)

// dialTimeout gives up on a lost SYN, so that TCP's growing back-off cannot delay the end of a partition.
const dialTimeout = time.Second

func (l *peering) openMessages() error {
	client, conn, err := l.dial()
	if err != nil {
		return err
	}
	stream, err := client.Carry(l.greeting(rpcpb.Lane_LANE_MESSAGES))
	if err != nil {
		return err
	}
	l.messages, l.messagesConn = stream, conn
	return l.awaitAnswer(stream)
}

func (l *peering) openLane(lane rpcpb.Lane) (rpcpb.MeshServiceClient, pingStream, error) {
	client, _, err := l.dial()
	if err != nil {
		// A peer that is simply dead never gets this far.
		if !l.remote.dialsFirst() && l.ctx.Err() == nil {
			l.mesh.warn("a peer reaches this node but cannot be reached: check its --advertise and the firewall",
				l.address, "peer", l.remote.node, "error", err)
		}
		return nil, nil, err
	}
	stream, err := client.Beat(l.greeting(lane))
	if err != nil {
		return nil, nil, err
	}
	return client, stream, l.awaitAnswer(stream)
}

func (l *peering) greeting(lane rpcpb.Lane) context.Context {
	return metadata.NewOutgoingContext(l.ctx, l.mesh.hello(l.remote.node, l.id, lane))
}

func (l *peering) awaitAnswer(stream grpc.ClientStream) error {
	header, err := stream.Header()
	if err != nil {
		return err
	}
	answer, err := parseHello(header)
	if err != nil {
		return err
	}
	if !l.mesh.checkHello(answer, l.remote.node, l.address) || answer.Peering != l.id {
		return errRefused
	}
	return nil
}

// dial makes one connection of the peering.
func (l *peering) dial() (rpcpb.MeshServiceClient, *secure.Conn, error) {
	if err := secret.Check(l.mesh.secret, l.address); err != nil {
		l.mesh.warn("will not connect to a peer", l.address, "error", err)
		return nil, nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	raw, err := dialer.DialContext(l.ctx, "tcp", l.address)
	if err != nil {
		return nil, nil, err
	}
	if l.mesh.secret == "" {
		if err := account.CheckListener(raw.RemoteAddr().String()); err != nil {
			l.mesh.warn("will not connect to a peer", l.address, "error", err)
			return nil, nil, errors.Join(err, raw.Close())
		}
	}
	conn, err := l.mesh.identity.Client(l.ctx, raw)
	if errors.Is(err, secure.ErrWrongSecret) {
		l.mesh.warn(wrongSecretWarning, l.address)
	}
	if err != nil {
		return nil, nil, err
	}
	l.adopt(conn)
	client, err := l.newClient(conn)
	if err != nil {
		return nil, nil, err
	}
	l.clients = append(l.clients, client)
	return rpcpb.NewMeshServiceClient(client), conn, nil
}

// newClient runs gRPC over conn and no other connection: one that gRPC made by itself would not
// be part of the peering. So when gRPC wants another, as it does once conn has used up its stream ids,
// the peering is replaced. The open streams would otherwise keep it alive while every call failed.
func (l *peering) newClient(conn *secure.Conn) (*grpc.ClientConn, error) {
	var used atomic.Bool
	return grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				if conn.Context().Err() == nil {
					l.fail(errRetired)
				}
				return nil, errClosed
			}
			return conn, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // conn is already TLS.
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{}), grpc.MaxCallRecvMsgSize(maxWireBytes)),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithWriteBufferSize(writeBufferBytes),
		grpc.WithReadBufferSize(0),
		experimental.WithBufferPool(wire.Buffers),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
	)
}
