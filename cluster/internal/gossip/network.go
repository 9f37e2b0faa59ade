package gossip

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/trefoil-mq/trefoil/internal/secret"
)

// Resolver finds the addresses of a host, as net.Resolver does.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// timedTransport gives every stream a deadline. Memberlist times only the dial of a reliable send, so a
// peer that accepts and does not read would hold the sender for good.
type timedTransport struct{ *memberlist.NetTransport }

func (t timedTransport) DialAddressTimeout(address memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.NetTransport.DialAddressTimeout(address, timeout)
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(timeout)) // It fails only on a closed connection.
	}
	return conn, err
}

// resolve turns HOST:PORT into IP addresses with ports. Given a name, memberlist would ask DNS before
// /etc/hosts, and so might dial another machine than every other program does.
func (g *Gossip) resolve(address string) (resolved []string, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), streamTimeout)
	defer cancel()
	ips, err := g.resolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		resolved = append(resolved, net.JoinHostPort(ip.Unmap().WithZone("").String(), port))
	}
	return resolved, err
}

// advertisedIP resolves --advertise for a node that listens on bound. Peers get the address and not the
// name, so it must mean this machine to them too.
func advertisedIP(resolver Resolver, host, bound string) (string, error) {
	ips, err := resolver.LookupNetIP(context.Background(), "ip", host)
	if err != nil {
		return "", fmt.Errorf("cannot resolve --advertise %q: %w: give a host name or IP address without a port", host, err)
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	meantLoopback := secret.IsLoopback(host) || secret.IsLoopback(bound)
	usable := slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return ip.IsUnspecified() || ip.IsLoopback() && !meantLoopback })
	if len(usable) == 0 {
		return "", fmt.Errorf("--advertise %q is %v on this machine, so other nodes would dial themselves: "+
			"give the IP address at which they reach this one, or correct /etc/hosts", host, ips)
	}
	return usable[max(0, slices.IndexFunc(usable, netip.Addr.Is4))].WithZone("").String(), nil
}
