package httpfront

import (
	"slices"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// risk is what the loss of one node or zone would stop, on top of what is down already.
type risk struct {
	Kind string `json:"kind"` // node or zone
	Name string `json:"name"`
	// Cluster means that the catalog would lose its majority, and with it every queue.
	Cluster  bool        `json:"stops_cluster"`
	Queues   int         `json:"stops_queues"`
	Examples []queueName `json:"examples,omitempty"`

	nodes []ids.Node
}

type risks []*risk

func risksOf(members []cluster.MemberStatus, running stats.Nodes) (all risks) {
	var zones risks
	var voters int
	var working []ids.Node
	for _, member := range members {
		if member.Voter {
			voters++
		}
		if running[member.ID] == nil {
			continue
		}
		if member.Voter {
			working = append(working, member.ID)
		}
		all = append(all, &risk{Kind: "node", Name: member.Name, nodes: []ids.Node{member.ID}})
		if i := slices.IndexFunc(zones, func(zone *risk) bool { return zone.Name == member.Zone }); i >= 0 {
			zones[i].nodes = append(zones[i].nodes, member.ID)
		} else if member.Zone != "" {
			zones = append(zones, &risk{Kind: "zone", Name: member.Zone, nodes: []ids.Node{member.ID}})
		}
	}
	all = append(zones, all...)
	for _, r := range all {
		r.Cluster = r.stops(working, voters/2+1)
	}
	return all
}

// stops reports whether a group has a majority now, and would not then.
func (r *risk) stops(working []ids.Node, majority int) bool {
	left := 0
	for _, node := range working {
		if !slices.Contains(r.nodes, node) {
			left++
		}
	}
	return len(working) >= majority && left < majority
}

func (all risks) addQueue(q *topology.Queue, state stats.Queue, visible bool) {
	if q.Exclusive() { // It goes with its client's node in any case.
		return
	}
	// While a replica moves, both of its copies have a vote for a moment.
	moving := len(q.Replicas) > q.Size() && len(state.Online) > len(q.Replicas)/2
	for _, r := range all {
		if r.stops(state.Voting, state.Majority) || moving && r.stops(state.Online, len(q.Replicas)/2+1) {
			if r.Queues++; visible && len(r.Examples) < namedQueues {
				r.Examples = append(r.Examples, queueName{text.Name(q.Name), text.Name(q.VHost)})
			}
		}
	}
}

func (all risks) harmful() []*risk {
	return slices.DeleteFunc(append(risks{}, all...), func(r *risk) bool { return !r.Cluster && r.Queues == 0 })
}
