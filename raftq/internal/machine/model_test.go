package machine

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
)

// model is the queue written the slow and plain way: lists that are searched from end to end.
// It shares no logic with Machine.
type model struct {
	started         bool
	level           format.Level
	now, wall       int64
	coldStart       ids.Version
	version         ids.Version
	settings        queue.Settings
	senders         map[ids.Node]*modelSender // live
	endedUpTo       map[ids.Node]ids.Incarnation
	ready           []*modelMessage // in order of delivery
	delayed         []*modelMessage
	keys            []modelKey      // oldest first
	held            []*modelMessage // in order of arrival
	letters         []*modelMessage // in order of death
	parked          []*modelMessage // in order of parking
	unlabelled      unlabelled
	joined          int
	turns           []string         // tenants, longest unserved first
	consumers       []*modelConsumer // oldest first
	rotation        []*modelConsumer // longest unserved first
	latest          *modelConsumer
	usedAt, retryAt int64
	hadConsumer     bool
	closed          bool
	byRequest       bool
	totals          queue.Counts
	forwarded       uint64
}

type modelSender struct {
	id            ids.Sender
	applied, seen uint64
	events        []Event // all, from the first
}

type modelConsumer struct {
	sender *modelSender
	id     queue.ConsumerID
	queue.ConsumerOptions
	held uint32
}

type modelMessage struct {
	queue.Delivery
	meta                   queue.Meta
	priority               uint8
	arrived, due, deadline int64
	taken, parked          bool
	turn                   int // orders the messages of a key; zero until it joins them
	routingKey, header     string
	key, tenant            string
	reason                 queue.Reason
	diedAt                 int64
	holder                 *modelSender
	consumer               *modelConsumer
}

const modelNever = math.MaxInt64

func newModel() *model {
	return &model{senders: map[ids.Node]*modelSender{}, endedUpTo: map[ids.Node]ids.Incarnation{}}
}

func (q *model) liveSenders() []*modelSender {
	return slices.SortedFunc(maps.Values(q.senders), func(a, b *modelSender) int { return cmp.Compare(a.id.Node, b.id.Node) })
}

// extract removes from a list the items that match, and returns them.
func extract[T any](list *[]T, matches func(T) bool) (taken []T) {
	*list = slices.DeleteFunc(*list, func(item T) bool {
		if matches(item) {
			taken = append(taken, item)
		}
		return matches(item)
	})
	return taken
}

func (q *model) apply(e testEntry) {
	if q.level = max(q.level, e.header.Format); q.started {
		q.now += max(e.header.Now-q.wall, 0)
	}
	if back := q.wall - e.header.Now; !q.started || back < 0 || back > maxSkew {
		q.started, q.wall = true, e.header.Now
	}
	if e.header.ColdStart > q.coldStart {
		q.startCold(e.header.ColdStart)
	}
	q.expire()
	if s := q.senders[e.header.Leader.Node]; s != nil && s.id.Incarnation < e.header.Leader.Incarnation {
		q.end(s)
	}
	q.catchUp()
	q.releaseDue()
	for _, item := range e.items {
		q.applyItem(item)
		q.catchUp()
	}
	q.forward(e.header.Leader)
}

func (q *model) startCold(version ids.Version) {
	q.coldStart, q.usedAt = version, q.now
	transient := func(m *modelMessage) bool { return !m.meta.Persistent && !m.parked && !q.settings.KeepTransient }
	q.totals.Discarded[queue.TransientAtColdStart] += uint64(len(extract(&q.ready, transient)) + len(extract(&q.delayed, transient)) + len(q.unhold(transient)))
	for _, s := range q.liveSenders() {
		if uint64(s.id.Incarnation) < uint64(version) {
			q.end(s)
		}
	}
}

