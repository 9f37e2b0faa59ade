package machine

import (
	"maps"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// tenants take turns: of those with messages in their lanes and room for one, the longest unserved is next.
// Messages that name no tenant have the digest zero, and are one tenant together.
type tenants struct {
	byDigest          map[digest]*tenant
	willing           heap[*tenant]
	longest, heaviest heap[*tenant] // all of them, by their messages and by their bytes
	limit             queue.Limit   // on what each may have with consumers
	turns             uint64
	clock             *clock
}

// tenant exists while it has messages in the backlog or with consumers.
type tenant struct {
	tally // in the backlog
	lanes
	digest digest
	held   uint64
	served uint64  // the turn of its latest delivery, or at which it appeared
	since  instant // the time of that turn

	willingAt, longestAt, heaviestAt int32
}

func newTenants(limit queue.Limit, c *clock) *tenants {
	return &tenants{
		byDigest: map[digest]*tenant{}, limit: limit, clock: c,
		willing: heap[*tenant]{
			less:  func(a, b *tenant) bool { return a.served < b.served },
			place: func(t *tenant) *int32 { return &t.willingAt },
		},
		longest: heap[*tenant]{
			less:  longer,
			place: func(t *tenant) *int32 { return &t.longestAt },
		},
		heaviest: heap[*tenant]{
			less:  func(a, b *tenant) bool { return a.bytes > b.bytes || a.bytes == b.bytes && a.digest < b.digest },
			place: func(t *tenant) *int32 { return &t.heaviestAt },
		},
	}
}

func longer(a, b *tenant) bool {
	return a.messages > b.messages || a.messages == b.messages && a.digest < b.digest
}

// all is in no particular order, and is empty for a queue that is not shared.
func (ts *tenants) all() []*tenant {
	if ts == nil {
		return nil
	}
	return ts.longest.items
}

// of returns a message's tenant. A new one joins at the back.
func (ts *tenants) of(msg *message) *tenant {
	if t := ts.byDigest[msg.tenant]; t != nil {
		return t
	}
	ts.turns++
	return ts.add(msg.tenant, ts.turns, ts.clock.now)
}

func (ts *tenants) add(d digest, served uint64, since instant) *tenant {
	t := &tenant{lanes: newLanes(), digest: d, served: served, since: since, willingAt: absent}
	ts.byDigest[d] = t
	ts.longest.push(t)
	ts.heaviest.push(t)
	return t
}

func (ts *tenants) haveRoomFor(msg *message) bool {
	t := ts.byDigest[msg.tenant]
	return t == nil || !exceeds(t.held+1, ts.limit)
}

func (ts *tenants) next() *lanes {
	if ts.willing.len() == 0 {
		return nil
	}
	return &ts.willing.top().lanes
}

func (ts *tenants) largest(byBytes bool) *tenant {
	if byBytes {
		return ts.heaviest.top()
	}
	return ts.longest.top()
}

// delivered sends a message's tenant to the back.
func (ts *tenants) delivered(msg *message) {
	t := ts.of(msg)
	ts.turns++
	t.served, t.since = ts.turns, ts.clock.now
	if t.willingAt != absent {
		ts.willing.fix(t.willingAt)
	}
	ts.hold(msg)
}

func (ts *tenants) hold(msg *message) {
	t := ts.of(msg)
	t.held++
	ts.reconsider(t)
}

func (ts *tenants) settled(msg *message) {
	t := ts.of(msg)
	t.held--
	ts.reconsider(t)
}

// reconsider follows a change in what a tenant has.
func (ts *tenants) reconsider(t *tenant) {
	ts.offerTurn(t)
	if t.messages == 0 && t.held == 0 {
		ts.longest.remove(t.longestAt)
		ts.heaviest.remove(t.heaviestAt)
		delete(ts.byDigest, t.digest)
		return
	}
	ts.longest.fix(t.longestAt)
	ts.heaviest.fix(t.heaviestAt)
	t.findOldest()
}

func (ts *tenants) offerTurn(t *tenant) {
	ts.willing.include(t, t.order.len() > 0 && !exceeds(t.held+1, ts.limit))
}

func (ts *tenants) setLimit(limit queue.Limit) {
	ts.limit = limit
	for _, t := range ts.all() {
		ts.offerTurn(t)
	}
}

func (ts *tenants) trim() {
	if ts != nil {
		ts.byDigest = maps.Collect(maps.All(ts.byDigest))
		ts.willing.trim()
		ts.longest.trim()
		ts.heaviest.trim()
	}
}

// reconsider follows a change in what a message's tenant has in the backlog.
func (b *backlog) reconsider(msg *message) {
	if b.tenants != nil {
		b.tenants.reconsider(b.tenants.of(msg))
	}
}
