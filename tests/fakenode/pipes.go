package fakenode

import (
	"context"
	"net"
	"sync/atomic"
)

// port is a listener whose connections are pipes. Waiting on a socket would stop fake time.
type port struct {
	address *net.TCPAddr
	callers chan net.Conn
	dialled atomic.Int32
	ctx     context.Context
	cancel  context.CancelFunc
}

// pipe has no buffer, so a write returns only once the other end has read it.
type pipe struct {
	net.Conn
	local, remote net.Addr
}

func (p pipe) LocalAddr() net.Addr  { return p.local }
func (p pipe) RemoteAddr() net.Addr { return p.remote }

func loopback(number int) *net.TCPAddr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: number} }

func listen(number int) *port {
	p := &port{address: loopback(number), callers: make(chan net.Conn)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

func (p *port) dial() (net.Conn, error) {
	const firstEphemeral = 40000
	from := loopback(firstEphemeral + int(p.dialled.Add(1)))
	client, server := net.Pipe()
	select {
	case p.callers <- pipe{server, p.address, from}:
		return pipe{client, from, p.address}, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (p *port) Accept() (net.Conn, error) {
	select {
	case caller := <-p.callers:
		return caller, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (p *port) Close() error {
	p.cancel()
	return nil
}

func (p *port) Addr() net.Addr { return p.address }
