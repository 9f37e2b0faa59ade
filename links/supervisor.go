package links

import (
	"cmp"
	"context"
	"encoding/binary"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/link"
	"github.com/trefoil-mq/trefoil/internal/topology"
	"github.com/trefoil-mq/trefoil/internal/wake"
	"github.com/trefoil-mq/trefoil/links/client"
	"github.com/trefoil-mq/trefoil/routing"
)

// Supervisor runs this node's share of the cluster's links. It is safe for concurrent use.
type Supervisor struct {
	config   Config
	changed  wake.Signal // the table, the lease or a runner
	ctx      context.Context
	abort    context.CancelFunc
	closing  atomic.Bool
	claiming atomic.Bool
	slots    chan struct{} // holds a token for each link that may be connected
	tasks    wake.Tasks

	mu      sync.Mutex
	runners map[ids.Link]*runner
}

// Config is what a Supervisor works with.
type Config struct {
	Table   *routing.Table
	Cluster broker.Cluster
	Broker  *broker.Broker
	// Hungry reports whether a queue is empty and has a consumer of its own with room. It must wake nothing.
	Hungry func(*topology.Queue) bool
	Logger *slog.Logger
	// Dial may be nil.
	Dial client.DialFunc
}

const (
	// maxLinks bounds the links of one node, each of which may have two sockets. More are shown as down.
	maxLinks = 4096
	// leaseGrace is how long links go on without a lease. A second after its end, another node may start them.
	leaseGrace = 750 * time.Millisecond
	// After a review the supervisor rests restFactor times as long, so that a busy catalog cannot keep it busy.
	restFactor = 10
	// claimPause separates attempts to reach the catalog.
	claimPause = 250 * time.Millisecond
)

// New returns a supervisor that runs nothing until Start.
func New(config Config) *Supervisor {
	s := &Supervisor{config: config, runners: map[ids.Link]*runner{}, slots: make(chan struct{}, maxLinks)}
	s.ctx, s.abort = context.WithCancel(context.Background())
	return s
}

// Start begins to claim and run links.
func (s *Supervisor) Start() {
	notice := func() {
		if s.config.Table.HadParameters() || len(s.slots) > 0 {
			s.changed.Fire()
		}
	}
	s.config.Table.Watch(func(topology.Notice) { notice() })
	s.config.Cluster.Watch(notice)
	s.tasks.Go(s.supervise)
}

// Close lets each link finish the messages that it holds, for a moment, and stops it.
func (s *Supervisor) Close() {
	s.closing.Store(true)
	s.changed.Fire()
	s.changed.Await(s.ctx, func() bool { return len(s.all()) == 0 })
	s.Abort()
}

// Abort stops the links at once.
func (s *Supervisor) Abort() {
	s.abort()
	s.tasks.Wait()
}

func (s *Supervisor) supervise() {
	for {
		changed := s.changed.Next()
		var took time.Duration
		if s.leased() {
			began := time.Now()
			s.review()
			took = time.Since(began)
		}
		if !wake.Sleep(s.ctx, restFactor*took, nil) || !wake.On(s.ctx, changed) {
			return
		}
	}
}

// leased stops every link if the node stays without its lease.
func (s *Supervisor) leased() bool {
	ctx, cancel := context.WithTimeout(s.ctx, leaseGrace)
	defer cancel()
	if s.config.Cluster.Leased() || s.config.Cluster.AwaitLease(ctx) == nil {
		return true
	}
	for _, r := range s.all() {
		r.abort()
	}
	return false
}

// review brings the runners and the claims in line with the table.
func (s *Supervisor) review() {
	table, self := s.config.Table, s.config.Cluster.Sender()
	specs, hosts := s.plan(), hostsOf(table.Members())
	staying := slices.Contains(hosts, self.Node) && !s.closing.Load()
	for _, r := range s.all() {
		switch next := specs[r.id]; {
		case r.holder != self || table.Holder(r.id) != self:
			r.abort()
		case next == nil || next.revision != r.revision || !staying:
			r.stop(next)
		}
	}
	change := topology.ClaimLinks{Holder: self}
	for _, claim := range table.Claims() {
		switch next := specs[claim.Link]; {
		case claim.Holder != self || s.runner(claim.Link) != nil:
		case next != nil && staying:
			s.start(next, self)
		default:
			change.Release = append(change.Release, claim.Link)
		}
	}
	for id := range specs {
		if staying && table.Holder(id) == (ids.Sender{}) && preferredHost(id, hosts) == self.Node {
			change.Claim = append(change.Claim, id)
		}
	}
	if len(change.Claim)+len(change.Release) > 0 {
		s.submit(change)
	}
}

func (s *Supervisor) plan() map[ids.Link]*spec {
	return plan(s.config.Table, s.config.Broker.ClusterName())
}

// hostsOf returns the running nodes that are not under maintenance or, if all are, those too.
func hostsOf(members []topology.Member) []ids.Node {
	var live, willing []ids.Node
	for _, m := range members {
		if m.Live {
			live = append(live, m.ID)
		}
		if m.Live && !m.Draining && !m.Leaving {
			willing = append(willing, m.ID)
		}
	}
	if len(willing) == 0 {
		return live
	}
	return willing
}

// preferredHost spreads links evenly, and lets only one node ask for each.
func preferredHost(id ids.Link, hosts []ids.Node) ids.Node {
	weight := func(node ids.Node) uint64 {
		return xxhash.Sum64(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(id)), uint64(node)))
	}
	return slices.MaxFunc(hosts, func(a, b ids.Node) int { return cmp.Compare(weight(a), weight(b)) })
}

// submit works in the background, so that a lost lease is noticed meanwhile. The next review sees the outcome.
func (s *Supervisor) submit(change topology.ClaimLinks) {
	if s.claiming.CompareAndSwap(false, true) {
		s.tasks.Go(func() {
			if result, _ := s.config.Cluster.Submit(s.ctx, change); !result.Changed {
				wake.Sleep(s.ctx, claimPause, nil)
			}
			s.claiming.Store(false)
			s.changed.Fire()
		})
	}
}

func (s *Supervisor) start(next *spec, self ids.Sender) {
	r := newRunner(s, next, self)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runners[r.id] = r
	s.tasks.Go(func() {
		r.run()
		s.mu.Lock()
		delete(s.runners, r.id)
		s.mu.Unlock()
		s.changed.Fire()
	})
}

func (s *Supervisor) runner(id ids.Link) *runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runners[id]
}

func (s *Supervisor) all() []*runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.runners))
}

// Running describes the links on this node.
func (s *Supervisor) Running() (all []link.Status) {
	for _, r := range s.all() {
		all = append(all, r.describe())
	}
	return all
}

// Planned describes every link of the cluster as it is before it starts.
func (s *Supervisor) Planned() (all []link.Status) {
	for id, planned := range s.plan() {
		status := planned.status()
		status.Node = s.config.Table.Holder(id).Node
		all = append(all, status)
	}
	return all
}

// Restart has a link connect afresh, if it runs on this node.
func (s *Supervisor) Restart(id ids.Link) {
	if r := s.runner(id); r != nil {
		r.stop(r.spec)
	}
}
