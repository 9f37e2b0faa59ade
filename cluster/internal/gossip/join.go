package gossip

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// Missing peers are tried after firstJoinPause, then ever less often down to lastJoinPause.
	// That is how a node that returns empty, and so knows nobody, finds its cluster.
	firstJoinPause = 50 * time.Millisecond
	lastJoinPause  = 125 * time.Millisecond
	// seedPause spaces the calls to --join addresses that have answered, while some peer is missing.
	seedPause = time.Second
	// ListenTime is long enough for each running member to call several times.
	ListenTime = 5 * lastJoinPause
	// RemoteListenTime also outlasts a call that hangs, as one to a machine that was switched off does.
	RemoteListenTime = streamTimeout + ListenTime
)

// target is an address that we join.
type target struct {
	busy        bool // an exchange is under way
	answered    bool // it has answered at least once
	stale       bool // it has not had our latest description
	wrongSecret bool // reported since it last answered
	tried       time.Time
}

// CleanAddresses checks --join addresses, and drops the spaces and empty items of a list as people type it.
func CleanAddresses(typed []string) (addresses []string, err error) {
	for _, address := range typed {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
			return nil, fmt.Errorf("--join address %q is not valid: give it as HOST:PORT", address)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

// keepJoining makes up for memberlist never rejoining by itself.
func (g *Gossip) keepJoining(ctx context.Context) {
	for pause := firstJoinPause; ; pause = min(pause*3/2, lastJoinPause) {
		announced := g.announce.Next()
		for address, target := range g.dueTargets() {
			// Memberlist cannot cancel an exchange, so Close does not wait: streamTimeout ends it.
			go g.join(address, target)
		}
		if !wake.Sleep(ctx, wake.UntilTick(pause), announced) {
			return
		}
	}
}

// dueTargets picks the addresses to join now and marks them busy.
func (g *Gossip) dueTargets() map[string]*target {
	g.mu.Lock()
	defer g.mu.Unlock()
	missing := map[string]bool{}
	anyMissing := false
	for _, foreign := range g.foreign {
		anyMissing = anyMissing || time.Since(foreign.Met) < 3*seedPause // It may have more to say, and cannot call us.
	}
	for _, known := range g.peers {
		// Memberlist takes seconds to miss a peer, and the peering does not.
		lost := !known.Alive || known.Cluster != "" && !g.connected(known.ID())
		missing[known.GossipAddress] = missing[known.GossipAddress] || lost
		anyMissing = anyMissing || lost
	}
	for _, address := range g.seeds {
		// A name may lead to a missing peer's new address.
		rested := g.targets[address] == nil || time.Since(g.targets[address].tried) >= seedPause
		missing[address] = missing[address] || anyMissing && rested
	}
	maps.DeleteFunc(g.targets, func(address string, _ *target) bool {
		_, wanted := missing[address]
		return !wanted
	})
	due := map[string]*target{}
	for address, isMissing := range missing {
		if g.targets[address] == nil {
			g.targets[address] = &target{stale: true}
		}
		if t := g.targets[address]; !t.busy && (isMissing || t.stale) {
			t.busy, t.stale, t.tried = true, false, time.Now()
			due[address] = t
		}
	}
	return due
}

func (g *Gossip) join(address string, t *target) {
	resolved, err := g.resolve(address)
	if err == nil {
		_, err = g.list.Join(resolved)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	t.busy = false
	if err == nil {
		t.wrongSecret = false
		if t.stale {
			g.announce.Fire() // Our description changed meanwhile.
		}
		if !t.answered {
			t.answered = true
			g.changed.Fire()
		}
		return
	}
	t.stale = true
	// Memberlist has no error value for this.
	if strings.Contains(strings.ToLower(err.Error()), "no installed keys could decrypt") && !t.wrongSecret {
		t.wrongSecret = true
		g.logger.Error("cannot join a node that has a different cluster secret: "+
			"set TREFOIL_SECRET to the same text on every node", "address", address)
	}
}

// Unanswered lists the --join addresses that have never answered this process.
func (g *Gossip) Unanswered() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.seeds), func(address string) bool {
		return g.targets[address] != nil && g.targets[address].answered
	})
}
