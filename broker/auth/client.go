package auth

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

var forwardingHeaders = []string{"Forwarded", "Via", "X-Real-Ip", "X-Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip", "X-Original-Forwarded-For"}

// ClientOf is the address that a request comes from. Behind a proxy on this host it is unknown, and so not loopback.
func ClientOf(r *http.Request) netip.AddrPort {
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // Without an address it is not loopback.
	for name := range r.Header {
		forwards := strings.HasPrefix(name, "X-Forwarded-") || slices.Contains(forwardingHeaders, name)
		if forwards && from.Addr().Unmap().IsLoopback() {
			return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
		}
	}
	return from
}
