package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/certs"
	"github.com/trefoil-mq/trefoil/internal/input"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// DialFunc opens a socket.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// TLSError is a failure to read a certificate, or to agree on encryption.
type TLSError struct{ error }

func (e TLSError) Unwrap() error { return e.error }

// transport is a connection's socket and goroutines, in either protocol.
type transport struct {
	socket net.Conn // below TLS, whose own Close would wait for the peer
	stream net.Conn
	in     *input.Buffer
	out    outbox
	// heard is set by every read, and paused while the consumer has no room for one.
	heard, paused atomic.Bool

	ctx   context.Context // ends with the connection, for the reason that it gives
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// pulse is how often a heartbeat is due, and how long the broker may be silent. Zero is off.
type pulse struct {
	heartbeat       []byte
	every, patience time.Duration
}

// closeTimeout bounds the wait for a broker to see the last acknowledgements and say goodbye.
const closeTimeout = 5 * time.Second

var errClosed = errors.New("the connection is closed")

// connect dials, runs a handshake, and then starts the goroutines. A nil dial uses the network.
func (t *transport) connect(ctx context.Context, uri link.URI, dial DialFunc, handshake func() (pulse, error), read func()) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, uri.Timeout, fmt.Errorf("no answer within %v", uri.Timeout))
	defer cancel()
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	if t.socket, err = dial(ctx, "tcp", uri.Address); err != nil {
		return err
	}
	inTime := context.AfterFunc(ctx, func() { t.socket.Close() })
	var p pulse
	if t.stream, err = secure(t.socket, uri.TLS); err == nil {
		t.in = input.New(t.stream)
		p, err = handshake()
	}
	if !inTime() || err != nil {
		t.socket.Close()
		return cmp.Or(context.Cause(ctx), err)
	}
	t.ctx, t.fail = context.WithCancelCause(context.Background())
	t.tasks.Go(read)
	t.tasks.Go(func() { t.keepAlive(p) })
	// A failed write leaves the reader to find the broker's last words, which say more.
	t.tasks.Go(func() { _ = t.out.write(t.ctx, t.stream) })
	return nil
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

// noGreeting explains a first exchange that failed. What another kind of server sends is not repeated,
// or a link would be a way to read it.
func noGreeting(err error, protocol string) error {
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" { // TLS 1.3 refuses a client's certificate only now.
		return TLSError{err}
	}
	return fmt.Errorf("it does not answer in %s: check the port, and whether it wants amqps://", protocol)
}

func (t *transport) fill() error {
	err := t.in.Fill()
	if t.heard.Store(true); errors.Is(err, io.EOF) {
		return errors.New("the broker closed the socket")
	}
	return err
}

// hangUp first says goodbye, unless that is nil or ctx has ended, and waits for the answer.
func (t *transport) hangUp(ctx context.Context, goodbye []byte) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	if ctx.Err() == nil && goodbye != nil {
		t.out.send(goodbye)
		wake.On(ctx, t.ctx.Done())
	}
	t.fail(errClosed)
	t.tasks.Wait()
}

// keepAlive sends heartbeats, and ends a connection that has fallen silent. It closes the socket at the
// end, which releases the reader and the writer.
func (t *transport) keepAlive(p pulse) {
	defer t.socket.Close()
	var ticks <-chan time.Time
	if p.every > 0 {
		ticker := time.NewTicker(p.every)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for silent := time.Duration(0); ; {
		select {
		case <-ticks:
		case <-t.ctx.Done():
			return
		}
		t.out.sendIfIdle(p.heartbeat)
		if silent += p.every; t.heard.Swap(false) || t.paused.Load() {
			silent = 0
		} else if p.patience > 0 && silent >= p.patience {
			t.fail(errors.New("the broker has missed its heartbeats"))
		}
	}
}
