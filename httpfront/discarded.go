package httpfront

import (
	"cmp"
	"slices"

	"github.com/trefoil-mq/trefoil/broker/discard"
	"github.com/trefoil-mq/trefoil/internal/jsondoc"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// discarded is the ledger of the whole cluster, as far as the user may see it.
type discarded struct {
	Total       uint64                    `json:"total"`
	ByReason    map[discard.Reason]uint64 `json:"by_reason"`
	Counts      []discardCount            `json:"counts"`
	Unroutable  []unroutableKey           `json:"unroutable"`
	Hidden      int                       `json:"unroutable_hidden"` // keys that the user may not read
	Since       int64                     `json:"since"`             // when the node that started last began to count
	Losses      []acceptedLoss            `json:"accepted_losses"`
	Unreachable []string                  `json:"unreachable"`
}

type discardCount struct {
	VHost  text.Name      `json:"vhost"`
	Kind   discard.Kind   `json:"kind"`
	Name   text.Name      `json:"name"`
	Reason discard.Reason `json:"reason"`
	Count  uint64         `json:"count"`
}

type unroutableKey struct {
	VHost      text.Name  `json:"vhost"`
	Exchange   text.Name  `json:"exchange"`
	Key        text.Name  `json:"routing_key"`
	Headers    table      `json:"headers"`
	Count      uint64     `json:"count"`
	LastAt     int64      `json:"last_at"`
	NearMisses []nearMiss `json:"near_misses"`
}

func (h clusterHandlers) getDiscarded(r *request) (answer, error) {
	queues, ledgers := h.stats.Queues.Now(), h.stats.Discards.Now()
	counts, visible, losses := discard.Counts{}, map[string]bool{}, []acceptedLoss{}
	for _, vhost := range r.vhostsOf() {
		visible[vhost.Name] = true
		for _, q := range h.table.QueuesIn(vhost.Name) {
			counts.AddQueue(q, new(queues.Of(q).Counts))
			losses = append(losses, describeLosses(q)...)
		}
	}
	var recent [][]discard.Key
	var since int64
	for _, ledger := range ledgers {
		recent, since = append(recent, ledger.Recent), max(since, ledger.Since.UnixMilli())
		for line, n := range ledger.Counts {
			if visible[line.VHost] {
				counts[line] += n
			}
		}
	}
	d := describeCounts(counts)
	d.Losses, d.Since = losses, since
	for _, key := range discard.Merge(recent...) {
		switch {
		case !visible[key.VHost]:
		case !r.mayRead(&key):
			d.Hidden++
		case len(d.Unroutable) < discard.MaxRecent:
			d.Unroutable = append(d.Unroutable, describeUnroutable(key))
		}
	}
	for _, member := range h.table.Members() {
		if _, answered := ledgers[member.ID]; !answered {
			d.Unreachable = append(d.Unreachable, member.Name)
		}
	}
	return one(r, d)
}

// mayRead reports whether the user could have bound a queue that got the message. Its key and headers are its content.
func (r *request) mayRead(key *discard.Key) bool {
	rights := r.user.RightsIn(r.table, key.VHost)
	x := r.table.Exchange(key.VHost, key.Exchange)
	direct := x != nil && !x.IsTopic()
	return rights.Allows(topology.Read, cmp.Or(key.Exchange, "amq.default")) && (direct || rights.AllowsTopic(topology.Read, key.Exchange, key.RoutingKey))
}

// describeCounts puts the largest first.
func describeCounts(counts discard.Counts) discarded {
	d := discarded{ByReason: map[discard.Reason]uint64{}, Counts: []discardCount{}, Unroutable: []unroutableKey{}, Unreachable: []string{}}
	for _, reason := range discard.Reasons() {
		d.ByReason[reason] = 0
	}
	for line, n := range counts {
		d.Total += n
		d.ByReason[line.Reason] += n
		d.Counts = append(d.Counts, discardCount{text.Name(line.VHost), line.Kind, text.Name(line.Name), line.Reason, n})
	}
	slices.SortFunc(d.Counts, func(a, b discardCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Reason, b.Reason))
	})
	return d
}

func describeUnroutable(key discard.Key) unroutableKey {
	described := unroutableKey{
		VHost: text.Name(key.VHost), Exchange: text.Name(key.Exchange), Key: text.Name(key.RoutingKey),
		Headers: jsondoc.FromTable(decodeFields(key.Headers)), Count: key.Count, LastAt: key.LastAt.UnixMilli(), NearMisses: []nearMiss{},
	}
	for _, miss := range key.NearMisses {
		binding := describeRouteBinding(topology.Binding{
			Source: miss.Source, Destination: miss.Destination, ToExchange: miss.ToExchange, Key: miss.Key,
			Arguments: decodeFields(miss.Arguments),
		})
		described.NearMisses = append(described.NearMisses, nearMiss{binding, miss.Differences, miss.Detail})
	}
	return described
}
