package rpc

import (
	"maps"
	"net"
	"sync"
	"time"
)

const (
	// warningInterval is how long a warning is not repeated. Its cause recurs at every redial.
	warningInterval = 10 * time.Minute

	// maxWarnings bounds the different warnings in one interval; more are dropped.
	maxWarnings = 256

	wrongSecretWarning = "refused a node with a different cluster secret: set the same TREFOIL_SECRET on every node"
)

// warnings remembers what was logged lately.
type warnings struct {
	mu     sync.Mutex
	logged map[warning]time.Time
}

type warning struct{ text, address string }

func (m *Mesh) warn(text, address string, attributes ...any) {
	if m.warnings.due(warning{text, address}, time.Now()) {
		m.logger.With("address", address).Warn(text, attributes...)
	}
}

func (w *warnings) due(key warning, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.logged, func(_ warning, at time.Time) bool { return now.Sub(at) >= warningInterval })
	if _, recent := w.logged[key]; recent || len(w.logged) >= maxWarnings {
		return false
	}
	if w.logged == nil {
		w.logged = map[warning]time.Time{}
	}
	w.logged[key] = now
	return true
}

// callerHost leaves out the port, which differs at every attempt.
func callerHost(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	return host
}
