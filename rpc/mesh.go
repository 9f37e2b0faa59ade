package rpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/secret"
	"github.com/trefoil-mq/trefoil/rpc/internal/secure"
)

// Config describes this node's end of the mesh.
type Config struct {
	Self    ids.Node
	Address string // Where to listen, as host:port.
	Secret  string // The same on every node. Without one, only loopback addresses are used.
	// OtherSecrets are accepted from peers too, while the secret is being replaced.
	OtherSecrets []string
	Logger       *slog.Logger // Nil discards.
}

// Mesh is this node's peerings to its peers. It is safe for concurrent use, also from its own
// callbacks, except that they must not call Close.
type Mesh struct {
	self     ids.Node
	secret   string
	identity *secure.Identity
	logger   *slog.Logger
	warnings logging.Throttle[warning]
	server   *grpc.Server
	tunnels  *tunnelListener

	ctx     context.Context // Ends at Close, and with it every peering and connection.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex // Serialises changes to view.
	view     atomic.Pointer[view]
	disk     atomic.Pointer[peer.Disk]
	isolated atomic.Bool
}

// view is what rarely changes. It is replaced, never modified, so that readers need no lock.
type view struct {
	cluster    string
	remotes    map[ids.Node]*remote
	handlers   map[peer.Topic]peer.Handler
	responders map[peer.Topic]peer.Responder
	watchers   []func(ids.Node, bool)
}

// Listen opens the address. Peerings wait for SetCluster and SetPeer.
func Listen(config Config) (*Mesh, error) {
	if err := secret.Check(config.Secret, config.Address); err != nil {
		return nil, err
	}
	identity, err := secure.NewIdentity(config.Secret, config.OtherSecrets...)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("RPC address %s: %w: stop the program that uses it, or choose another with --rpc",
			config.Address, syscall.EADDRINUSE)
	}
	if err != nil {
		return nil, fmt.Errorf("RPC address %s: %w: give --rpc a host:port of this machine", config.Address, err)
	}
	m := &Mesh{self: config.Self, secret: config.Secret, identity: identity, logger: config.Logger}
	m.warnings.Burst, m.warnings.Interval = 1, warningInterval
	if m.logger == nil {
		m.logger = slog.New(slog.DiscardHandler)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.disk.Store(new(peer.Disk))
	m.view.Store(&view{
		remotes:    map[ids.Node]*remote{},
		handlers:   map[peer.Topic]peer.Handler{},
		responders: map[peer.Topic]peer.Responder{},
	})
	m.tunnels = newTunnelListener(m.ctx, listener.Addr())
	m.server = newServer(m)
	m.running.Go(func() {
		if err := m.server.Serve(listener); err != nil && m.ctx.Err() == nil {
			m.logger.Error("the RPC listener failed, so no new peering can form: restart this node", "error", err)
		}
	})
	return m, nil
}

// Addr is the address that the mesh listens on.
func (m *Mesh) Addr() net.Addr { return m.tunnels.address }

// Close ends every peering, with its down event, and waits for all callbacks. Unsent messages are lost.
func (m *Mesh) Close() error {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.server.Stop()
	m.running.Wait()
	return nil
}

// SetCluster lets peerings form, with nodes of the same cluster only.
func (m *Mesh) SetCluster(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id == m.view.Load().cluster {
		return
	}
	m.changeView(func(v *view) { v.cluster = id })
	for _, r := range m.view.Load().remotes {
		r.restart(errors.New("this node's cluster changed"))
	}
}

// SetPeer says where a node listens. The peering comes up once each end knows the other.
// A new address replaces the peering.
func (m *Mesh) SetPeer(node ids.Node, address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if node == m.self || m.ctx.Err() != nil {
		return
	}
	r := m.view.Load().remotes[node]
	if r == nil {
		r = newRemote(m, node)
		m.changeView(func(v *view) { v.remotes[node] = r })
		m.running.Go(r.run)
	}
	r.setAddress(address, errors.New("its address changed"))
}

// RemovePeer ends the peering to a node and refuses new ones.
func (m *Mesh) RemovePeer(node ids.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.view.Load().remotes[node]; r != nil {
		r.setAddress("", errors.New("it was removed"))
	}
}

// dropIfRemoved is the only place where a peer leaves the view, so that one which is added again at
// once never has two goroutines.
func (m *Mesh) dropIfRemoved(r *remote) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	address, _ := r.current()
	removed := address == "" || m.ctx.Err() != nil
	if removed {
		m.changeView(func(v *view) { delete(v.remotes, r.node) })
	}
	return removed
}

// Handle sets the receiver of a topic's messages. Call it before SetCluster: a message that finds
// no handler is dropped.
func (m *Mesh) Handle(topic peer.Topic, handler peer.Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changeView(func(v *view) { v.handlers[topic] = handler })
}

// Respond sets who answers a topic's calls. Call it before SetCluster. The responder's context
// ends when the caller gives up or the peering goes down.
func (m *Mesh) Respond(topic peer.Topic, responder peer.Responder) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changeView(func(v *view) { v.responders[topic] = responder })
}

// Watch calls watcher after each later change of Reachable: in order for one peer, and at the
// same time for different ones. It must not block.
func (m *Mesh) Watch(watcher func(node ids.Node, up bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changeView(func(v *view) { v.watchers = append(v.watchers, watcher) })
}

// Send queues a message for a peer and never blocks. It reports false if the peer is unreachable
// or is this node. Messages arrive in order, whatever their topics, until the peering goes down.
func (m *Mesh) Send(to ids.Node, topic peer.Topic, message peer.Message) bool {
	l := m.peeringWith(to)
	if l == nil {
		return false
	}
	err := l.outbox.put(envelopeOf(topic, message))
	if err != nil {
		l.fail(err)
	}
	return err == nil
}

// Backlog is roughly how many bytes wait to be sent to a peer. A sender that has no credit of its
// own must look at it.
func (m *Mesh) Backlog(to ids.Node) uint64 {
	l := m.peeringWith(to)
	if l == nil {
		return 0
	}
	return l.outbox.backlog()
}

// Reachable reports whether the node is this one or has a peering that is up. It takes no lock.
func (m *Mesh) Reachable(node ids.Node) bool {
	return node == m.self || m.peeringWith(node) != nil
}

// Peers lists the other nodes that are reachable, by id.
func (m *Mesh) Peers() []ids.Node {
	nodes := slices.Sorted(maps.Keys(m.view.Load().remotes))
	return slices.DeleteFunc(nodes, func(node ids.Node) bool { return m.peeringWith(node) == nil })
}

// peeringWith gives the peering to a node, or nil unless it is up.
func (m *Mesh) peeringWith(node ids.Node) *peering {
	if r := m.view.Load().remotes[node]; r != nil {
		if l := r.up.Load(); l != nil && l.ctx.Err() == nil {
			return l
		}
	}
	return nil
}

// changeView needs m.mu.
func (m *Mesh) changeView(change func(*view)) {
	old := m.view.Load()
	next := &view{
		cluster:    old.cluster,
		remotes:    maps.Clone(old.remotes),
		handlers:   maps.Clone(old.handlers),
		responders: maps.Clone(old.responders),
		watchers:   slices.Clone(old.watchers),
	}
	change(next)
	m.view.Store(next)
}

// spawn runs task on a goroutine that Close waits for. It reports false if it is too late for that.
func (m *Mesh) spawn(task func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.running.Go(task)
	return true
}
