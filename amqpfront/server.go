package amqpfront

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/amqpfront/internal/frame"
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/logging"
)

// Server accepts AMQP connections on one address, and optionally with TLS on another.
type Server struct {
	config   Config
	listener net.Listener

	changed       chan struct{}  // the lease, the incarnation or the alarm differs
	stop          chan struct{}  // ends supervise
	tasks         sync.WaitGroup // accept, and every goroutine of every connection
	upkeep        sync.WaitGroup // supervise
	closeOnce     sync.Once
	closing       context.Context // ends when Close begins
	beginClosing  context.CancelFunc
	channelErrors logging.Throttle[channelError]

	mu          sync.Mutex
	connections map[*connection]struct{}
	departed    activity.Counters // of connections that have ended
}

// Config describes a Server.
type Config struct {
	// Listener belongs to the server once Serve has succeeded.
	Listener net.Listener
	// TLSListener may be nil. It yields *tls.Conn values, and likewise belongs to the server.
	TLSListener net.Listener
	// CertifiedName returns the user that a verified client certificate logs in as with the
	// mechanism EXTERNAL. Nil switches that mechanism off.
	CertifiedName func(*x509.Certificate) string
	Broker        *broker.Broker
	// MaxMessageSize bounds a body, in bytes. Zero means 16 MiB.
	MaxMessageSize int
	// ConsumerTimeout is how long a delivery may stay unacknowledged, unless its queue says
	// otherwise. Zero is off.
	ConsumerTimeout time.Duration
	// Version is Trefoil's version, as clients are told it.
	Version string
	Logger  *slog.Logger
}

const (
	// The bounds of MaxMessageSize are RabbitMQ's, in bytes.
	defaultMaxMessageSize = 16 << 20
	highestMaxMessageSize = 512 << 20
	// acceptRetryPause keeps a process that is out of file descriptors from spinning.
	acceptRetryPause = 250 * time.Millisecond
)

var errShutdown = frame.Errorf(frame.ConnectionForced, "broker forced connection closure with reason 'shutdown'")

// Serve starts to accept connections.
func Serve(config Config) (*Server, error) {
	if config.MaxMessageSize < 0 || config.MaxMessageSize > highestMaxMessageSize {
		return nil, fmt.Errorf("the maximum message size is %d bytes: choose at most %d", config.MaxMessageSize, highestMaxMessageSize)
	}
	if config.MaxMessageSize == 0 {
		config.MaxMessageSize = defaultMaxMessageSize
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{
		config: config, listener: config.Listener, connections: map[*connection]struct{}{},
		changed: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.channelErrors.Burst, s.channelErrors.Interval = loggedChannelErrors, time.Minute
	config.Broker.Watch(func() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	})
	s.tasks.Go(func() { s.accept(s.listener) })
	if config.TLSListener != nil {
		s.tasks.Go(func() { s.accept(config.TLSListener) })
	}
	s.upkeep.Go(s.supervise)
	return s, nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// MaxMessageSize is the largest body that the server accepts, in bytes.
func (s *Server) MaxMessageSize() int { return s.config.MaxMessageSize }

// Close ends every connection with 320, and waits a few seconds at most for their deliveries to be requeued.
func (s *Server) Close() (err error) {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.beginClosing()
		s.mu.Unlock()
		err = s.listener.Close()
		if s.config.TLSListener != nil {
			err = errors.Join(err, s.config.TLSListener.Close())
		}
		s.each(func(c *connection) { c.abort(errShutdown, 0) })
		s.tasks.Wait()
		close(s.stop)
		s.upkeep.Wait()
	})
	return err
}

func (s *Server) accept(listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.config.Logger.Warn("cannot accept an AMQP connection", "error", err)
			time.Sleep(acceptRetryPause)
			continue
		}
		s.admit(socket)
	}
}

func (s *Server) admit(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		socket.Close()
		return
	}
	c := newConnection(s, socket)
	s.connections[c] = struct{}{}
	s.tasks.Go(func() {
		lingers := c.serve()
		s.forget(c)
		if lingers {
			s.linger(socket)
		}
	})
}

// each calls visit with one connection's mutex held at a time.
func (s *Server) each(visit func(*connection)) {
	s.mu.Lock()
	all := slices.AppendSeq(make([]*connection, 0, len(s.connections)), maps.Keys(s.connections))
	s.mu.Unlock()
	for _, c := range all {
		c.mu.Lock()
		visit(c)
		c.unlock()
	}
}

// bufferLimit bounds a connection's half-sent messages, and separately its open transactions, in bytes.
func (s *Server) bufferLimit() int {
	const largestMessages = 4
	return largestMessages * max(s.config.MaxMessageSize, defaultMaxMessageSize)
}

func (s *Server) forget(c *connection) {
	var final activity.Totals
	c.addTo(&final)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.departed.Add(&final.Counters)
	delete(s.connections, c)
}

// lingerTimeout bounds the wait for a client to hang up once it has our close-ok.
const lingerTimeout = 10 * time.Second

// linger leaves it to the client to hang up, as RabbitMQ does. Some take our hang-up for a failure.
func (s *Server) linger(socket net.Conn) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(lingerTimeout)) // It fails only on a closed socket, and so does the read.
	defer context.AfterFunc(s.closing, func() { _ = socket.SetDeadline(time.Now()) })()
	_, _ = io.Copy(io.Discard, socket)
}
