package broker

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/broker/activity"
	"github.com/trefoil-mq/trefoil/internal/errs"
	"github.com/trefoil-mq/trefoil/internal/wake"
)

// registry knows the node's connections, and holds them to its lease, its alarms and their rights.
type registry struct {
	numbers atomic.Uint64
	changed wake.Signal // the lease, the incarnation, the alarm or somebody's rights differ
	// now advances only by ticks, so a pause of the whole process never counts against a client.
	now      atomic.Int64
	unleased atomic.Int64 // how long the node has been without a lease

	publishedByGone tally[clientOfQueue]

	mu       sync.Mutex
	conns    map[*Conn]struct{}
	departed activity.Counters // of connections that have closed
}

const (
	// tick is the resolution of every timeout of a connection.
	tick  = 250 * time.Millisecond
	never = time.Duration(math.MaxInt64)
	// Without a lease, clients are told after blockAfter, which an ordinary election stays under,
	// and are closed after closeAfter so that they move on.
	blockAfter = time.Second
	closeAfter = 15 * time.Second
	// TidyAfter is how soon after activity a connection gives back the buffers that are empty.
	TidyAfter = 5 * time.Second
)

func (r *registry) time() time.Duration { return time.Duration(r.now.Load()) }

func (r *registry) add(c *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns == nil {
		r.conns = map[*Conn]struct{}{}
	}
	r.conns[c] = struct{}{}
}

func (r *registry) remove(c *Conn) {
	final := c.totals()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.departed.Add(&final.Counters)
	delete(r.conns, c)
}

// all returns both at one moment, so that totals never fall.
func (r *registry) all() (present []*Conn, departed activity.Counters) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(r.conns)), maps.Keys(r.conns)), r.departed
}

func (r *registry) supervise(ctx context.Context, cluster Cluster) {
	ticker := time.NewTimer(wake.UntilTick(tick))
	defer ticker.Stop()
	for changed := r.changed.Next(); ; {
		var elapsed time.Duration
		select {
		case <-ctx.Done():
			return
		case <-changed:
			changed = r.changed.Next()
		case <-ticker.C:
			elapsed = tick
			ticker.Reset(wake.UntilTick(tick))
		}
		r.now.Add(int64(elapsed))
		if cluster.Leased() {
			r.unleased.Store(0)
		} else {
			r.unleased.Add(int64(elapsed))
		}
		present, _ := r.all()
		for _, c := range present {
			if c.review(); elapsed > 0 {
				c.signals.tick()
				c.deliveries.tick()
			}
		}
	}
}

// review ends whatever the connection may no longer have, and resumes what waited for the node.
func (c *Conn) review() {
	r := &c.broker.registry
	switch p := c.access.current(); {
	case c.incarnationEnded():
		c.End(ErrIncarnationEnded)
	case p.revoked != nil:
		c.End(p.revoked)
	case time.Duration(r.unleased.Load()) >= closeAfter:
		c.End(ErrNoMajority)
	case c.access.enforced.Swap(p.rights) != p.rights || r.now.Load() >= c.sweepAt.Load():
		c.sweepAt.Store(int64(never))
		for _, ch := range c.channels.all() {
			ch.sweep()
		}
		if c.published.tidy(r.time()) {
			c.remind(r.time() + tallyWindow)
		}
	}
	c.reviewBlocked()
}

// remind has review sweep the channels no later than at.
func (c *Conn) remind(at time.Duration) {
	for due := c.sweepAt.Load(); int64(at) < due && !c.sweepAt.CompareAndSwap(due, int64(at)); {
		due = c.sweepAt.Load()
	}
}

// Connections lists the open connections with their channels and consumers.
func (b *Broker) Connections() []activity.Connection { return b.describeConnections(0) }

// ConnectionsReading lists those that read a stream.
func (b *Broker) ConnectionsReading() []activity.Connection { return b.describeConnections(1) }

func (b *Broker) describeConnections(leastReaders int32) (all []activity.Connection) {
	present, _ := b.registry.all()
	for _, c := range present {
		if c.listed() && c.readers.Load() >= leastReaders {
			all = append(all, c.describe())
		}
	}
	return all
}

// OldLogins lists who has logged in here with an old password that is still valid.
func (b *Broker) OldLogins() []activity.Login { return b.gate.OldLogins() }

// CloseConnections ends the selected connections, and tells them the reason.
func (b *Broker) CloseConnections(selection activity.Selection, reason string) {
	present, _ := b.registry.all()
	for _, c := range present {
		if c.listed() && selection.Includes(c.owner, c.User()) {
			c.End(errs.New(errs.Disconnected, "%s", reason))
		}
	}
}

// Totals counts what the node's clients have done. It visits every channel.
func (b *Broker) Totals() activity.Totals {
	present, departed := b.registry.all()
	totals := activity.Totals{Counters: departed}
	for _, c := range present {
		own := c.totals()
		totals.Add(&own.Counters)
		totals.Consumers, totals.Publishers = totals.Consumers+own.Consumers, totals.Publishers+own.Publishers
	}
	return totals
}

func (c *Conn) listed() bool { return !c.info.Transient && c.Err() == nil }

func (c *Conn) totals() activity.Totals {
	t := c.channels.totals()
	t.ConnectionsOpened, t.Consumers = 1, uint64(c.consumers.Load())
	if c.info.Transient {
		t.ConnectionsOpened, t.ChannelsOpened = 0, 0
	}
	if !c.listed() {
		t.ConnectionsClosed, t.ChannelsClosed, t.Consumers, t.Publishers = t.ConnectionsOpened, t.ChannelsOpened, 0, 0
	}
	return t
}

func (c *Conn) describe() activity.Connection {
	d := c.info.Listing
	d.User, d.VHost, d.Blocked = c.User(), c.vhost, c.Blocked() != ""
	d.OldPassword = c.broker.gate.HasOldPassword(c.access.principal.Load())
	if bytes := c.info.Bytes; bytes != nil {
		d.BytesReceived, d.BytesSent = bytes.Received.Load(), bytes.Sent.Load()
	}
	for _, ch := range c.channels.all() {
		d.Channels = append(d.Channels, ch.describe())
	}
	slices.SortFunc(d.Channels, func(a, b activity.Channel) int { return cmp.Compare(a.Number, b.Number) })
	return d
}
