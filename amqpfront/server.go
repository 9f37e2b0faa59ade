package amqpfront

import (
	"context"
	"crypto/x509"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/frame"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Server accepts AMQP connections.
type Server struct {
	config        Config
	ctx           context.Context // ends when Close begins
	cancel        context.CancelFunc
	tasks         sync.WaitGroup // every goroutine of the server and its connections
	channelErrors logging.Throttle[channelError]

	mu          sync.Mutex
	connections map[*connection]struct{}
}

// Config describes a Server.
type Config struct {
	// Listeners belong to the server. One with TLS yields *tls.Conn values.
	Listeners []net.Listener
	// CertifiedName returns the user that a verified client certificate logs in as with the
	// mechanism EXTERNAL. Nil switches that mechanism off.
	CertifiedName func(*x509.Certificate) string
	Broker        *broker.Broker
	// Version is Trefoil's version, as clients are told it.
	Version string
	Logger  *slog.Logger
}

// acceptRetryPause keeps a process that is out of file descriptors from spinning.
const acceptRetryPause = 250 * time.Millisecond

var errShutdown = frame.Errorf(frame.ConnectionForced, "broker forced connection closure with reason 'shutdown'")

// Serve starts to accept connections.
func Serve(config Config) *Server {
	s := &Server{config: config, connections: map[*connection]struct{}{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.channelErrors.Burst, s.channelErrors.Interval = loggedChannelErrors, time.Minute
	for _, listener := range config.Listeners {
		s.tasks.Go(func() { s.accept(listener) })
	}
	s.tasks.Go(s.supervise)
	return s
}

// Close ends every connection with 320, and waits a few seconds at most for their deliveries to be requeued.
func (s *Server) Close() {
	for _, c := range s.stop() {
		c.abort(errShutdown, 0)
	}
	s.tasks.Wait()
}

// HangUp closes every socket without a word, as the end of the process would. Close must follow.
func (s *Server) HangUp() {
	for _, c := range s.stop() {
		c.state.Or(closing)
		c.hangUp()
	}
}

func (s *Server) stop() []*connection {
	s.cancel()
	for _, listener := range s.config.Listeners {
		_ = listener.Close() // It fails only if it is closed already.
	}
	return s.all()
}

func (s *Server) all() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*connection, 0, len(s.connections)), maps.Keys(s.connections))
}

func (s *Server) accept(listener net.Listener) {
	for s.ctx.Err() == nil {
		socket, err := listener.Accept()
		if err == nil {
			s.admit(socket)
		} else if s.ctx.Err() == nil {
			s.config.Logger.Warn("cannot accept an AMQP connection", "error", err)
			wake.Sleep(s.ctx, acceptRetryPause, nil)
		}
	}
}

func (s *Server) admit(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		socket.Close()
		return
	}
	c := newConnection(s, socket)
	s.connections[c] = struct{}{}
	s.tasks.Go(func() {
		lingers := newReader(c).serve()
		s.mu.Lock()
		delete(s.connections, c)
		s.mu.Unlock()
		if lingers {
			s.linger(socket)
		}
	})
}

// supervise is every connection's clock. It counts ticks, so a pause of the whole process never counts against a client.
func (s *Server) supervise() {
	for wake.Sleep(s.ctx, wake.UntilTick(tick), nil) {
		for _, c := range s.all() {
			c.liveness.tick(c)
		}
	}
}

// bufferLimit bounds a connection's half-sent messages, and separately its open transactions, in bytes.
func (s *Server) bufferLimit() int {
	const largestMessages = 4
	return largestMessages * max(s.config.Broker.MaxMessageSize(), broker.DefaultMaxMessageSize)
}

// lingerTimeout bounds the wait for a client to hang up once it has our close-ok.
const lingerTimeout = 10 * time.Second

// linger leaves it to the client to hang up, as RabbitMQ does. Some take our hang-up for a failure.
func (s *Server) linger(socket net.Conn) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(lingerTimeout)) // It fails only on a closed socket, and so does the read.
	defer context.AfterFunc(s.ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	_, _ = io.Copy(io.Discard, socket)
}
