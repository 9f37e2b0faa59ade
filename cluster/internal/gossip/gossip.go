package gossip

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// PacketBytes is the most that Send and Spread carry: memberlist's 1,400 less its headers and encryption.
	PacketBytes = 1200
	// streamTimeout bounds one TCP exchange, and so how long a frozen peer can hold a goroutine.
	streamTimeout = 3 * time.Second
	// gossipInterval is long because news goes straight to every peer first. Gossip makes up for lost packets.
	gossipInterval = 500 * time.Millisecond
	// spreadCount is how often each node passes its latest news on.
	spreadCount = 4
	// bindAttempts covers a port 0 that turns out free for TCP but taken for UDP.
	bindAttempts = 10
)

// Config is what Start needs.
type Config struct {
	Address   string
	Advertise string
	Key       []byte
	OtherKeys [][]byte // that peers may encrypt with
	// OwnAccountOnly shuts out the other users of this machine, for a key that is no secret.
	OwnAccountOnly bool
	// Self describes this process. Start fills in the addresses.
	Self       *clusterpb.NodeMeta
	RPCAddress string
	Join       []string
	Remembered []*clusterpb.NodeMeta
	// Connected says whether the mesh reaches a node. It must not block.
	Connected func(ids.Node) bool
	// NoProbes leaves out memberlist's probes, which only serve to forget dead processes. A probe of a
	// silent peer cannot be cancelled, and keeps a goroutine for some seconds after Close.
	NoProbes bool
	// Resolver is the machine's if it is nil.
	Resolver Resolver
	Logger   *slog.Logger
}

// Receiver takes the packets of peers, and supplies the one exchanged in push/pull.
type Receiver interface {
	Receive(packet []byte)
	Summary() []byte
}

// Gossip is a running memberlist.
type Gossip struct {
	list       *memberlist.Memberlist
	logger     *slog.Logger
	connected  func(ids.Node) bool
	resolver   Resolver
	publishing sync.Mutex // orders the changes to self
	self       atomic.Pointer[clusterpb.NodeMeta]
	receiver   atomic.Pointer[Receiver]
	changed    wake.Signal // what Peers, Unanswered or ForeignNodes return has changed
	announce   wake.Signal
	stop       context.CancelFunc
	joiner     sync.WaitGroup

	mu          sync.Mutex
	peers       map[ids.Node]Peer
	foreign     map[ids.Node]ForeignNode // nodes of other clusters that have been reported
	seeds       []string
	targets     map[string]*target
	latest      []byte
	spreadsLeft int
}

// Start listens and begins to look for peers.
func Start(config Config) (*Gossip, error) {
	if config.Resolver == nil {
		config.Resolver = net.DefaultResolver
	}
	g := &Gossip{
		resolver:  config.Resolver,
		logger:    config.Logger,
		connected: config.Connected,
		peers:     map[ids.Node]Peer{},
		foreign:   map[ids.Node]ForeignNode{},
		seeds:     config.Join,
		targets:   map[string]*target{},
	}
	for _, meta := range config.Remembered {
		g.peers[ids.Node(meta.Node)] = Peer{NodeMeta: meta}
	}
	if err := g.listen(config); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.joiner.Go(func() { g.keepJoining(ctx) })
	return g, nil
}

func (g *Gossip) listen(config Config) error {
	settings := memberlist.DefaultLANConfig()
	settings.Logger = slog.NewLogLogger(config.Logger.Handler(), slog.LevelDebug)
	transport, err := bind(config.Address, settings)
	if err != nil {
		return fmt.Errorf("cannot listen for gossip on %s: %w: stop what uses it or choose another address with --gossip",
			config.Address, err)
	}
	self, err := describe(config, transport, settings)
	if err != nil {
		_ = transport.Shutdown()
		return err
	}
	g.self.Store(self)
	settings.Name = processName(self)
	settings.Transport = timedTransport{transport}
	if config.OwnAccountOnly {
		settings.Transport = guard(timedTransport{transport}, config.Logger)
	}
	if config.NoProbes {
		settings.ProbeInterval = 0
	}
	if settings.Keyring, err = memberlist.NewKeyring(config.OtherKeys, config.Key); err != nil {
		_ = settings.Transport.Shutdown()
		return fmt.Errorf("cannot start gossip: %w", err)
	}
	settings.GossipInterval = gossipInterval
	settings.TCPTimeout = streamTimeout
	settings.EnableCompression = false // It costs more than sending the few bytes it saves.
	settings.Delegate, settings.Events, settings.Alive = delegate{g}, delegate{g}, delegate{g}
	if g.list, err = memberlist.Create(settings); err != nil {
		_ = settings.Transport.Shutdown()
		return fmt.Errorf("cannot start gossip: %w", err)
	}
	return nil
}

