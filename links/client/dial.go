package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/amqp"
	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/link"
)

// DialFunc opens a socket.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// TLSError is a failure to read a certificate, or to agree on encryption.
type TLSError struct{ error }

func (e TLSError) Unwrap() error { return e.error }

// What another kind of server sends is not repeated, or a link would be a way to read it.
var errNotAMQP = errors.New("it does not answer in AMQP 0-9-1: check the port, and whether it wants amqps://")

// Dial connects and logs in. The broker shows the connection under the name. A nil dial uses the network.
func Dial(ctx context.Context, uri link.URI, name string, dial DialFunc) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, uri.Timeout, fmt.Errorf("no answer within %v", uri.Timeout))
	defer cancel()
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	socket, err := dial(ctx, "tcp", uri.Address)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, answers: make(chan answer, 1)}
	inTime := context.AfterFunc(ctx, func() { socket.Close() })
	stream, err := secure(socket, uri.TLS)
	var heartbeat time.Duration
	if err == nil {
		heartbeat, err = c.logIn(stream, uri, name)
	}
	if !inTime() || err != nil {
		socket.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	c.tasks.Go(c.read)
	c.tasks.Go(func() { c.keepAlive(heartbeat) })
	// A failed write leaves the reader to find the broker's last words, which say more.
	c.tasks.Go(func() { _ = c.out.write(c.ctx, stream) })
	return c, nil
}

func secure(socket net.Conn, options *link.TLS) (net.Conn, error) {
	if options == nil {
		return socket, nil
	}
	config, err := certs.ForClient(options.Authorities, options.Cert, options.Key)
	if err != nil {
		return nil, TLSError{err}
	}
	config.ServerName, config.InsecureSkipVerify = options.ServerName, options.Unverified
	stream := tls.Client(socket, config)
	if err := stream.Handshake(); err != nil {
		return nil, TLSError{fmt.Errorf("the TLS handshake failed: %w", err)}
	}
	return stream, nil
}

func (c *Conn) logIn(stream net.Conn, uri link.URI, name string) (heartbeat time.Duration, _ error) {
	c.reader.frames = frame.NewReader(stream, frame.MaxSize)
	c.reader.assembler = frame.Assembler{MaxBody: broker.HighestMaxMessageSize, MaxPartial: broker.HighestMaxMessageSize + 2*frame.MaxSize, Client: true}
	arguments, err := c.negotiate(stream, []byte(frame.ProtocolHeader), frame.ConnectionStart)
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" { // TLS 1.3 refuses a client's certificate only now.
		return 0, TLSError{err}
	}
	server, decodeErr := frame.DecodeStart(arguments)
	if err != nil || decodeErr != nil {
		return 0, errNotAMQP
	}
	c.cluster, _ = server["cluster_name"].(string)
	if arguments, err = c.negotiate(stream, introduction(uri, name).Encode(), frame.ConnectionTune); err != nil {
		return 0, err
	}
	offer, err := frame.DecodeTuning(arguments)
	if err != nil {
		return 0, err
	}
	terms := frame.Tuning{ChannelMax: channel, FrameMax: max(lower(offer.FrameMax, frame.MaxSize), frame.MinSize)}
	terms.Heartbeat = lower(offer.Heartbeat, uint16(uri.Heartbeat/time.Second))
	c.frameMax = int(terms.FrameMax)
	_, err = c.negotiate(stream, append(frame.TuneOK(terms), frame.Open(uri.VHost)...), frame.ConnectionOpenOK)
	return time.Duration(terms.Heartbeat) * time.Second, err
}

// lower takes zero for no bound.
func lower[T uint16 | uint32](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func introduction(uri link.URI, name string) frame.StartOK {
	m := frame.StartOK{Mechanism: "PLAIN", Response: []byte("\x00" + uri.User + "\x00" + uri.Password), Properties: amqp.Table{
		"product": "Trefoil", "connection_name": name,
		"capabilities": amqp.Table{"authentication_failure_close": true, "basic.nack": true, "connection.blocked": true, "consumer_cancel_notify": true},
	}}
	if uri.External {
		m.Mechanism, m.Response = "EXTERNAL", nil
	}
	return m
}

// negotiate is one step of the handshake, before the connection's goroutines run.
func (c *Conn) negotiate(stream io.Writer, request []byte, expected frame.Method) ([]byte, error) {
	if _, err := stream.Write(request); err != nil {
		return nil, err
	}
	switch command, err := c.reader.next(func() {}); {
	case err != nil:
		return nil, err
	case command.Method == frame.ConnectionClose:
		return nil, refusal(command)
	case command.Method != expected:
		return nil, errNotAMQP
	default:
		return bytes.Clone(command.Arguments), nil
	}
}
