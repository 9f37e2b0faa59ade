package node

import (
	"log/slog"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// reservedDescriptors are kept for the log, the catalog and the peerings to peers, or a quarter of a lower limit.
	reservedDescriptors = 256
	// refusalsLoggedEvery spaces out the log's lines about refused sockets.
	refusalsLoggedEvery = 10 * time.Second
)

// sparingListener closes new sockets while the process is nearly out of descriptors. The system gives
// out the lowest that is free, so a socket's own number says how many are in use.
type sparingListener struct {
	*net.TCPListener
	// forOperators may use a quarter of the reserve, so that they can still see what is wrong.
	forOperators bool
	refused      *atomic.Uint64
	logger       *slog.Logger
	loggedAt     time.Time
}

func (l *sparingListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		var limit syscall.Rlimit
		if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil || descriptorOf(socket) < l.ceiling(limit.Cur) {
			return socket, nil
		}
		socket.Close()
		if refused := l.refused.Add(1); time.Since(l.loggedAt) > refusalsLoggedEvery {
			l.loggedAt = time.Now()
			l.logger.Warn("refusing clients, since few file descriptors are left: raise the limit on open files, or close connections",
				"address", l.Addr(), "limit", limit.Cur, "refused", refused)
		}
	}
}

func (l *sparingListener) ceiling(limit uint64) uint64 {
	reserve := min(reservedDescriptors, limit/4)
	if l.forOperators {
		reserve -= reserve / 4
	}
	return limit - reserve
}

func descriptorOf(socket *net.TCPConn) (descriptor uint64) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { descriptor = uint64(fd) }) // It fails only once the socket is closed.
	}
	return descriptor
}
