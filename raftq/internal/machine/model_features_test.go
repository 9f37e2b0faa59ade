package machine

import (
	"cmp"
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The model's delays, retries, deduplication and browsing.

type modelKey struct {
	key queue.Key
	at  int64
}

func byDue(a, b *modelMessage) int { return cmp.Or(cmp.Compare(a.due, b.due), byArrival(a, b)) }

func (q *model) dueAt(meta queue.Meta) int64 {
	switch {
	case meta.Delay == 0:
		return q.now
	case meta.DelayIsTime:
		return q.now + max(int64(meta.Delay)-q.wall, 0)
	}
	return q.now + int64(meta.Delay) + 1
}

func (q *model) releaseDue() {
	for _, m := range slices.SortedFunc(slices.Values(q.delayed), byDue) {
		if m.due > q.now {
			return
		}
		drop(&q.delayed, m)
		lastChance := m.Returns == 0 && m.deadline == m.due && q.choose() != nil && !q.labelling() && q.keyIsFree(m) && q.hasRoom(m.tenant)
		if m.deadline <= q.now && !lastChance {
			q.die(m, queue.Expired)
		} else {
			if m.Returns > 0 {
				m.due = m.arrived
			}
			q.enqueue(m)
			q.dispatch()
			q.shorten()
		}
		q.dispatch()
	}
}

func (q *model) postpone(m *modelMessage, how queue.Settlement) {
	s := q.settings
	if how == queue.Requeue && !s.RetryFailed || how == queue.Return && !s.RetryReturned {
		return
	}
	pause := float64(s.RetryMin.Value) * float64(m.Returns)
	if s.RetryMultiplier.Set {
		pause = float64(s.RetryMin.Value) * math.Pow(float64(s.RetryMultiplier.Value), float64(m.Returns-1))
	}
	if s.RetryMax.Set {
		pause = min(pause, float64(s.RetryMax.Value))
	}
	m.due = min(q.now+int64(min(pause, 315_360_000_000))+1, m.deadline)
}

func (q *model) forgetKeys() {
	extract(&q.keys, func(k modelKey) bool { return q.later(k.at, q.settings.DeduplicationTTL) < q.now })
	q.keys = q.keys[max(len(q.keys)-int(q.settings.DeduplicationSize), 0):]
}

func (q *model) list(s *modelSender, m *modelMessage) {
	e := Event{Kind: Listed, Delivery: m.Delivery, State: q.state(m, q.waiting()), Age: uint64(q.now - m.arrived), DueIn: uint64(max(m.due-q.now, 0))}
	if e.State == queue.Parked {
		e.Reason = m.reason
	}
	s.tell(e)
}

func (q *model) state(m *modelMessage, waiting map[*modelMessage]bool) queue.State {
	switch {
	case m.holder != nil:
		return queue.Unacknowledged
	case m.due > q.now:
		return queue.Delayed
	case m.parked:
		return queue.Parked
	case waiting[m]:
		return queue.Waiting
	}
	return queue.Ready
}

func (q *model) browse(s *modelSender, c testCommand) Event {
	all, waiting := slices.Concat(q.ready, q.delayed, q.held, q.parked), q.waiting()
	extract(&all, func(m *modelMessage) bool { return m.ID <= c.after || q.state(m, waiting)&c.states == 0 })
	slices.SortFunc(all, byArrival)
	for i, m := range all {
		if i == int(c.options.Limit) {
			return Event{Count: (c.id.Index() + 1) << 20}
		}
		q.list(s, m)
	}
	return Event{}
}

func (q *model) removeOrTake(s *modelSender, c testCommand) Event {
	named := func(m *modelMessage) bool { return slices.Contains(c.messages, m.ID) }
	all := slices.Concat(extract(&q.ready, named), extract(&q.delayed, named), extract(&q.parked, named))
	slices.SortFunc(all, byArrival)
	for _, m := range all {
		if c.op == opRemove {
			q.totals.Discarded[queue.Removed]++
		} else {
			q.list(s, m)
			if q.hold(s, m, true); m.parked {
				q.usedAt, q.hadConsumer = q.now, len(q.consumers) > 0
			}
		}
	}
	return Event{Count: uint64(len(all))}
}
