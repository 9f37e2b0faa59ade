package gossip

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/trefoil-mq/trefoil/internal/account"
	"github.com/trefoil-mq/trefoil/internal/logging"
)

const (
	// verdictLife is how long the owner of a UDP address is taken to stay the same.
	verdictLife = time.Second
	// warningPause separates the log lines about foreign nodes.
	warningPause = time.Minute
)

// guardedTransport speaks only with this account's sockets. A cluster without a secret needs it,
// since everybody knows its key.
type guardedTransport struct {
	memberlist.NodeAwareTransport
	logger   *slog.Logger
	packets  chan *memberlist.Packet
	streams  chan net.Conn
	stop     context.CancelFunc
	filters  sync.WaitGroup
	warnings logging.Throttle[struct{}]

	mu   sync.Mutex
	ours map[string]time.Time // UDP addresses, and when they were looked up
}

func guard(inner memberlist.NodeAwareTransport, logger *slog.Logger) *guardedTransport {
	t := &guardedTransport{
		NodeAwareTransport: inner, logger: logger, ours: map[string]time.Time{},
		packets: make(chan *memberlist.Packet), streams: make(chan net.Conn),
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop, t.warnings.Burst, t.warnings.Interval = stop, 1, warningPause
	t.filters.Go(func() {
		filter(ctx, inner.PacketCh(), t.packets, func(p *memberlist.Packet) bool { return t.checkDatagrams(p.From.String()) == nil })
	})
	t.filters.Go(func() { filter(ctx, inner.StreamCh(), t.streams, t.admit) })
	return t
}

func filter[T any](ctx context.Context, from <-chan T, to chan<- T, passes func(T) bool) {
	for ctx.Err() == nil {
		select {
		case item := <-from:
			if passes(item) {
				select {
				case to <- item:
				case <-ctx.Done():
				}
			}
		case <-ctx.Done():
		}
	}
}

func (t *guardedTransport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *guardedTransport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *guardedTransport) Shutdown() error {
	defer t.filters.Wait()
	defer t.stop() // Only afterwards, because the inner transport waits until what it has received is taken.
	return t.NodeAwareTransport.Shutdown()
}

func (t *guardedTransport) admit(conn net.Conn) bool {
	err := account.CheckCaller(conn)
	if err == nil {
		return true
	}
	conn.Close()
	if t.warnings.Allow(struct{}{}) {
		t.logger.Warn("refused gossip", "from", conn.RemoteAddr().String(), "reason", err)
	}
	return false
}

func (t *guardedTransport) checkDatagrams(address string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.ours[address]) < verdictLife {
		return nil
	}
	err := account.CheckDatagrams(address)
	if err == nil {
		t.ours[address] = time.Now()
	}
	return err
}

// WriteToAddress loses a packet for a foreign node, as the network would one for a closed port.
func (t *guardedTransport) WriteToAddress(packet []byte, to memberlist.Address) (time.Time, error) {
	if t.checkDatagrams(to.Addr) != nil {
		return time.Now(), nil
	}
	return t.NodeAwareTransport.WriteToAddress(packet, to)
}

func (t *guardedTransport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.NodeAwareTransport.DialAddressTimeout(to, timeout)
	if err != nil {
		return nil, err
	}
	if err := account.CheckListener(conn.RemoteAddr().String()); err != nil {
		conn.Close()
		return nil, err
	}
	return lingering{conn.(*net.TCPConn)}, nil
}

// lingering stays open until the other end has closed, because that can look up only an open socket's owner.
type lingering struct{ *net.TCPConn }

func (c lingering) Close() error {
	_ = c.CloseWrite()                    // If it fails, so does the read.
	_, _ = io.Copy(io.Discard, c.TCPConn) // The stream's deadline bounds it.
	return c.TCPConn.Close()
}
