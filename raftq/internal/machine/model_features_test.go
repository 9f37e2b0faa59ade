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
	due := extract(&q.delayed, func(m *modelMessage) bool { return m.due <= q.now })
	slices.SortFunc(due, byDue)
	for _, m := range due {
		lastChance := m.Returns == 0 && m.deadline == m.due && q.choose() != nil
		if m.deadline <= q.now && !lastChance {
			q.die(m, queue.Expired)
			continue
		}
		if m.Returns > 0 {
			m.due = m.arrived
		}
		q.enqueue(m)
		q.dispatch()
		q.shorten()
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
	state := q.state(m)
	s.tell(Event{Kind: Listed, Delivery: m.Delivery, State: state, Age: uint64(q.now - m.arrived), DueIn: uint64(max(m.due-q.now, 0))})
}

func (q *model) state(m *modelMessage) queue.State {
	switch {
	case m.holder != nil:
		return queue.Unacknowledged
	case m.due > q.now:
		return queue.Delayed
	}
	return queue.Ready
}

func (q *model) browse(s *modelSender, c testCommand) Event {
	all := slices.Concat(q.ready, q.delayed, q.held)
	extract(&all, func(m *modelMessage) bool { return m.ID <= c.after || q.state(m)&c.states == 0 })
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
	all := slices.Concat(extract(&q.ready, named), extract(&q.delayed, named))
	slices.SortFunc(all, byArrival)
	for _, m := range all {
		if c.op == opRemove {
			q.totals.Discarded[queue.Removed]++
		} else {
			q.list(s, m)
			q.hold(s, m, true)
		}
	}
	return Event{Count: uint64(len(all))}
}
