package node

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/pires/go-proxyproto"
)

// Proxies are the load balancers that begin each connection with a header of the PROXY protocol.
type Proxies struct {
	// From has addresses and CIDR ranges.
	From []string
	// HTTP means that they do so for the management API too.
	HTTP bool
}

// proxiedListener demands the header of the listed addresses, and reads none from any other.
type proxiedListener struct {
	net.Listener
	proxies []netip.Prefix
}

func (p Proxies) wrap(listener net.Listener, http bool) (net.Listener, error) {
	l := proxiedListener{Listener: listener}
	for _, text := range strings.Fields(strings.Join(p.From, " ")) {
		prefix, err := netip.ParsePrefix(text)
		if address, single := netip.ParseAddr(text); single == nil {
			prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("--proxy-from has %q, expected an IP address or a range such as 10.0.0.0/24", text)
		}
		l.proxies = append(l.proxies, prefix)
	}
	if l.proxies == nil || http && !p.HTTP {
		return listener, nil
	}
	return l, nil
}

func (l proxiedListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil || !slices.ContainsFunc(l.proxies, func(p netip.Prefix) bool { return p.Contains(hostOf(socket.RemoteAddr())) }) {
		return socket, err
	}
	return proxiedSocket{proxyproto.NewConn(socket, proxyproto.WithPolicy(proxyproto.REQUIRE))}, nil
}

// proxiedSocket reads its header at its first use, for ten seconds at most.
type proxiedSocket struct{ *proxyproto.Conn }

// RemoteAddr takes a client on the proxy's loopback for the proxy's host, since it is not on ours.
func (s proxiedSocket) RemoteAddr() net.Addr {
	if client := s.Conn.RemoteAddr(); hostOf(client).IsValid() && !hostOf(client).IsLoopback() {
		return client
	}
	return s.Raw().RemoteAddr()
}

func hostOf(address net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address.String()) // That of a Unix socket is left invalid.
	return parsed.Addr().Unmap().WithZone("")
}
