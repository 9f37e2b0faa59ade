package fakenode

import (
	"context"
	"net"
	"sync"
	"syscall"
)

// Network leads a node's links to the AMQP ports of fake nodes, and to nothing else.
type Network struct {
	mu      sync.Mutex
	nodes   map[string]*Node
	sockets map[string][]net.Conn
	dials   int
}

// Connect makes a node reachable at an address, which is HOST:PORT.
func (w *Network) Connect(address string, to *Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes == nil {
		w.nodes, w.sockets = map[string]*Node{}, map[string][]net.Conn{}
	}
	w.nodes[address] = to
}

// Cut breaks the connections to an address, and refuses new ones.
func (w *Network) Cut(address string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, socket := range w.sockets[address] {
		socket.Close()
	}
	delete(w.sockets, address)
	delete(w.nodes, address)
}

// Dials counts the attempts to connect.
func (w *Network) Dials() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dials
}

func (w *Network) dial(_ context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	to := w.nodes[address]
	w.dials++
	w.mu.Unlock()
	if to == nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	socket, err := to.Dial(network, to.AMQP)
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sockets[address] = append(w.sockets[address], socket)
	}
	return socket, err
}
