package lease

import (
	"sync"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/clusterpb"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

const (
	// counted is how long the ledger believes in a lease. The margin covers clocks that run at different rates.
	counted = Duration + 20*time.Millisecond
	// Grace is how long an incarnation outlives its lease. A lapse only pauses clients; an end closes them.
	Grace = time.Second
	// catchUpTime is how long a node may lack the version that a lease required and still be renewed.
	catchUpTime = time.Second
)

// Grants is what one leader knows of the leases. Time arrives as an argument.
type Grants struct {
	changed wake.Signal

	mu       sync.Mutex
	accounts map[ids.Node]*account
}

type account struct {
	boot      uint64
	origin    *clusterpb.Origin // of its last message
	via       ids.Node          // who passed on its last message; 0 until we hear from it
	expires   time.Time
	overdue   time.Time   // when its incarnation is to be ended
	reported  ids.Version // what it has
	offered   ids.Version // what one of its leases required
	offeredAt time.Time
	nudged    time.Time
	revoked   int
}

// Laggard is a lease holder that has not reported a version.
type Laggard struct{ Node, Via ids.Node }

// NewGrants begins with no lease granted.
func NewGrants() *Grants { return &Grants{accounts: map[ids.Node]*account{}} }

func (g *Grants) account(node ids.Node) *account {
	if g.accounts[node] == nil {
		g.accounts[node] = &account{}
	}
	return g.accounts[node]
}

// Assume credits a process with the full lease that an earlier leader may just have granted.
func (g *Grants) Assume(node ids.Node, boot uint64, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.accounts[node] = &account{boot: boot, expires: now.Add(counted), overdue: now.Add(counted + Grace)}
}

// Heard records a message from a process that has a version. It returns false if a later process of
// the node is known.
func (g *Grants) Heard(origin *clusterpb.Origin, via ids.Node, version ids.Version) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.account(ids.Node(origin.GetNode()))
	if origin.GetBoot() < a.boot {
		return false
	}
	if origin.GetBoot() > a.boot {
		// The directory's lock proves that the earlier process is gone, and its lease with it.
		*a = account{boot: origin.GetBoot(), overdue: a.overdue, revoked: a.revoked}
		g.changed.Fire()
	}
	a.origin, a.via = origin, via
	if version > a.reported {
		a.reported = version
		g.changed.Fire()
	}
	return true
}

// Generation returns the generation of a node's catalog, if the node has been heard from.
func (g *Grants) Generation(node ids.Node) (generation uint64, known bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.account(node)
	return a.origin.GetGeneration(), a.via != 0
}

// Holder returns the process that holds a node's lease, or nil if none does or it has not been heard from.
func (g *Grants) Holder(node ids.Node, now time.Time) *clusterpb.Origin {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.account(node); a.expires.After(now) {
		return a.origin
	}
	return nil
}

// HeardFrom says whether this process of a node is the latest to have sent a message, directly or not.
func (g *Grants) HeardFrom(node ids.Node, boot uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.account(node)
	return a.via != 0 && a.boot == boot
}

// Grant gives a lease that counts once the node has the current version. The node need not have it yet,
// or a steady stream of changes would starve it; but it must soon have what a lease required, or one
// that is stuck would hold up every change for ever.
func (g *Grants) Grant(origin *clusterpb.Origin, current ids.Version, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.account(ids.Node(origin.GetNode()))
	if a.boot != origin.GetBoot() || a.revoked > 0 || a.reported < a.offered && now.Sub(a.offeredAt) > catchUpTime {
		return false
	}
	if a.reported >= a.offered {
		a.offered, a.offeredAt = current, now
	}
	a.expires, a.overdue = now.Add(counted), now.Add(counted+Grace)
	return true
}

// Reprieve keeps a node's incarnation from being overdue before a given time.
func (g *Grants) Reprieve(node ids.Node, until time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.account(node); until.After(a.overdue) {
		a.overdue = until
	}
}

// Overdue says whether a node's lease ran out so long ago that its incarnation should end.
func (g *Grants) Overdue(node ids.Node, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return now.After(g.account(node).overdue)
}

// Release records that a process has given up its lease for good.
func (g *Grants) Release(origin *clusterpb.Origin) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.account(ids.Node(origin.GetNode())); a.boot == origin.GetBoot() {
		a.expires, a.offered, a.offeredAt = time.Time{}, ^ids.Version(0), time.Time{}
		g.changed.Fire()
	}
}

// Revoke refuses a node's renewals until restore is called, and says when its lease runs out.
func (g *Grants) Revoke(node ids.Node) (expires time.Time, restore func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.account(node)
	a.revoked++
	return a.expires, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		a.revoked--
	}
}

// Holders counts the valid leases.
func (g *Grants) Holders(now time.Time) (count int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.accounts {
		if a.expires.After(now) {
			count++
		}
	}
	return count
}

// Settled is the highest version, up to current, that every lease holder has.
func (g *Grants) Settled(current ids.Version, now time.Time) ids.Version {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.accounts {
		if a.expires.After(now) {
			current = min(current, a.reported)
		}
	}
	return current
}

// Changed returns a channel that is closed when Settled may have risen, other than by an expiry.
func (g *Grants) Changed() <-chan struct{} { return g.changed.Next() }

// Nudge returns the holders that lack a version, leaving out those returned within the last pause.
func (g *Grants) Nudge(version ids.Version, now time.Time, pause time.Duration) (laggards []Laggard) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for node, a := range g.accounts {
		if a.expires.After(now) && a.reported < version && now.Sub(a.nudged) >= pause {
			a.nudged = now
			laggards = append(laggards, Laggard{Node: node, Via: a.via})
		}
	}
	return laggards
}
