package rpc

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
	"github.com/trefoil-mq/trefoil/internal/peer"
)

func TestLinkWaitsForBothAddressesAndTheCluster(t *testing.T) {
	a, b := startNodeWith(t, 1, "", "cluster"), startNodeWith(t, 2, "", "")
	toB := startProxy(t, b.Addr())
	remainsDown := func() {
		t.Helper()
		before := toB.connections()
		await(t, "more attempts", func() bool { return toB.connections() > before+1 })
		if a.Reachable(2) || b.Reachable(1) || a.Send(2, testTopic, peer.Message{}) || len(a.Peers()) > 0 {
			t.Fatal("the peering is up too early")
		}
	}
	a.SetPeer(2, toB.Addr().String())
	b.SetPeer(1, a.Addr().String())
	remainsDown()
	b.RemovePeer(1)
	b.SetCluster("cluster")
	remainsDown()
	b.SetPeer(1, a.Addr().String())
	awaitLink(t, a, b)
	if !slices.Equal(a.Peers(), []ids.Node{2}) || !a.Reachable(1) || a.Send(1, testTopic, peer.Message{}) {
		t.Error("a node is reachable to itself, but is not its own peer")
	}
	if a.logged("WARN")+b.logged("WARN") > 0 {
		t.Error("a normal start gave warnings")
	}
}

func TestRepeatedSettingsKeepTheLinkAndRemovalEndsIt(t *testing.T) {
	a, b := startPair(t)
	introduce(a, b)
	a.SetCluster("cluster")
	a.say(t, 2, "same peering")
	b.awaitEvents(t, "up", "same peering")
	a.RemovePeer(2)
	if a.Reachable(2) {
		t.Error("a removed peer is reachable")
	}
	introduce(a, b)
	a.awaitEvents(t, "up", "down", "up")
	b.awaitEvents(t, "up", "same peering", "down", "up")
}

func TestEitherNodeRestartsAtANewAddress(t *testing.T) {
	for _, victim := range []ids.Node{1, 3} {
		survivor, first := startNode(t, 2), startNode(t, victim)
		introduce(survivor, first)
		awaitLink(t, survivor, first)
		_ = first.Close()
		survivor.awaitEvents(t, "up", "down")
		if survivor.logged(errSilent.Error()) > 0 {
			t.Error("a closed connection was noticed only by its silence")
		}
		second := startNode(t, victim)
		introduce(survivor, second)
		awaitLink(t, survivor, second)
		second.say(t, 2, "back")
		survivor.awaitEvents(t, "up", "down", "up", "back")
	}
}

func TestFrozenConnectionsTakeBothEndsDownUntilTheyThaw(t *testing.T) {
	for _, which := range []string{"to a", "to b", "to a, to b"} {
		t.Run(which, func(t *testing.T) {
			t.Parallel()
			a, b, toA, toB := startProxiedPair(t)
			for name, p := range map[string]*proxy{"to a": toA, "to b": toB} {
				if strings.Contains(which, name) {
					p.freeze(everything)
				}
			}
			a.awaitEvents(t, "up", "down")
			b.awaitEvents(t, "up", "down")
			toA.freeze(nil)
			toB.freeze(nil)
			a.awaitEvents(t, "up", "down", "up")
			b.awaitEvents(t, "up", "down", "up")
		})
	}
}

func TestOneStuckConnectionResetsTheLink(t *testing.T) {
	t.Parallel()
	// Both wait at once, since each takes five seconds. Node 1 dials messages, pings, calls.
	a, b, _, toB := startProxiedPair(t)
	messages := toB.connections() - 3
	toB.freeze(func(n int) bool { return n == messages })
	a.say(t, 2, "lost")
	c, d, _, toD := startProxiedPair(t)
	calls := toD.connections() - 1
	toD.freeze(func(n int) bool { return n == calls })

	for _, n := range []*testNode{a, b, c, d} {
		n.awaitEvents(t, "up", "down", "up")
	}
	b.awaitLog(t, errMessagesStuck.Error())
	d.awaitLog(t, errCallsStuck.Error())
}

func TestNewLinkReplacesOneWhoseEndWentUnnoticed(t *testing.T) {
	a, b, toA, toB := startProxiedPair(t)
	for _, p := range []*proxy{toA, toB} {
		old := p.connections()
		p.freeze(func(n int) bool { return n < old })
	}
	a.say(t, 2, "lost")
	a.SetPeer(2, b.Addr().String())
	a.awaitEvents(t, "up", "down", "up")
	a.say(t, 2, "new")
	b.awaitEvents(t, "up", "down", "up", "new")
}

