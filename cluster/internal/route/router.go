package route

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/cluster/internal/catalog"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// A request is repeated after firstPause, then ever less often down to lastPause.
const (
	firstPause = time.Millisecond
	lastPause  = 50 * time.Millisecond
)

// ErrNoLeader means that a request did not reach a leader that would answer it now.
var ErrNoLeader = errors.New("the catalog's leader did not answer")

// Route is the way to one leader.
type Route struct {
	Leader ids.Node
	Via    ids.Node // the leader itself, or the peer that relays
	Term   uint64

	ctx  context.Context
	drop context.CancelFunc
}

// Dropped is closed once the route is no longer used.
func (r *Route) Dropped() <-chan struct{} { return r.ctx.Done() }

// Router keeps the current route.
type Router struct {
	network *Network
	catalog *catalog.Catalog
	changed wake.Signal // the route or a peering has changed

	mu      sync.Mutex
	current *Route
}

// New returns a router that has no route until Run finds one.
func New(network *Network, catalog *catalog.Catalog) *Router {
	return &Router{network: network, catalog: catalog}
}

// Current returns the route, or nil.
func (r *Router) Current() *Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Await waits for a route.
func (r *Router) Await(ctx context.Context) (*Route, error) {
	for {
		changed := r.changed.Next()
		if route := r.Current(); route != nil {
			return route, ctx.Err()
		}
		if !wake.On(ctx, changed) {
			return nil, ctx.Err()
		}
	}
}

// Adopt takes a route if it leads to a later leader than the current one, or more directly to the same.
func (r *Router) Adopt(leader, via ids.Node, term uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.network.Reachable(via) {
		return // PeerChanged may have come already.
	}
	if old := r.current; old != nil {
		if term < old.Term || term == old.Term && (old.Via == old.Leader || via != leader) {
			return
		}
		old.drop()
	}
	r.current = &Route{Leader: leader, Via: via, Term: term}
	r.current.ctx, r.current.drop = context.WithCancel(context.Background())
	r.changed.Fire()
}

func (r *Router) dropIf(matches func(*Route) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current != nil && matches(r.current) {
		r.current.drop()
		r.current = nil
	}
	r.changed.Fire()
}

// PeerChanged drops a route whose peering is down, or a detour whose leader can be reached again.
func (r *Router) PeerChanged(node ids.Node, up bool) {
	r.dropIf(func(route *Route) bool {
		return !up && node == route.Via || up && node == route.Leader && route.Via != node
	})
}

// Try makes one attempt, which ends early if the route is dropped. A failure drops it.
func (r *Router) Try(ctx context.Context, route *Route, request *clusterpb.Request) (*clusterpb.Reply, error) {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(route.ctx, cancel)()
	reply, err := r.network.Ask(attempt, route.Via, request)
	switch {
	case err == nil && reply.Verdict == clusterpb.Verdict_VERDICT_LATER:
		return nil, ErrNoLeader
	case err == nil && reply.Verdict != clusterpb.Verdict_VERDICT_NOT_LEADER:
		return reply, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	r.dropIf(func(current *Route) bool { return current == route })
	return nil, ErrNoLeader
}

// Call repeats a request until a leader answers it or ctx ends.
func (r *Router) Call(ctx context.Context, request *clusterpb.Request) (*clusterpb.Reply, error) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		route, err := r.Await(ctx)
		if err != nil {
			return nil, err
		}
		if reply, err := r.Try(ctx, route, request); err == nil {
			return reply, nil
		}
		wake.Sleep(ctx, pause, nil)
	}
}

// Direct returns the route if it leads straight to another node, which is when we can relay.
func (r *Router) Direct() *Route {
	if route := r.Current(); route != nil && route.Via == route.Leader && route.Leader != r.network.Self() {
		return route
	}
	return nil
}