func (q *model) applyItem(item testItem) {
	if item.kind == itemConfigure {
		if item.version > q.version {
			if item.settings.Expires != q.settings.Expires {
				q.usedAt = q.now
			}
			before := q.settings
			if q.version, q.settings = item.version, item.settings; before.OrderBy != q.settings.OrderBy || before.ShareBy != q.settings.ShareBy {
				q.relabel(item)
			}
		}
		return
	}
	if item.kind == itemLabels {
		q.takeLabels(item)
		return
	}
	s := q.sender(item.batch.Sender)
	switch {
	case s == nil:
	case item.kind == itemEndSender:
		q.end(s)
	case item.batch.Sequence == s.applied+1:
		s.applied++
		s.seen = max(s.seen, min(item.batch.EventsSeen, uint64(len(s.events))))
		var publishes uint32
		for _, c := range item.commands {
			if c.op != opPublish {
				q.command(s, c)
			} else {
				if outcome := q.publish(s, c); outcome != queue.Stored {
					s.tell(Event{Kind: NotStored, Sequence: s.applied, Publish: publishes, Outcome: outcome})
				}
				publishes++
			}
			q.catchUp()
		}
	}
}

func (s *modelSender) tell(e Event) {
	if d := &e.Delivery; d.Unfailed > 0 || d.Annotations.Size > 0 {
		s.events = append(s.events, Event{Kind: Remarked, Count: uint64(d.Unfailed), Delivery: queue.Delivery{ID: d.Annotations.ID, Size: d.Annotations.Size}})
		d.Unfailed, d.Annotations = 0, queue.Record{}
	}
	s.events = append(s.events, e)
}

func (q *model) sender(id ids.Sender) *modelSender {
	s := q.senders[id.Node]
	if s != nil && s.id == id {
		return s
	}
	if id.Incarnation <= q.endedUpTo[id.Node] || uint64(id.Incarnation) < uint64(q.coldStart) || s != nil && s.id.Incarnation > id.Incarnation {
		return nil
	}
	if s != nil {
		q.end(s)
		q.catchUp()
	}
	q.senders[id.Node] = &modelSender{id: id}
	return q.senders[id.Node]
}

func (q *model) end(s *modelSender) {
	delete(q.senders, s.id.Node)
	q.endedUpTo[s.id.Node] = s.id.Incarnation
	q.dropConsumers(func(c *modelConsumer) bool { return c.sender == s })
	for _, m := range slices.Clone(q.held) {
		if m.holder != s {
			continue
		}
		if q.unhold(func(other *modelMessage) bool { return other == m }); m.taken {
			q.settle(m, queue.Release)
		} else {
			q.settle(m, queue.Requeue)
		}
	}
	for _, m := range q.letters {
		if m.holder == s {
			m.holder, m.Redelivered = nil, true
		}
	}
}

func (q *model) dropConsumers(matches func(*modelConsumer) bool) []*modelConsumer {
	extract(&q.rotation, matches)
	dropped := extract(&q.consumers, matches)
	if len(dropped) > 0 {
		q.usedAt = q.now
	}
	return dropped
}

func (q *model) unhold(matches func(*modelMessage) bool) []*modelMessage {
	taken := extract(&q.held, matches)
	for _, m := range taken {
		if m.consumer != nil {
			m.consumer.held--
		}
		m.holder, m.consumer = nil, nil
	}
	return taken
}

func (q *model) later(from int64, limit queue.Limit) int64 {
	if !limit.Set || limit.Value > 1<<60 {
		return modelNever
	}
	return from + int64(limit.Value)
}

func (q *model) publish(s *modelSender, c testCommand) queue.Outcome {
	if q.closed {
		return queue.Unroutable
	}
	if c.meta.Annotates != 0 {
		for _, m := range q.held {
			if m.ID == c.meta.Annotates && m.holder == s {
				m.Annotations = queue.Record{ID: c.id, Size: c.size}
			}
		}
		return queue.Stored
	}
	if c.meta.OnlyIfRoom && q.overLimit(slices.Concat(q.ready, q.delayed, []*modelMessage{{meta: c.meta}})) {
		return queue.Refused
	}
	q.totals.Published++
	if slices.ContainsFunc(q.keys, func(k modelKey) bool { return k.key == c.meta.Key }) {
		q.totals.Discarded[queue.Duplicate]++
		return queue.Stored
	}
	due := q.dueAt(c.meta)
	m := &modelMessage{
		Delivery: queue.Delivery{ID: c.id, Size: c.size, Redelivered: c.meta.Redelivered},
		meta:     c.meta,
		priority: min(q.settings.DefaultPriority, q.settings.MaxPriority),
		arrived:  q.now,
		due:      due,
		deadline: min(q.later(due, c.meta.TTL), q.later(due, q.settings.MessageTTL)),
	}
	m.routingKey, m.header = c.routingKey, c.header
	if q.label(m); len(q.parked) > 0 && q.settings.Overflow != queue.DropHead && !c.meta.OnlyIfRoom && q.overLimit(append(slices.Clone(q.parked), m)) {
		q.totals.Discarded[queue.Overflowed]++
		return queue.Congested
	}
	if c.meta.HasPriority {
		m.priority = min(c.meta.Priority, q.settings.MaxPriority)
	}
	if q.settings.Overflow != queue.DropHead && q.overLimit(slices.Concat(q.ready, q.delayed, []*modelMessage{m})) {
		if q.settings.Overflow == queue.RejectPublish {
			q.totals.Discarded[queue.Overflowed]++
		} else {
			q.die(m, queue.Overflowed)
		}
		return queue.Refused
	}
	if c.meta.Key != (queue.Key{}) {
		q.keys = append(q.keys, modelKey{c.meta.Key, q.now})
	}
	q.enqueue(m)
	q.dispatch()
	q.shorten()
	q.expire()
	return queue.Stored
}

