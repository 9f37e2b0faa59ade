package node

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
)

// Addresses are a node's five addresses, each as HOST:PORT. An empty one of the first three is not served.
type Addresses struct{ AMQP, HTTP, Metrics, RPC, Gossip string }

// listeners are the sockets for clients. They are opened first, so that a taken port changes nothing.
type listeners struct {
	amqp, http, metrics, amqps, https net.Listener            // each may be nil
	protocols                         map[string]net.Listener // by flag
	refused                           atomic.Uint64           // sockets, for want of descriptors
}

func (n *Node) listen() (err error) {
	if n.listeners.amqp, err = n.open("--amqp", n.config.Listen.AMQP); err != nil {
		return err
	}
	if n.listeners.http, err = n.open("--http", n.config.Listen.HTTP); err != nil {
		return err
	}
	n.listeners.metrics, err = n.open("--metrics", n.config.Listen.Metrics)
	return err
}

func (n *Node) open(flag, address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	if n.config.Listener != nil {
		return n.config.Listener(address), nil
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("address %s is in use: stop the program that uses it, or choose another with %s", address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w: give %s a HOST:PORT of this machine", address, err, flag)
	}
	n.atClose(func() error {
		_ = listener.Close() // Its server has closed it already, unless the start failed.
		return nil
	})
	forOperators := strings.HasPrefix(flag, "--http") || flag == "--metrics"
	sparing := &sparingListener{TCPListener: listener.(*net.TCPListener), forOperators: forOperators, refused: &n.listeners.refused, logger: n.logger}
	if flag == "--metrics" {
		return sparing, nil
	}
	return n.config.Proxies.wrap(sparing, forOperators)
}

// Addresses are where the node listens, with the ports that the system chose.
func (n *Node) Addresses() Addresses {
	return Addresses{
		AMQP: addressOf(n.listeners.amqp), HTTP: addressOf(n.listeners.http), Metrics: addressOf(n.listeners.metrics),
		RPC: n.mesh.Addr().String(), Gossip: n.cluster.GossipAddress(),
	}
}

func present(listeners ...net.Listener) []net.Listener {
	return slices.DeleteFunc(listeners, func(l net.Listener) bool { return l == nil })
}

func addressOf(listener net.Listener) string {
	if listener == nil {
		return ""
	}
	return listener.Addr().String()
}
