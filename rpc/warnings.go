package rpc

import (
	"net"
	"time"
)

const (
	// warningInterval is how long a warning is not repeated. Its cause recurs at every redial.
	warningInterval = 10 * time.Minute

	wrongSecretWarning = "refused a node with a different cluster secret: set the same TREFOIL_SECRET on every node"
)

type warning struct{ text, address string }

func (m *Mesh) warn(text, address string, attributes ...any) {
	if m.warnings.Allow(warning{text, address}) {
		m.logger.With("address", address).Warn(text, attributes...)
	}
}

// callerHost leaves out the port, which differs at every attempt.
func callerHost(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	return host
}