func (q *model) enqueue(m *modelMessage) {
	if m.due > q.now {
		if q.delayed = append(q.delayed, m); m.Returns == 0 {
			m.turn = 0
		}
		return
	}
	q.meet(m)
	q.join(m)
	at, _ := slices.BinarySearchFunc(q.ready, m, func(a, b *modelMessage) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), byDue(a, b))
	})
	q.ready = slices.Insert(q.ready, at, m)
}

func bodyBytes(messages []*modelMessage) (sum uint64) {
	for _, m := range messages {
		sum += uint64(m.meta.BodySize)
	}
	return sum
}

func (q *model) overLimit(messages []*modelMessage) bool {
	length, bytes := q.settings.MaxLength, q.settings.MaxLengthBytes
	return length.Set && uint64(len(messages)) > length.Value || bytes.Set && bodyBytes(messages) > bytes.Value
}

func (q *model) shorten() {
	for q.settings.Overflow == queue.DropHead && q.overLimit(q.ready) && !q.labelling() {
		q.die(drop(&q.ready, q.victim()), queue.Overflowed)
	}
	for q.settings.Overflow == queue.DropHead && q.overLimit(q.parked) {
		q.parked = q.parked[1:]
		q.totals.Discarded[queue.Overflowed]++
	}
}

func (q *model) expire() {
	due := extract(&q.ready, func(m *modelMessage) bool { return m.deadline <= q.now })
	slices.SortFunc(due, func(a, b *modelMessage) int {
		return cmp.Or(cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.ID, b.ID))
	})
	for _, m := range due {
		q.die(m, queue.Expired)
	}
}

func (q *model) die(m *modelMessage, reason queue.Reason) {
	if !q.settings.DeadLetters {
		q.totals.Discarded[reason]++
		return
	}
	m.reason, m.diedAt, m.Redelivered = reason, q.wall, m.Redelivered && m.Returns == 0
	if q.letters = append(q.letters, m); reason != queue.Rejected && reason != queue.OverDeliveryLimit {
		m.turn = 0
	}
}

func (q *model) catchUp() {
	q.forgetKeys()
	q.shorten()
	q.dispatch()
	if q.settings.AutoDelete && q.hadConsumer && q.unattended() || q.expiry() <= q.now {
		q.close()
	}
}

func (q *model) unattended() bool {
	return !q.closed && len(q.consumers) == 0 && len(q.letters) == 0 && len(q.allParked()) == 0
}

func (q *model) expiry() int64 {
	if !q.unattended() {
		return modelNever
	}
	return q.later(q.usedAt, q.settings.Expires)
}

func (q *model) close() {
	q.closed = true
	cancelled := q.dropConsumers(func(*modelConsumer) bool { return true })
	slices.SortFunc(cancelled, func(a, b *modelConsumer) int { return cmp.Compare(a.id, b.id) })
	for _, c := range cancelled {
		c.sender.tell(Event{Kind: Cancelled, Consumer: c.id})
	}
	q.totals.Discarded[queue.Deleted] += uint64(len(q.all()))
	q.ready, q.delayed, q.held, q.letters, q.parked, q.retryAt, q.unlabelled = nil, nil, nil, nil, nil, 0, unlabelled{}
}
