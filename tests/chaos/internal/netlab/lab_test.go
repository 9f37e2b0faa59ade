package netlab

import (
	"errors"
	"net"
	"testing"
	"time"
)

// A fault that did nothing would let every test that relies on it pass.
func TestDropCutsOnlyWhatItNames(t *testing.T) {
	lab, err := New(3)
	if errors.Is(err, ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	defer lab.Close()
	var sockets [3]net.PacketConn
	for node := range sockets {
		must(t, lab.Do(node, func() (err error) {
			sockets[node], err = net.ListenPacket("udp", lab.Host(node)+":9")
			return err
		}))
		defer sockets[node].Close()
	}
	send := func(from, to int, text string) {
		_, err := sockets[from].WriteTo([]byte(text), sockets[to].LocalAddr())
		must(t, err)
	}
	expect := func(node int, want string) {
		t.Helper()
		packet := make([]byte, 32)
		must(t, sockets[node].SetReadDeadline(time.Now().Add(time.Minute)))
		n, _, err := sockets[node].ReadFrom(packet)
		if got := string(packet[:n]); err != nil || got != want {
			t.Fatalf("node %d read %q (%v), want %q", node, got, err, want)
		}
	}

	must(t, lab.Drop(Loss{From: 0, To: 1, Percent: 100}))
	for range 200 {
		send(0, 1, "cut")
	}
	send(1, 0, "other direction")
	expect(0, "other direction")
	send(2, 1, "other link")
	expect(1, "other link")
	must(t, lab.Drop())
	send(0, 1, "healed")
	expect(1, "healed")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
