package trefoiltest

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
)

// port stays open while its node is down, or a parallel test could be given its number. It then hangs up on every caller.
type port struct {
	socket  net.Listener
	current atomic.Pointer[listener]
	done    chan struct{}
}

// listener is a port as one run of a node has it.
type listener struct {
	address net.Addr
	callers chan net.Conn
	ctx     context.Context
	cancel  context.CancelFunc
}

func openPort(t testing.TB) *port {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal("trefoiltest:", err)
	}
	p := &port{socket: socket, done: make(chan struct{})}
	p.listen().Close()
	go p.accept()
	return p
}

func (p *port) address() string { return p.socket.Addr().String() }

func (p *port) listen() net.Listener {
	l := &listener{address: p.socket.Addr(), callers: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	p.current.Store(l)
	return l
}

func (p *port) accept() {
	defer close(p.done)
	for caller, err := p.socket.Accept(); !errors.Is(err, net.ErrClosed); caller, err = p.socket.Accept() {
		if l := p.current.Load(); err == nil {
			select {
			case l.callers <- caller:
			case <-l.ctx.Done():
				caller.Close()
			}
		}
	}
}

func (p *port) close() {
	p.current.Load().Close()
	p.socket.Close()
	<-p.done
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case caller := <-l.callers:
		return caller, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.cancel()
	return nil
}

func (l *listener) Addr() net.Addr { return l.address }
