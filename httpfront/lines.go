package httpfront

import (
	"github.com/trefoil-mq/trefoil/broker"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// queueLines has a null for what the queue does not do.
type queueLines struct {
	Keys    *ranking `json:"keys"`
	Tenants *ranking `json:"tenants"`
}

type ranking struct {
	By      text.Name  `json:"by"`
	Count   uint64     `json:"count"`
	Largest []lineInfo `json:"largest"`
	Blocked []lineInfo `json:"longest_blocked"`
}

type lineInfo struct {
	Name       *text.Name   `json:"name"` // null for the messages without a tenant
	Messages   uint64       `json:"messages"`
	BlockedFor *uint64      `json:"blocked_for"`
	Holders    []holderInfo `json:"holders"`
}

type holderInfo struct {
	State    string           `json:"state"`
	Messages uint64           `json:"messages"`
	Oldest   broker.MessageID `json:"id,string"`
	Node     string           `json:"node,omitempty"`
	Consumer *consumerInfo    `json:"consumer,omitempty"`
}

// lineView names the messages and the consumers of one queue.
type lineView struct {
	publicID  func(queue.MessageID) broker.MessageID
	nodes     nodeNames
	consumers map[queue.Consumer]*consumerInfo
}

func (h queueHandlers) getLines(r *request) (answer, error) {
	var q *topology.Queue
	view := lineView{nodes: namesOf(h.table), consumers: map[queue.Consumer]*consumerInfo{}}
	err := r.asClient(func(client *broker.Conn) (err error) {
		q, view.publicID, err = client.Source(r.ctx, r.name("queue"))
		return err
	})
	if err != nil {
		return answer{}, err
	}
	settings := &q.Behaviour.Settings
	if settings.OrderBy == "" && settings.ShareBy == "" {
		return one(r, queueLines{})
	}
	lines, counts, ok := h.stats.Lines(q)
	if !ok {
		return answer{}, unavailable("no replica of the queue answers")
	}
	for _, c := range h.consumersOf(q, h.clients().viewClients(r)) {
		view.consumers[c.id] = &c
	}
	return one(r, queueLines{view.rank(settings.OrderBy, counts.Keys, lines.Keys), view.rank(settings.ShareBy, counts.Tenants, lines.Tenants)})
}

func (v *lineView) rank(by message.Selector, count uint64, r queue.Ranking) *ranking {
	if by == "" {
		return nil
	}
	return &ranking{By: text.Name(by), Count: count, Largest: v.describe(r.Largest), Blocked: v.describe(r.Blocked)}
}

func (v *lineView) describe(lines []queue.Line) []lineInfo {
	all := []lineInfo{}
	for _, line := range lines {
		info := lineInfo{Name: nameOrNull(line.Name), Messages: line.Messages, Holders: []holderInfo{}}
		if line.Blocked {
			info.BlockedFor = &line.StillFor
		}
		for _, h := range line.Holders {
			holder := holderInfo{State: stateNames[h.State], Messages: h.Messages, Oldest: v.publicID(h.Oldest)}
			switch h.State {
			case queue.Unacknowledged:
				holder.Node, holder.Consumer = v.nodes.of(h.Consumer.Sender.Node), v.consumers[h.Consumer]
			case queue.Forwarding:
				holder.State = "dead_letter"
			}
			info.Holders = append(info.Holders, holder)
		}
		all = append(all, info)
	}
	return all
}
