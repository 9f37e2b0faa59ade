// Package account tells whether a local socket belongs to the account that runs this process. It is
// what keeps other users of the machine out of a cluster that has no secret.
//
// It reads the socket tables of Linux. On any other system, every socket is another account's.
package account

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/prometheus/procfs"
)

// ErrForeign refuses a socket that is not known to be this account's.
var ErrForeign = errors.New("with no cluster secret, only nodes of the same account on Linux are admitted: " +
	"set the same TREFOIL_SECRET on every node")

// CheckCaller refuses an accepted connection whose other end is another account's, or is already closed.
func CheckCaller(conn net.Conn) error {
	return check("tcp", conn.RemoteAddr().String(), netip.MustParseAddrPort(conn.LocalAddr().String()))
}

// CheckListener refuses an IP:port at which another account listens for TCP.
func CheckListener(address string) error { return check("tcp", address, netip.AddrPort{}) }

// CheckDatagrams refuses an IP:port at which another account has a UDP socket.
func CheckDatagrams(address string) error { return check("udp", address, netip.AddrPort{}) }

// check looks at the open sockets that have an address and a peer, which is zero for none.
func check(network, address string, peer netip.AddrPort) error {
	local, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	sockets, err := list(network, local.Addr().Unmap().Is4())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrForeign, err)
	}
	result := ErrForeign
	for _, s := range sockets {
		if s.Inode == 0 || !is(s.LocalAddr, s.LocalPort, local) || !is(s.RemAddr, s.RemPort, peer) {
			continue // A closed socket has no owner, which the table shows as root.
		}
		if s.UID != uint64(os.Geteuid()) {
			return ErrForeign
		}
		result = nil
	}
	return result
}

func is(ip net.IP, port uint64, address netip.AddrPort) bool {
	return port == uint64(address.Port()) && ip.Equal(address.Addr().AsSlice()) || port == 0 && !address.IsValid()
}

func list(network string, ip4 bool) (procfs.NetTCP, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	tcp, udp := proc.NetTCP6, proc.NetUDP6 //nolint:staticcheck // Netlink, its successor, needs modules that a kernel may lack.
	if ip4 {
		tcp, udp = proc.NetTCP, proc.NetUDP //nolint:staticcheck // Likewise.
	}
	if network == "tcp" {
		return tcp()
	}
	sockets, err := udp()
	return procfs.NetTCP(sockets), err
}
