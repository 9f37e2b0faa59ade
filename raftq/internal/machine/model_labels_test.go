package machine

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/queue"
)

// The model's keys, tenants and parked messages.

func (q *model) all() []*modelMessage {
	return slices.Concat(q.ready, q.delayed, q.held, q.letters, q.parked)
}

func (q *model) labelling() bool { return q.unlabelled != unlabelled{} }

func (q *model) keyed(m *modelMessage) bool { return m.key != "" && !q.labelling() }

func (q *model) shared() bool { return q.settings.ShareBy != "" && !q.labelling() }

func (q *model) join(m *modelMessage) {
	if q.keyed(m) && m.turn == 0 {
		q.joined++
		m.turn = q.joined
	}
}

// waiting returns the messages of the backlog that are not their key's first, or whose key is held.
func (q *model) waiting() map[*modelMessage]bool {
	if q.settings.OrderBy == "" {
		return nil
	}
	first, waiting := map[string]int{}, map[*modelMessage]bool{}
	for _, m := range slices.Concat(q.delayed, q.held, q.letters, q.parked) {
		if m.turn > 0 {
			first[m.key] = -1
		}
	}
	for _, m := range q.ready {
		first[m.key] = min(cmp.Or(first[m.key], m.turn), m.turn)
	}
	for _, m := range q.ready {
		if m.turn != first[m.key] {
			waiting[m] = true
		}
	}
	return waiting
}

func (q *model) label(m *modelMessage) {
	values := map[string]string{"routing-key": m.routingKey, "header:h": m.header}
	m.key, m.tenant = values[string(q.settings.OrderBy)], values[string(q.settings.ShareBy)]
}

// keyIsFree is for a new message.
func (q *model) keyIsFree(m *modelMessage) bool {
	return !slices.ContainsFunc(q.all(), func(other *modelMessage) bool { return other.key == m.key && other.turn > 0 })
}

func (q *model) withConsumers() []*modelMessage {
	return slices.DeleteFunc(slices.Clone(q.held), func(m *modelMessage) bool { return m.taken })
}

func byTenant(messages []*modelMessage) map[string][]*modelMessage {
	all := map[string][]*modelMessage{}
	for _, m := range messages {
		all[m.tenant] = append(all[m.tenant], m)
	}
	return all
}

// meet follows a message into the backlog. A tenant that had nothing joins at the back.
func (q *model) meet(m *modelMessage) {
	if !q.shared() {
		return
	}
	if same := func(other *modelMessage) bool { return other.tenant == m.tenant }; !slices.ContainsFunc(q.ready, same) && !slices.ContainsFunc(q.withConsumers(), same) {
		q.toTheBack(m.tenant)
	}
}

func (q *model) toTheBack(tenant string) {
	q.turns = append(slices.DeleteFunc(q.turns, func(other string) bool { return other == tenant }), tenant)
}

func (q *model) hasRoom(tenant string) bool {
	limit := q.settings.ShareLimit
	return !q.shared() || !limit.Set || uint64(len(byTenant(q.withConsumers())[tenant])) < limit.Value
}

// next returns the message to deliver next, or nil.
func (q *model) next() *modelMessage {
	turns, waiting := q.turns, q.waiting()
	if !q.shared() {
		turns = []string{""}
	}
	for _, tenant := range turns {
		at := slices.IndexFunc(q.ready, func(m *modelMessage) bool { return m.tenant == tenant && !waiting[m] })
		if at >= 0 && q.hasRoom(tenant) && !q.labelling() {
			return q.ready[at]
		}
	}
	return nil
}

// victim returns the message that a length limit drops.
func (q *model) victim() *modelMessage {
	if q.settings.OrderBy == "" && q.settings.ShareBy == "" {
		return q.ready[0]
	}
	size := bodyBytes
	if limit := q.settings.MaxLength; limit.Set && uint64(len(q.ready)) > limit.Value {
		size = func(messages []*modelMessage) uint64 { return uint64(len(messages)) }
	}
	var largest []*modelMessage
	for tenant, messages := range byTenant(q.ready) {
		if largest == nil || cmp.Or(cmp.Compare(size(messages), size(largest)), cmp.Compare(digestOf([]byte(largest[0].tenant)), digestOf([]byte(tenant)))) > 0 {
			largest = messages
		}
	}
	return slices.MinFunc(largest, byDue)
}

