package machine

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// Lines ranks the keys and the tenants, n by each measure, with up to n holders each. It leaves out
// their names. The time is the caller's, since a blocked queue gets no entries that would tell it.
func (m *Machine) Lines(n int, unixMs int64) (lines queue.Lines) {
	now := m.clock.now.after(uint64(max(unixMs-m.clock.wall, 0)))
	if m.ready.keys != nil {
		lines.Keys = m.rankKeys(n, now)
	}
	if m.ready.tenants != nil {
		lines.Tenants = m.rankTenants(n, now)
	}
	return lines
}

func (m *Machine) rankKeys(n int, now instant) queue.Ranking {
	ks, held, holding := m.ready.keys, holdings{}, map[digest]message{}
	for msg, by := range m.outside() {
		if msg.turn != 0 && ks.byDigest[msg.key].queued > 0 {
			held.add(msg.key, msg, by)
			holding[msg.key] = *msg
		}
	}
	sample := func(d digest) run {
		if msg, isHeld := holding[d]; isHeld {
			return run{msg.id, msg.size}
		}
		return m.ready.sampleOf(d)
	}
	return rank(n, now, held, sample, func(yield func(contender) bool) {
		for d, k := range ks.byDigest {
			since := k.heldSince - 1
			if k.holders > 0 && k.heldSince == 0 { // It was out before the queue was ordered.
				since = holding[d].arrived
			}
			if k.queued > 0 && !yield(contender{d, k.queued, min(since, now), k.holders > 0}) {
				return
			}
		}
	})
}

// sampleOf returns one of the messages that a key has in the backlog.
func (b *backlog) sampleOf(d digest) run {
	k := b.keys.byDigest[d]
	if k.sample != 0 {
		return run{k.sample, k.sampleSize}
	}
	for _, c := range b.chunks() {
		for msg := range c.all() {
			if msg.key == d {
				k.sample, k.sampleSize = msg.id, msg.size
				return run{msg.id, msg.size}
			}
		}
	}
	return run{}
}

func (m *Machine) rankTenants(n int, now instant) queue.Ranking {
	ts, held := m.ready.tenants, holdings{}
	for msg, by := range m.loose() {
		if t := ts.byDigest[msg.tenant]; by.State == queue.Unacknowledged && t != nil && t.messages > 0 {
			held.add(msg.tenant, msg, by)
		}
	}
	sample := func(d digest) run {
		msg := &ts.byDigest[d].ages.top().head
		return run{msg.id, msg.size}
	}
	return rank(n, now, held, sample, func(yield func(contender) bool) {
		for _, t := range ts.all() {
			if t.messages > 0 && !yield(contender{t.digest, t.messages, t.since, t.willingAt == absent}) {
				return
			}
		}
	})
}

// contender is a key or a tenant that may be ranked.
type contender struct {
	digest   digest
	messages uint64
	since    instant
	blocked  bool
}

func rank(n int, now instant, held holdings, sample func(digest) run, contenders iter.Seq[contender]) queue.Ranking {
	largest := podium{places: n, order: func(a, b contender) int {
		return cmp.Or(cmp.Compare(b.messages, a.messages), cmp.Compare(a.digest, b.digest))
	}}
	blocked := podium{places: n, order: func(a, b contender) int {
		return cmp.Or(cmp.Compare(a.since, b.since), largest.order(a, b))
	}}
	for c := range contenders {
		if largest.offer(c); c.blocked {
			blocked.offer(c)
		}
	}
	describe := func(p podium) (lines []queue.Line) {
		for _, c := range p.best {
			example := sample(c.digest)
			lines = append(lines, queue.Line{
				Sample: queue.Delivery{ID: example.start, Size: example.length}, Messages: c.messages,
				Blocked: c.blocked, StillFor: uint64(now - c.since), Holders: held.of(c.digest, n),
			})
		}
		return lines
	}
	return queue.Ranking{Largest: describe(largest), Blocked: describe(blocked)}
}

// podium keeps the first few of what it is offered, in order.
type podium struct {
	places int
	order  func(a, b contender) int
	best   []contender
}

func (p *podium) offer(c contender) {
	if len(p.best) < p.places || p.order(c, p.best[p.places-1]) < 0 {
		at, _ := slices.BinarySearchFunc(p.best, c, p.order)
		p.best = slices.Insert(p.best[:min(len(p.best), p.places-1)], at, c)
	}
}

// holdings counts the messages of each key or tenant by their state and consumer.
type holdings map[digest]map[queue.Holder]queue.Holder

func (h holdings) add(d digest, msg *message, by queue.Holder) {
	if h[d] == nil {
		h[d] = map[queue.Holder]queue.Holder{}
	}
	sum := cmp.Or(h[d][by], by)
	sum.Messages, sum.Oldest = sum.Messages+1, min(cmp.Or(sum.Oldest, msg.id), msg.id)
	h[d][by] = sum
}

func (h holdings) of(d digest, n int) []queue.Holder {
	all := slices.SortedFunc(maps.Values(h[d]), func(a, b queue.Holder) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Oldest, b.Oldest))
	})
	return all[:min(len(all), n)]
}
