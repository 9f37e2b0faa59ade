package secure

import (
	"bufio"
	"context"
	"net"
	"sync"
	"sync/atomic"
)

const (
	// recordBytes is the most that TLS puts in a record.
	recordBytes = 16 << 10

	// readBytes lets one system call fetch several records.
	readBytes = 128 << 10
)

// Conn is an authenticated connection. One goroutine at a time may write to it.
type Conn struct {
	net.Conn
	socket *socket
	ctx    context.Context
	cancel context.CancelFunc
}

// Write makes one system call, where crypto/tls would make one for each record.
func (c *Conn) Write(p []byte) (int, error) {
	if len(p) <= recordBytes {
		return c.Conn.Write(p)
	}
	c.socket.hold()
	n, err := c.Conn.Write(p)
	if flushErr := c.socket.flush(); flushErr != nil {
		return 0, flushErr
	}
	return n, err
}

// Close never waits: it sends no closing alert, which a frozen peer would hold up.
func (c *Conn) Close() error {
	c.cancel()
	return c.socket.Close()
}

// Context ends when the connection is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// BytesRead counts what has arrived from the network. Any goroutine may call it.
func (c *Conn) BytesRead() uint64 { return c.socket.bytesRead.Load() }

// socket lies between TLS and TCP and joins small reads and writes into large ones.
type socket struct {
	net.Conn
	reader    *bufio.Reader
	bytesRead atomic.Uint64

	mu      sync.Mutex // TLS also writes while it reads: alerts and key updates.
	holding bool
	held    []byte // No larger than the largest write, encrypted.
}

func newSocket(raw net.Conn) *socket {
	return &socket{Conn: raw, reader: bufio.NewReaderSize(raw, readBytes)}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	s.bytesRead.Add(uint64(n))
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.holding {
		return s.Conn.Write(p)
	}
	s.held = append(s.held, p...)
	return len(p), nil
}

func (s *socket) hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = true
}

func (s *socket) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.Conn.Write(s.held)
	s.holding, s.held = false, s.held[:0]
	return err
}
