package catalog

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/trefoil-mq/trefoil/internal/ids"
)

var errOtherGeneration = errors.New("the stream is meant for a copy of the catalog that this node has lost")

// Network is the part of the mesh that carries Raft.
type Network interface {
	Dial(ctx context.Context, to ids.Node) (net.Conn, error)
	Listener() net.Listener
	Reachable(ids.Node) bool
}

// streams is Raft's stream layer. Raft does not check whom a request is for, so a node with a new
// generation would answer in the name of its old one. Each stream therefore starts with
//
//	the generation of the server that is dialled, u64 big-endian
type streams struct {
	self     Server
	network  Network
	listener net.Listener
	accepted chan net.Conn
	// peers ends when the catalog is cut off from other nodes, and closes their streams.
	peers     context.Context
	isolate   context.CancelFunc
	closed    chan struct{}
	once      sync.Once
	accepting sync.WaitGroup
}

func newStreams(self Server, network Network) *streams {
	s := &streams{
		self: self, network: network, listener: network.Listener(),
		accepted: make(chan net.Conn), closed: make(chan struct{}),
	}
	s.peers, s.isolate = context.WithCancel(context.Background())
	s.accepting.Go(s.acceptPeers)
	return s
}

func (s *streams) acceptPeers() {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			return
		}
		s.deliver(&incoming{Conn: s.track(conn), generation: s.self.Generation})
	}
}

func (s *streams) deliver(conn net.Conn) {
	select {
	case s.accepted <- conn:
	case <-s.closed:
		conn.Close()
	}
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

// Dial also reaches this node's own Raft, which is how we make it campaign or step down.
func (s *streams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	server := parseServer(address)
	if server == s.self {
		near, far := net.Pipe()
		s.deliver(far)
		return near, nil
	}
	ctx, cancel := context.WithTimeout(s.peers, timeout)
	defer cancel()
	conn, err := s.network.Dial(ctx, server.Node)
	if err != nil {
		return nil, err
	}
	conn = s.track(conn)
	if _, err := conn.Write(binary.BigEndian.AppendUint64(nil, server.Generation)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (s *streams) Addr() net.Addr {
	return &net.UnixAddr{Net: "mesh", Name: string(s.self.address())}
}

func (s *streams) Close() error {
	s.once.Do(func() {
		s.isolate()
		close(s.closed)
		s.listener.Close()
		s.accepting.Wait()
	})
	return nil
}

func (s *streams) track(conn net.Conn) net.Conn {
	return &tracked{Conn: conn, peers: s.peers, release: context.AfterFunc(s.peers, func() { conn.Close() })}
}

// tracked is a stream that dies when the catalog is isolated.
type tracked struct {
	net.Conn
	peers   context.Context
	release func() bool
}

func (t *tracked) Write(data []byte) (int, error) {
	if t.peers.Err() != nil {
		return 0, net.ErrClosed // The close itself comes a moment later.
	}
	return t.Conn.Write(data)
}

func (t *tracked) Close() error {
	t.release()
	return t.Conn.Close()
}

// incoming checks the generation before the first read.
type incoming struct {
	net.Conn
	generation uint64
	checked    bool
}

func (i *incoming) Read(into []byte) (int, error) {
	if !i.checked {
		var preface [8]byte
		if _, err := io.ReadFull(i.Conn, preface[:]); err != nil {
			return 0, err
		}
		if binary.BigEndian.Uint64(preface[:]) != i.generation {
			return 0, errOtherGeneration
		}
		i.checked = true
	}
	return i.Conn.Read(into)
}
