package gossip

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
)

// hosts is a resolver that knows only its names, each with addresses separated by spaces.
type hosts map[string]string

func (h hosts) LookupNetIP(_ context.Context, _, host string) (ips []netip.Addr, err error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}, nil
	}
	for text := range strings.FieldsSeq(h[host]) {
		ips = append(ips, netip.MustParseAddr(text))
	}
	if ips == nil {
		return nil, errors.New("no such host")
	}
	return ips, nil
}

func start(t *testing.T, node uint64, config Config) *Gossip {
	config.Address, config.RPCAddress, config.Key = "127.0.0.1:0", "127.0.0.1:1", make([]byte, 32)
	config.Self, config.Logger = &clusterpb.NodeMeta{Node: node}, slog.New(slog.DiscardHandler)
	config.Connected = func(ids.Node) bool { return true }
	g, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func TestAdvertisedNameMustNotLeadPeersToThemselves(t *testing.T) {
	known := hosts{"debian": "127.0.1.1", "both": "127.0.1.1 2001:db8::7 192.0.2.7", "localhost": "::1 127.0.0.1"}
	for _, c := range []struct{ host, bound, want string }{
		{"debian", "0.0.0.0", "would dial themselves"},
		{"debian", "192.0.2.7", "would dial themselves"},
		{"0.0.0.0", "0.0.0.0", "would dial themselves"},
		{"unknown", "0.0.0.0", "cannot resolve"},
		{"both", "0.0.0.0", "192.0.2.7"},
		{"debian", "127.0.1.1", "127.0.1.1"},
		{"localhost", "0.0.0.0", "127.0.0.1"},
		{"127.0.0.2", "0.0.0.0", "127.0.0.2"},
	} {
		got, err := advertisedIP(known, c.host, c.bound)
		if got != c.want && (err == nil || !strings.Contains(err.Error(), c.want) || net.ParseIP(c.want) != nil) {
			t.Errorf("--advertise %s on %s: got %q, %v, want %s", c.host, c.bound, got, err, c.want)
		}
	}
}

func TestJoinNamesAreResolvedAsTheMachineDoes(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(start(t, 1, Config{}).Self().GossipAddress)
	g := start(t, 2, Config{Join: []string{"first.invalid:" + port}, Resolver: hosts{"first.invalid": "127.0.0.1"}})
	for timeout := time.After(30 * time.Second); ; {
		changed := g.Changed()
		if len(g.Peers()) == 1 {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatal("the node that the hosts file names was not joined")
		}
	}
}

func TestFrozenPeerDoesNotHoldAReliableSend(t *testing.T) {
	t.Parallel()
	frozen, err := net.Listen("tcp", "127.0.0.1:0") // The system accepts for it, and nobody reads.
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()
	g := start(t, 1, Config{Remembered: []*clusterpb.NodeMeta{{Node: 2, GossipAddress: frozen.Addr().String()}}})
	sent := make(chan error, 1)
	go func() { sent <- g.SendReliable(2, make([]byte, 16<<20)) }()
	select {
	case err := <-sent:
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("got %v, want a timeout", err)
		}
	case <-time.After(10 * streamTimeout):
		t.Fatal("the send is still waiting")
	}
}
