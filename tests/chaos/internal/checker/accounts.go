package checker

import (
	"slices"
	"time"

	"github.com/trefoil-mq/trefoil/tests/chaos/internal/history"
)

// turnsMissed is how often one tenant may be served while another could be. It is far above the one turn
// that a queue allows, because clients read what they were sent at their own pace, and acks take a while.
const turnsMissed = 100

// ordered returns the deliveries from ordered queues, by a field of their publishes.
func (r *run) ordered(by func(*publish) string) (names []string, deliveries map[string][]*delivery) {
	deliveries = map[string][]*delivery{}
	for _, d := range r.deliveries {
		if p := r.byMessage[d.Message]; p != nil && r.queues[d.Queue].Ordered && p.Account != "" {
			if deliveries[by(p)] == nil {
				names = append(names, by(p))
			}
			deliveries[by(p)] = append(deliveries[by(p)], d)
		}
	}
	return names, deliveries
}

// outlived reports whether the queue may have taken a delivery back before this time, unknown to its client.
func (r *run) outlived(d *delivery, at time.Duration) bool {
	c := r.connections[d.Connection]
	return c.ended != never && r.calm(c, at, c.ended) <= lag
}

func (r *run) checkAccounts() {
	accounts, deliveries := r.ordered(func(p *publish) string { return p.Account })
	for _, account := range accounts {
		var previous *delivery
		latest := map[history.Connection]*delivery{}
		for _, d := range deliveries[account] {
			m := d.Message
			if before := latest[m.Publisher]; before != nil && m.Sequence < before.Message.Sequence && r.outlived(d, d.At) {
				continue // The client of a lost node has read it late.
			}
			switch before := latest[m.Publisher]; {
			case previous != nil && previous.settled > d.At && !r.outlived(previous, d.At) && !r.outlived(d, d.At):
				r.report(KeyShared, d.At, "%v of %s came while a consumer had %v", m, account, previous.Message)
			case before == nil || before.Message == m:
			case m.Sequence < before.Message.Sequence:
				r.report(Reordered, d.At, "%v of %s came after %v", m, account, before.Message)
			case !r.ackedBy(place{d.Queue, before.Message}, d.At):
				r.report(Reordered, d.At, "%v of %s came before %v was acknowledged", m, account, before.Message)
			}
			previous, latest[m.Publisher] = d, d
		}
	}
}

func (r *run) ackedBy(at place, by time.Duration) bool {
	return slices.ContainsFunc(r.byPlace[at], func(d *delivery) bool { return d.settlement == history.Acked && d.settled <= by })
}

// checkTenants looks at each time in which a tenant had a confirmed message and none with a consumer.
// Faults are no excuse: a consumer that is stuck with that message soon has all that the other tenants may have out.
func (r *run) checkTenants() {
	tenants, deliveries := r.ordered(func(p *publish) string { return p.Tenant })
	for _, tenant := range tenants {
		var idle time.Duration
		for _, d := range deliveries[tenant] {
			from := max(idle, r.byMessage[d.Message].answered)
			if idle = max(idle, min(d.settled, r.connections[d.Connection].ended)); from >= d.At {
				continue
			}
			for _, other := range tenants {
				if turns := countBefore(deliveries[other], d.At) - countBefore(deliveries[other], from); turns > turnsMissed {
					r.report(Starved, d.At, "%v of %s waited while %s was served %d times", d.Message, tenant, other, turns)
				}
			}
		}
	}
}

func countBefore(deliveries []*delivery, at time.Duration) int {
	n, _ := slices.BinarySearchFunc(deliveries, at, func(d *delivery, at time.Duration) int { return int(d.At - at) })
	return n
}
