package httpapi

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/stats"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// status says whether the cluster is healthy, and if not what is wrong. RabbitMQ has no such route.
type status struct {
	Healthy     bool         `json:"healthy"`
	ClusterName text.Name    `json:"cluster_name"`
	Node        string       `json:"node"`
	Version     string       `json:"version"`
	Nodes       []nodeStatus `json:"nodes"`
	Totals      statusTotals `json:"totals"`
	Problems    []problem    `json:"problems"`
}

type nodeStatus struct {
	Name          string `json:"name"`
	State         string `json:"state"`
	Voter         bool   `json:"voter"`
	Leader        bool   `json:"leader"`
	Replicas      int    `json:"replicas"`
	Leads         int    `json:"leads"`
	Connections   uint64 `json:"connections"`
	Uptime        int64  `json:"uptime"`
	MemoryUsed    uint64 `json:"mem_used"`
	MemoryLimit   uint64 `json:"mem_limit"`
	DiskFree      uint64 `json:"disk_free"`
	DiskFreeLimit uint64 `json:"disk_free_limit"`
}

type statusTotals struct {
	Queues      int    `json:"queues"`
	Messages    uint64 `json:"messages"`
	Connections uint64 `json:"connections"`
	Consumers   uint64 `json:"consumers"`
}

type problem struct {
	Severity severity  `json:"severity"`
	Kind     string    `json:"kind"`
	Summary  text.Name `json:"summary"`
	Remedy   string    `json:"remedy"`
}

type severity string

const (
	critical severity = "critical" // clients are held up now
	warning  severity = "warning"
)

func (s *status) report(level severity, kind, remedy, format string, args ...any) {
	s.Problems = append(s.Problems, problem{level, kind, text.Name(fmt.Sprintf(format, args...)), remedy})
}

func (a *API) getStatus(r *request) (answer, error) {
	running, queues, view := a.stats.Nodes.Now(), a.stats.Queues.Now(), a.config.Cluster.Status()
	s := &status{
		ClusterName: text.Name(a.table.ClusterName()), Node: a.nodeNames().of(view.Self), Version: a.config.Version, Problems: []problem{},
	}
	for _, member := range view.Members {
		s.addNode(member, running[member.ID], member.ID == view.Leader)
	}
	a.addQueues(r, s, queues, running)
	slices.SortStableFunc(s.Problems, func(a, b problem) int { return cmp.Compare(a.Severity, b.Severity) })
	s.Healthy = len(s.Problems) == 0
	return one(r, s)
}

func (s *status) addNode(member cluster.MemberStatus, n *stats.Node, leader bool) {
	row := nodeStatus{Name: member.Name, State: "running", Voter: member.Voter, Leader: leader, Replicas: member.Replicas, Leads: member.Leads}
	switch {
	case n == nil:
		row.State = "down"
		s.report(warning, "node_down", "start it, or run `trefoil remove` if it is gone for good", "node %s does not answer", member.Name)
	case member.Leaving:
		row.State = "leaving"
		s.report(warning, "node_leaving", "wait until it has handed over its replicas", "node %s is being removed", member.Name)
	case member.Draining:
		row.State = "draining"
		s.report(warning, "node_drained", "run `trefoil resume` when its maintenance is over", "node %s is drained", member.Name)
	}
	if n != nil {
		row.Connections, row.Uptime = n.Clients.Connections(), n.Uptime.Milliseconds()
		row.MemoryUsed, row.MemoryLimit, row.DiskFree, row.DiskFreeLimit = n.Usage.MemoryUsed, n.Usage.MemoryLimit, n.Usage.DiskFree, n.Usage.DiskFreeLimit
		s.Totals.Connections += row.Connections
		s.examine(member.Name, n)
	}
	s.Nodes = append(s.Nodes, row)
}

func (s *status) examine(name string, n *stats.Node) {
	if !n.Leased {
		s.report(critical, "no_majority", "start the nodes that are down, and check the network between them",
			"node %s cannot reach a majority of the cluster, so it accepts no messages", name)
	}
	if n.Usage.MemoryAlarm {
		s.report(critical, "memory_alarm", "drain queues, or give it more memory", "node %s is low on memory, so all publishers are blocked", name)
	}
	if n.Usage.DiskAlarm {
		s.report(critical, "disk_alarm", "drain queues, or free some space", "node %s is low on disk, so all publishers are blocked", name)
	}
	if lost := n.Replicas.BodiesLost; lost > 0 {
		s.report(warning, "messages_lost", "read its log, and check the disks",
			"messages of which node %s has found no good copy since it started: %d", name, lost)
	}
}

// queueGroup counts the queues that have one problem, and names one that the user may see.
type queueGroup struct {
	count   int
	example string
}

func (a *API) addQueues(r *request, s *status, queues stats.Queues, running stats.Nodes) {
	var unavailable, copying queueGroup
	for _, vhost := range a.table.VHosts() {
		for _, q := range a.table.QueuesIn(vhost.Name) {
			state := queues.Of(q)
			s.Totals.Queues++
			s.Totals.Messages += state.Counts.Messages()
			s.Totals.Consumers += state.Counts.Consumers
			waitsForCopy := func(replica topology.Replica) bool {
				return running[replica.Node] != nil && !slices.Contains(state.Online, replica.Node)
			}
			if state.State != stats.Running {
				unavailable.add(q, a.mayEnter(r, q.VHost))
			} else if slices.ContainsFunc(q.Replicas, waitsForCopy) {
				copying.add(q, a.mayEnter(r, q.VHost))
			}
		}
	}
	if unavailable.count > 0 {
		s.report(critical, "queues_unavailable", "start the nodes that are down",
			"queues without a majority of their replicas: %d%s", unavailable.count, unavailable.example)
	}
	if copying.count > 0 {
		s.report(warning, "queues_copying", "wait for it before you stop another node",
			"queues with a replica that is still being filled: %d%s", copying.count, copying.example)
	}
}

func (g *queueGroup) add(q *topology.Queue, visible bool) {
	if g.count++; g.example == "" && visible {
		g.example = fmt.Sprintf(", such as '%s' in vhost '%s'", q.Name, q.VHost)
	}
}
