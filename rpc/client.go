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

func (p *peering) openMessages() error {
	client, conn, err := p.dial()
	if err != nil {
		return err
	}
	stream, err := client.Carry(p.greeting(rpcpb.Lane_LANE_MESSAGES))
	if err != nil {
		return err
	}
	p.messages, p.messagesConn = stream, conn
	return p.awaitAnswer(stream)
}

func (p *peering) openLane(lane rpcpb.Lane) (rpcpb.MeshServiceClient, pingStream, error) {
	client, _, err := p.dial()
	if err != nil {
		// A peer that is simply dead never gets this far.
		if !p.remote.dialsFirst() && p.ctx.Err() == nil {
			p.mesh.warn("a peer reaches this node but cannot be reached: check its --advertise and the firewall",
				p.address, "peer", p.remote.node, "error", err)
		}
		return nil, nil, err
	}
	stream, err := client.Beat(p.greeting(lane))
	if err != nil {
		return nil, nil, err
	}
	return client, stream, p.awaitAnswer(stream)
}

func (p *peering) greeting(lane rpcpb.Lane) context.Context {
	return metadata.NewOutgoingContext(p.ctx, p.mesh.hello(p.remote.node, p.id, lane))
}

func (p *peering) awaitAnswer(stream grpc.ClientStream) error {
	header, err := stream.Header()
	if err != nil {
		return err
	}
	answer, err := parseHello(header)
	if err != nil {
		return err
	}
	if !p.mesh.checkHello(answer, p.remote.node, p.address) || answer.Peering != p.id {
		return errRefused
	}
	return nil
}

// dial makes one connection of the peering.
func (p *peering) dial() (rpcpb.MeshServiceClient, *secure.Conn, error) {
	if err := secret.Check(p.mesh.secret, p.address); err != nil {
		p.mesh.warn("will not connect to a peer", p.address, "error", err)
		return nil, nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	raw, err := dialer.DialContext(p.ctx, "tcp", p.address)
	if err != nil {
		return nil, nil, err
	}
	if p.mesh.secret == "" {
		if err := account.CheckListener(raw.RemoteAddr().String()); err != nil {
			p.mesh.warn("will not connect to a peer", p.address, "error", err)
			return nil, nil, errors.Join(err, raw.Close())
		}
	}
	conn, err := p.mesh.identity.Client(p.ctx, raw)
	if errors.Is(err, secure.ErrWrongSecret) {
		p.mesh.warn(wrongSecretWarning, p.address)
	}
	if err != nil {
		return nil, nil, err
	}
	p.adopt(conn)
	client, err := p.newClient(conn)
	if err != nil {
		return nil, nil, err
	}
	p.clients = append(p.clients, client)
	return rpcpb.NewMeshServiceClient(client), conn, nil
}

// newClient runs gRPC over conn and no other connection: one that gRPC made by itself would not
// be part of the peering. So when gRPC wants another, as it does once conn has used up its stream ids,
// the peering is replaced. The open streams would otherwise keep it alive while every call failed.
func (p *peering) newClient(conn *secure.Conn) (*grpc.ClientConn, error) {
	var used atomic.Bool
	return grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				if conn.Context().Err() == nil {
					p.fail(errRetired)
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
