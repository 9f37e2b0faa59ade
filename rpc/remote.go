package rpc

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/rpcpb"
)

// redialInterval is the pause between peerings. An attempt on a dead peer costs one refused
// connection, so there is no back-off to delay its return.
const redialInterval = 100 * time.Millisecond

// remote is a peer. Its one goroutine runs peerings one after another, which is what keeps a peering's
// messages between its up and down events, and those ahead of the next peering's.
type remote struct {
	mesh   *Mesh
	node   ids.Node
	wake   chan struct{} // The address or the cluster changed.
	offers chan *peering // Peerings that the peer began.
	up     atomic.Pointer[peering]
	disk   atomic.Pointer[rpcpb.Disk] // From its latest ping, on this peering or the last.

	slowSetups atomic.Uint64 // Attempts that timed out since the last peering came up.

	mu      sync.Mutex
	address string   // Empty once the peer is removed.
	latest  *peering // The only peering that may be alive.
}

func newRemote(m *Mesh, node ids.Node) *remote {
	return &remote{mesh: m, node: node, wake: make(chan struct{}, 1), offers: make(chan *peering)}
}

// run ends when the peer is removed or the mesh closes.
func (r *remote) run() {
	for {
		l, wanted := r.next()
		if !wanted {
			return
		}
		var redial <-chan time.Time
		if l != nil {
			l.run()
			redial = time.After(redialInterval)
		}
		select {
		case offered := <-r.offers:
			offered.run()
		case <-redial:
		case <-r.wake:
		case <-r.mesh.ctx.Done():
		}
	}
}

// next gives a new peering if it is for this node to begin one.
func (r *remote) next() (l *peering, wanted bool) {
	m := r.mesh
	if m.dropIfRemoved(r) {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.address != "" && r.dialsFirst() && m.view.Load().cluster != "" {
		r.latest = newPeering(r, r.address, rand.Uint64()|1) // Zero would be a refusal.
		if m.withdrawn() {
			r.latest.fail(errWithdrawn) // It dials nobody, and run tries again after its pause.
		}
		return r.latest, true
	}
	return nil, true
}

// accept replaces whatever peering we still have, since the peer has given it up. It returns nil for a refusal.
func (r *remote) accept(id uint64) *peering {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.address == "" || r.dialsFirst() || r.mesh.withdrawn() {
		return nil
	}
	if r.latest != nil {
		r.latest.fail(errReplaced)
	}
	r.latest = newPeering(r, r.address, id)
	return r.latest
}

func (r *remote) dialsFirst() bool { return r.mesh.self < r.node }

func (r *remote) current() (address string, latest *peering) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.address, r.latest
}

func (r *remote) setAddress(address string, cause error) {
	r.mu.Lock()
	changed := r.address != address
	r.address = address
	r.mu.Unlock()
	if changed {
		r.restart(cause)
	}
}

// restart ends the peering and has run look again.
func (r *remote) restart(cause error) {
	if _, latest := r.current(); latest != nil {
		latest.fail(cause)
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *remote) announceUp(l *peering) {
	r.disk.Store(nil)
	r.up.Store(l)
	r.mesh.logger.Info("peer is reachable", "peer", r.node, "address", l.address)
	r.notify(true)
}

func (r *remote) announceDown(l *peering) {
	r.up.Store(nil)
	r.notify(false)
	if r.mesh.ctx.Err() == nil {
		r.mesh.logger.Warn("peer is unreachable", "peer", r.node, "address", l.address,
			"cause", context.Cause(l.ctx))
	}
}

func (r *remote) notify(up bool) {
	for _, watcher := range r.mesh.view.Load().watchers {
		watcher(r.node, up)
	}
}
