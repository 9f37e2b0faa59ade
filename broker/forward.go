package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// forwarded is a dead letter as its dead-letter exchange gets it.
type forwarded struct {
	*message.Stored
	properties   message.View
	history      deaths
	wasRevived   bool
	destinations []*topology.Queue
	cyclic       bool // a destination was left out because it would close a cycle
	// park means that it must stay in its queue: its exchange is missing or closed to it, or it
	// has no destination and nobody asked for the limit that it passed.
	park bool
}

func (b *Broker) routeDeadLetter(source *topology.Queue, l queue.DeadLetter, m *message.Stored) *forwarded {
	f := &forwarded{Stored: m}
	if source.Behaviour.Settings.DeadLetters {
		f.wasRevived = revived(m)
		f.properties, f.history = recordDeath(m, source, l)
		if !b.mayForward(source, f) {
			f.park = true
			return f
		}
		var x *topology.Exchange
		f.destinations, x = b.table.Route(source.VHost, new(routableOf(f.Stored, &f.properties)), nil)
		routed := len(f.destinations)
		f.destinations = slices.DeleteFunc(f.destinations, func(q *topology.Queue) bool { return f.history.closesCycle(q.Name) })
		f.park, f.cyclic = x == nil, len(f.destinations) < routed
		if store := b.table.Queue(source.VHost, topology.RetainedStore); store != nil && x != nil && willOf(source) != "" && m.Retained() {
			f.destinations = append([]*topology.Queue{store}, f.destinations...)
		}
	}
	if len(f.destinations) == 0 && l.Reason == queue.OverDeliveryLimit && source.Behaviour.Settings.ParkOverLimit {
		f.park = true
	}
	return f
}

// mayForward holds a dead letter to the topic permissions of whoever chose its key and its exchange.
// What a policy chose is an operator's word, and binds nobody.
func (b *Broker) mayForward(source *topology.Queue, f *forwarded) bool {
	var declarer string
	_, choseExchange := source.Arguments["x-dead-letter-exchange"]
	if choseExchange && b.rightsOf(source.Declarer, source).LimitsTopics() {
		declarer = source.Declarer
	}
	if source.Behaviour.HasDeadLetterKey {
		f.Author = declarer
	}
	return !slices.ContainsFunc([]string{declarer, f.Author}, func(user string) bool {
		return user != "" && checkPath(b.table, source.VHost, b.rightsOf(user, source), new(routableOf(f.Stored, &f.properties))) != nil
	})
}

func (b *Broker) rightsOf(author string, source *topology.Queue) *topology.Rights {
	user, client := topology.UserOfAuthor(author)
	return cmp.Or(topology.RightsOfAuthor(author, source.VHost), b.table.Rights(user, source.VHost).ForClient(cmp.Or(client, willOf(source))))
}

// willOf returns the id of the client whose will waits in a queue, or "".
func willOf(q *topology.Queue) string {
	if client, is := strings.CutPrefix(q.Name, topology.WillPrefix); is {
		return client
	}
	return ""
}

// leadsBack reports whether the message would return to source, if it died again and again from start on.
func (b *Broker) leadsBack(start, source *topology.Queue, m topology.Routable) bool {
	seen := map[ids.Queue]bool{}
	var follow func(*topology.Queue, topology.Routable) bool
	follow = func(q *topology.Queue, m topology.Routable) bool {
		if q.ID == source.ID || seen[q.ID] || !q.Behaviour.Settings.DeadLetters {
			return q.ID == source.ID
		}
		seen[q.ID], m.Exchange = true, []byte(q.Behaviour.DeadLetterExchange)
		if q.Behaviour.HasDeadLetterKey {
			m.Key, m.ExtraKeys = []byte(q.Behaviour.DeadLetterKey), nil
		}
		next, _ := b.table.Route(q.VHost, &m, nil)
		return slices.ContainsFunc(next, func(q *topology.Queue) bool { return follow(q, m) })
	}
	return follow(start, m)
}
