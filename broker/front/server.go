package front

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
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/logging"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// Server accepts one front's connections.
type Server struct {
	config   Config
	serve    func(*Conn)
	ctx      context.Context // ends when Close begins
	cancel   context.CancelFunc
	tasks    sync.WaitGroup // every goroutine of the server and its connections
	refusals logging.Throttle[refusal]

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// Config describes a Server.
type Config struct {
	// Listeners belong to the server. One with TLS yields *tls.Conn values.
	Listeners []net.Listener
	// CertifiedName returns the user that a verified client certificate logs in as. Nil switches such logins off.
	CertifiedName func(*x509.Certificate) string
	Broker        *broker.Broker
	// Version is Trefoil's version, as clients are told it.
	Version string
	Logger  *slog.Logger
}

const (
	// acceptRetryPause keeps a process that is out of file descriptors from spinning.
	acceptRetryPause = 250 * time.Millisecond
	// lingerTimeout bounds the wait for a client to hang up once it has our last words.
	lingerTimeout = 10 * time.Second
)

// ErrShutdown ends every connection of a node that stops.
var ErrShutdown = errs.New(errs.Disconnected, "broker forced connection closure with reason 'shutdown'")

// Serve starts to accept connections. serve reads one until it ends.
func Serve(config Config, serve func(*Conn)) *Server {
	s := &Server{config: config, serve: serve, conns: map[*Conn]struct{}{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.refusals.Burst, s.refusals.Interval = loggedRefusals, time.Minute
	for _, listener := range config.Listeners {
		s.tasks.Go(func() { s.accept(listener) })
	}
	s.tasks.Go(s.supervise)
	return s
}

// Close ends every connection, and waits a few seconds at most for their deliveries to be requeued.
func (s *Server) Close() {
	for _, c := range s.stop() {
		c.Abort(ErrShutdown)
	}
	s.tasks.Wait()
}

// HangUp closes every socket without a word, as the end of the process would. Close must follow.
func (s *Server) HangUp() {
	for _, c := range s.stop() {
		c.state.Or(closing)
		c.HangUp()
	}
}

func (s *Server) stop() []*Conn {
	s.cancel()
	for _, listener := range s.config.Listeners {
		_ = listener.Close() // It fails only if it is closed already.
	}
	return s.all()
}

func (s *Server) all() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(s.conns)), maps.Keys(s.conns))
}

func (s *Server) accept(listener net.Listener) {
	for s.ctx.Err() == nil {
		socket, err := listener.Accept()
		if err == nil {
			s.admit(socket)
		} else if s.ctx.Err() == nil {
			s.config.Logger.Warn("cannot accept a connection", "address", listener.Addr().String(), "error", err)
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
	c := newConn(s, socket)
	s.conns[c] = struct{}{}
	s.tasks.Go(func() {
		if c.introduce() {
			s.serve(c)
		}
		lingers := c.finish()
		s.mu.Lock()
		delete(s.conns, c)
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

// linger leaves it to the client to hang up, as RabbitMQ does. Some take our hang-up for a failure.
func (s *Server) linger(socket net.Conn) {
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(lingerTimeout)) // It fails only on a closed socket, and so does the read.
	defer context.AfterFunc(s.ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	_, _ = io.Copy(io.Discard, socket)
}