func TestMessagesAreLostOnlyBetweenDownAndUp(t *testing.T) {
	a, b, toA, toB := startProxiedPair(t)
	stop := make(chan struct{})
	var sending sync.WaitGroup
	for from, to := range map[*testNode]ids.Node{a: 2, b: 1} {
		sending.Go(func() {
			for number := 0; ; {
				select {
				case <-stop:
					return
				case <-time.After(200 * time.Microsecond):
				}
				if from.Send(to, testTopic, peer.Message{Head: []byte(strconv.Itoa(number))}) {
					number++
				}
			}
		})
	}
	for round := range 8 {
		for _, n := range []*testNode{a, b} {
			before := len(n.events())
			await(t, "traffic", func() bool { return len(n.events()) > before+20 })
		}
		[]*proxy{toA, toB}[round%2].cut()
		await(t, "a new peering", func() bool {
			return a.logged("is reachable") > round+1 && b.logged("is reachable") > round+1
		})
	}
	close(stop)
	sending.Wait()
	for _, n := range []*testNode{a, b} {
		previous, highest := "down", -1
		for _, event := range n.events() {
			number, err := strconv.Atoi(event)
			if (event == "up") != (previous == "down") ||
				err == nil && (number <= highest || number > highest+1 && previous != "up") {
				t.Fatalf("node %d saw %s after %s", n.self, event, previous)
			}
			previous = event
			if err == nil {
				highest = number
			}
		}
	}
}

func TestMismatchIsRefusedAndLoggedOnceAtEachEnd(t *testing.T) {
	for _, c := range []struct {
		name, secret, cluster string
		id                    ids.Node
		dialer, acceptor      string
	}{
		{"secret", "some other long secret", "cluster", 2, "same TREFOIL_SECRET", "same TREFOIL_SECRET"},
		{"no secret", "", "cluster", 2, "same TREFOIL_SECRET", "same TREFOIL_SECRET"},
		{"cluster", testSecret, "other", 2, "another cluster", "another cluster"},
		{"node", testSecret, "cluster", 3, "another node answers", "expects another node"},
	} {
		t.Run(c.name, func(t *testing.T) {
			a, b := startNode(t, 1), startNodeWith(t, c.id, c.secret, c.cluster)
			toB := startProxy(t, b.Addr())
			b.SetPeer(1, a.Addr().String())
			a.SetPeer(2, toB.Addr().String())
			a.awaitLog(t, c.dialer)
			b.awaitLog(t, c.acceptor)
			await(t, "more attempts", func() bool { return toB.connections() > 3 })
			if a.logged("\n") != 1 || b.logged("\n") != 1 || len(a.events())+len(b.events()) > 0 {
				t.Error("want one line in each log and no events")
			}
		})
	}
}

func TestProtocolVersionsMustOverlap(t *testing.T) {
	n := startNode(t, 1)
	hello := &rpcpb.Hello{From: 2, To: 1, Cluster: []byte("cluster"), OldestVersion: newestVersion, NewestVersion: newestVersion + 1}
	if !n.checkHello(hello, 2, "there") {
		t.Error("refused a newer node that speaks our version too")
	}
	hello.OldestVersion++
	if n.checkHello(hello, 2, "there") || n.logged("upgrade the older") != 1 {
		t.Error("want a refusal with its remedy")
	}
}

func TestOneSidedReachIsExplained(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	b.SetPeer(1, "127.0.0.1") // No port, so it cannot be dialled.
	a.SetPeer(2, b.Addr().String())
	b.awaitLog(t, "cannot be reached")
	if len(a.events())+len(b.events()) > 0 {
		t.Error("the peering came up")
	}
}

func TestListenExplainsRefusals(t *testing.T) {
	for remedy, config := range map[string]Config{
		"choose another with --rpc": {Address: startNode(t, 1).Addr().String()},
		"give --rpc a host:port":    {Address: "127.0.0.1"},
		"no cluster secret":         {Address: ":0"},
		"at least 16":               {Address: "127.0.0.1:0", Secret: "short"},
	} {
		if _, err := Listen(config); err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("got %v, want %q", err, remedy)
		}
	}
}

func TestHealthCountsItsOwnTicks(t *testing.T) {
	var silent health
	for range silentTicks {
		if err := silent.tick(0, 0); err != nil {
			t.Fatalf("too early: %v", err)
		}
	}
	if err := silent.tick(0, 0); !errors.Is(err, errSilent) {
		t.Fatalf("got %v", err)
	}

	// A message that takes long is not stuck while its bytes keep coming.
	var slow health
	for bytesRead := range uint64(10 * stuckTicks) {
		slow.heard(rpcpb.Lane_LANE_PINGS, &rpcpb.Ping{Sent: 1000})
		slow.heard(rpcpb.Lane_LANE_CALLS, &rpcpb.Ping{})
		if err := slow.tick(0, bytesRead); err != nil {
			t.Fatal(err)
		}
	}
}