func (q *model) relabel(item testItem) {
	for _, m := range q.all() {
		m.key, m.tenant, m.turn = "", "", 0
	}
	if q.unlabelled = (unlabelled{}); len(q.all()) > 0 && (q.settings.OrderBy != "" || q.settings.ShareBy != "") {
		q.unlabelled = unlabelled{version: item.version, upTo: item.at}
	}
	q.turns = nil
}

func (q *model) takeLabels(item testItem) {
	if c := item.labels.covered; !q.labelling() || c.version != q.unlabelled.version || c.after != q.unlabelled.after {
		return
	}
	for _, m := range item.labelled {
		q.label(m)
	}
	if q.unlabelled.after = item.labels.covered.upTo; q.unlabelled.after == q.unlabelled.upTo {
		q.unlabelled = unlabelled{}
		q.arrange()
	}
}

// arrange begins the keys and the turns anew.
func (q *model) arrange() {
	holders := slices.Concat(q.held, q.parked,
		slices.DeleteFunc(slices.Clone(q.delayed), func(m *modelMessage) bool { return m.Returns == 0 }),
		slices.DeleteFunc(slices.Clone(q.letters), func(m *modelMessage) bool { return m.reason != queue.Rejected && m.reason != queue.OverDeliveryLimit }))
	slices.SortFunc(holders, byArrival)
	held, ready := q.withConsumers(), slices.SortedFunc(slices.Values(q.ready), byDue)
	for _, m := range q.all() {
		m.turn = 0
	}
	for _, m := range ready {
		for ; len(holders) > 0 && holders[0].ID < m.ID; holders = holders[1:] {
			q.join(holders[0])
		}
		q.join(m)
	}
	for _, m := range holders {
		q.join(m)
	}
	slices.SortStableFunc(held, func(a, b *modelMessage) int { return cmp.Compare(a.holder.id.Node, b.holder.id.Node) })
	q.turns = nil
	for _, m := range slices.Concat(held, ready) {
		if !slices.Contains(q.turns, m.tenant) {
			q.turns = append(q.turns, m.tenant)
		}
	}
}

// labelsItem answers the next request, of up to n messages.
func (q *model) labelsItem(n int) testItem {
	item := testItem{kind: itemLabels, labels: LabelRequest{settings: q.settings, covered: q.unlabelled}}
	for _, m := range slices.SortedFunc(slices.Values(q.all()), byArrival) {
		if m.ID <= q.unlabelled.after || m.ID > q.unlabelled.upTo {
			continue
		}
		if len(item.labelled) == n {
			item.labels.covered.upTo = m.ID - 1
			break
		}
		item.labelled, item.labels.Messages = append(item.labelled, m), append(item.labels.Messages, queue.Delivery{ID: m.ID, Size: m.Size})
	}
	return item
}

func (q *model) park(m *modelMessage, reason queue.Reason) {
	m.parked, m.reason, m.due, m.deadline, m.holder = true, reason, m.arrived, modelNever, nil
	q.join(m)
	q.parked = append(q.parked, m)
}

// allParked includes those that are being replayed.
func (q *model) allParked() []*modelMessage {
	return slices.DeleteFunc(slices.Concat(q.parked, q.held), func(m *modelMessage) bool { return !m.parked })
}

func (q *model) unpark(s *modelSender, c testCommand) (reply Event) {
	for _, m := range slices.Clone(q.parked) {
		if slices.Contains(c.messages, m.ID) && (q.settings.Overflow != queue.DropHead || !q.overLimit(slices.Concat(q.ready, q.delayed, []*modelMessage{m}))) {
			q.list(s, m)
			drop(&q.parked, m)
			m.parked, m.Returns, m.Unfailed, m.Redelivered = false, 0, 0, true
			q.usedAt, q.hadConsumer = q.now, len(q.consumers) > 0
			q.enqueue(m)
			reply.Count++
		}
	}
	return reply
}

func drop(list *[]*modelMessage, m *modelMessage) *modelMessage {
	at := slices.Index(*list, m)
	*list = slices.Delete(*list, at, at+1)
	return m
}

func (q *model) countLabels(c *queue.Counts) {
	keys := map[string]bool{}
	for _, m := range q.all() {
		if m.turn > 0 {
			keys[m.key] = true
		}
	}
	c.Waiting = uint64(len(q.waiting()))
	if c.Keys, c.Labelling = uint64(len(keys)), q.labelling(); q.shared() {
		c.Tenants = uint64(len(byTenant(slices.Concat(q.ready, q.withConsumers()))))
	}
}