func bind(address string, settings *memberlist.Config) (*memberlist.NetTransport, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	settings.BindAddr = "0.0.0.0"
	if resolved.IP != nil && !resolved.IP.IsUnspecified() {
		settings.BindAddr = resolved.IP.String()
	}
	for attempt := 1; ; attempt++ {
		transport, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
			BindAddrs: []string{settings.BindAddr}, BindPort: resolved.Port, Logger: settings.Logger,
		})
		if err == nil || resolved.Port != 0 || attempt == bindAttempts {
			return transport, err
		}
	}
}

// describe works out the addresses that peers should dial.
func describe(config Config, transport *memberlist.NetTransport, settings *memberlist.Config) (*clusterpb.NodeMeta, error) {
	advertised := ""
	if config.Advertise != "" {
		var err error
		if advertised, err = advertisedIP(config.Resolver, config.Advertise, settings.BindAddr); err != nil {
			return nil, err
		}
	}
	ip, port, err := transport.FinalAdvertiseAddr(advertised, transport.GetAutoBindPort())
	if err != nil {
		return nil, fmt.Errorf("cannot tell which address peers should dial: %w: name it with --advertise", err)
	}
	settings.BindPort, settings.AdvertisePort, settings.AdvertiseAddr = port, port, ip.String()

	rpcHost, rpcPort, err := net.SplitHostPort(config.RPCAddress)
	if err != nil {
		return nil, err
	}
	if advertised != "" || net.ParseIP(rpcHost).IsUnspecified() {
		rpcHost = ip.String()
	}
	self := proto.CloneOf(config.Self)
	self.GossipAddress = net.JoinHostPort(ip.String(), strconv.Itoa(port))
	self.RpcAddress = net.JoinHostPort(rpcHost, rpcPort)
	return self, nil
}

func processName(meta *clusterpb.NodeMeta) string {
	return fmt.Sprintf("%s-%x", ids.Node(meta.Node), meta.Boot)
}

// Self returns this process's description, which the caller must not change.
func (g *Gossip) Self() *clusterpb.NodeMeta { return g.self.Load() }

// Publish changes this process's description and tells the peers at once.
func (g *Gossip) Publish(change func(*clusterpb.NodeMeta)) {
	g.publishing.Lock()
	defer g.publishing.Unlock()
	next := proto.CloneOf(g.Self())
	change(next)
	g.self.Store(next)
	_ = g.list.UpdateNode(time.Nanosecond) // It can only time out, waiting for a gossip round that we do not need.
	g.mu.Lock()
	for _, target := range g.targets {
		target.stale = true
	}
	g.mu.Unlock()
	g.announce.Fire()
}

// SetReceiver starts the delivery of packets.
func (g *Gossip) SetReceiver(receiver Receiver) { g.receiver.Store(&receiver) }

// Send sends a datagram of at most PacketBytes.
func (g *Gossip) Send(to ids.Node, packet []byte) error {
	node, err := g.address(to)
	if err != nil {
		return err
	}
	return g.list.SendBestEffort(node, packet)
}

// SendReliable sends a packet over a connection of its own. The dial and the write each get streamTimeout.
func (g *Gossip) SendReliable(to ids.Node, packet []byte) error {
	node, err := g.address(to)
	if err != nil {
		return err
	}
	return g.list.SendReliable(node, packet)
}

// address ignores memberlist's opinion of the peer, which lags behind a healed partition.
func (g *Gossip) address(to ids.Node) (*memberlist.Node, error) {
	g.mu.Lock()
	known, ok := g.peers[to]
	g.mu.Unlock()
	if !ok {
		return nil, peer.ErrUnreachable
	}
	address, err := net.ResolveUDPAddr("udp", known.GossipAddress)
	if err != nil {
		return nil, err
	}
	return &memberlist.Node{Name: processName(known.NodeMeta), Addr: address.IP, Port: uint16(address.Port)}, nil
}

// Spread gossips a packet of at most PacketBytes in place of the one before it.
func (g *Gossip) Spread(packet []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latest, g.spreadsLeft = packet, spreadCount
}

// Close stops gossip. Peers notice through their peerings, so no leave message is sent.
func (g *Gossip) Close() error {
	g.stop()
	g.joiner.Wait()
	return g.list.Shutdown()
}
