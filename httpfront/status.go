package httpfront

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trefoil-mq/trefoil/broker/stats"
	"github.com/trefoil-mq/trefoil/cluster"
	"github.com/trefoil-mq/trefoil/internal/clock"
	"github.com/trefoil-mq/trefoil/internal/format"
	"github.com/trefoil-mq/trefoil/internal/peer"
	"github.com/trefoil-mq/trefoil/internal/text"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// status says whether the cluster is healthy, and if not what is wrong. RabbitMQ has no such route.
type status struct {
	Healthy     bool         `json:"healthy"`
	ClusterName text.Name    `json:"cluster_name"`
	Node        string       `json:"node"`
	Version     string       `json:"version"`
	FormatLevel format.Level `json:"format_level"`
	// FormatPending is what it takes for the level to rise, if this release has a higher one.
	FormatPending string       `json:"format_pending,omitempty"`
	Nodes         []nodeStatus `json:"nodes"`
	Totals        statusTotals `json:"totals"`
	Problems      []problem    `json:"problems"`
	// IfLost lists the nodes and zones whose loss would stop something that works now.
	IfLost []*risk `json:"if_lost"`
}

type nodeStatus struct {
	Name          string `json:"name"`
	Zone          string `json:"zone,omitempty"`
	State         string `json:"state"`
	Release       string `json:"release"`
	Majority      bool   `json:"has_majority"`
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
	notice   severity = "notice" // the cluster counts as healthy all the same
)

func (s *status) report(level severity, kind, remedy, summary string, args ...any) {
	s.Problems = append(s.Problems, problem{level, kind, text.Name(fmt.Sprintf(summary, args...)), remedy})
}

func (h clusterHandlers) getStatus(r *request) (answer, error) {
	running, queues, view := h.stats.Nodes.Now(), h.stats.Queues.Now(), h.cluster.Status()
	s := &status{
		ClusterName: text.Name(h.table.ClusterName()), Node: namesOf(h.table).of(view.Self), Version: h.version, Problems: []problem{},
	}
	if s.FormatLevel = view.Format; view.Format < format.Highest {
		s.FormatPending = view.StepsToFormat(format.Highest)
	}
	for _, member := range view.Members {
		s.addNode(member, running[member.ID], member.ID == view.Leader)
		s.examineHost(member.Name, h.disk(member.ID), h.clockOffset(member.ID))
	}
	risks := risksOf(view.Members, running)
	h.addQueues(r, s, queues, running, risks)
	s.IfLost = risks.harmful()
	s.examineLinks(r, h.stats.Links.Now())
	h.examineClients(r, s, func(*topology.Queue) bool { return true })
	rank := func(p problem) int { return slices.Index([]severity{critical, warning, notice}, p.Severity) }
	slices.SortStableFunc(s.Problems, func(a, b problem) int { return cmp.Compare(rank(a), rank(b)) })
	s.Healthy = len(s.Problems) == 0 || s.Problems[0].Severity == notice
	return one(r, s)
}

func (s *status) addNode(member cluster.MemberStatus, n *stats.Node, leader bool) {
	row := nodeStatus{Name: member.Name, Zone: member.Zone, State: "running", Voter: member.Voter, Leader: leader, Replicas: member.Replicas, Leads: member.Leads}
	row.Release = member.Release.Name
	switch {
	case n == nil:
		row.State = "down"
		s.report(warning, "node_down", fmt.Sprintf("start %s, or run `trefoil remove %[1]s` if it is gone for good", member.Name), "node %s does not answer", member.Name)
	case member.Leaving:
		row.State = "leaving"
		s.report(warning, "node_leaving", "wait until "+member.Name+" has handed over its replicas", "node %s is being removed", member.Name)
	case member.Draining:
		row.State = "draining"
		s.report(warning, "node_drained", fmt.Sprintf("run `trefoil resume %s` when its maintenance is over", member.Name), "node %s is drained", member.Name)
	}
	if n != nil {
		row.Majority = n.Leased
		row.Release, row.Connections, row.Uptime = n.Version, n.Clients.Connections(), n.Uptime.Milliseconds()
		row.MemoryUsed, row.MemoryLimit, row.DiskFree, row.DiskFreeLimit = n.Usage.MemoryUsed, n.Usage.MemoryLimit, n.Usage.DiskFree, n.Usage.DiskFreeLimit
		s.Totals.Connections += row.Connections
		s.examine(member.Name, n)
	}
	s.Nodes = append(s.Nodes, row)
}

func (s *status) examine(name string, n *stats.Node) {
	if !n.Leased {
		s.report(critical, "no_majority", "start the nodes that are down, and check the network between them and "+name,
			"node %s cannot reach a majority of the cluster, so it accepts no messages", name)
	}
	if n.Usage.MemoryAlarm {
		s.report(critical, "memory_alarm", "drain queues, or give "+name+" more memory", "node %s is low on memory, so all publishers are blocked", name)
	}
	if n.Usage.DiskAlarm {
		s.report(critical, "disk_alarm", "drain queues, or free some space on "+name, "node %s is low on disk, so all publishers are blocked", name)
	}
	if by := n.Host.ClaimedBy; by != "" {
		s.report(critical, "wrong_cluster", "consume or purge the queues of "+name+", and it joins that cluster by itself",
			"node %s started empty and founded a cluster, but it belongs to that of node %s, so its publishers are blocked", name, by)
	}
	if n.FileLimit > 0 && n.Host.RefusedSockets > 0 && n.OpenFiles > n.FileLimit/2 {
		s.report(warning, "few_descriptors", "raise the limit on open files of "+name+", or close connections",
			"node %s has %d of its %d files open, and has refused clients: %d", name, n.OpenFiles, n.FileLimit, n.Host.RefusedSockets)
	}
	if lost := n.Replicas.BodiesLost; lost > 0 {
		s.report(warning, "messages_lost", "read the log of "+name+", and check the disks",
			"messages of which node %s has found no good copy since it started: %d", name, lost)
	}
}

func (s *status) examineHost(name string, disk peer.Disk, ahead time.Duration) {
	switch {
	case disk.Withdrawn:
		s.report(warning, "disk_hung", "check the disk of "+name+": it returns by itself when that answers", "the disk of node %s hangs, so the others do its work", name)
	case disk.Hung:
		s.report(critical, "disk_hung", "check the disk of "+name, "the disk of node %s hangs", name)
	case disk.Slow:
		s.report(warning, "disk_slow", "check the disk of "+name+", and what else uses it", "the disk of node %s is very slow", name)
	}
	if direction := "ahead of"; ahead.Abs() > clock.Tolerance {
		if ahead < 0 {
			direction = "behind"
		}
		s.report(warning, "clock_wrong", "check the time service of "+name, "the clock of node %s is %v %s the cluster's, which queues go by",
			name, ahead.Abs().Round(time.Second), direction)
	}
}

// namedQueues is how many queues a problem names.
const namedQueues = 5

// queueGroup counts the queues that have one problem, and names the first that the user may see.
type queueGroup struct {
	count int
	names []string
}

func (h clusterHandlers) addQueues(r *request, s *status, queues stats.Queues, running stats.Nodes, risks risks) {
	var undecided, unavailable, halted, copying, parking, misdirected, fewer, paused queueGroup
	for _, vhost := range h.table.VHosts() {
		visible := r.mayName(vhost.Name)
		if _, limited := vhost.Limits[topology.MaxBytes]; limited && visible && vhost.IsFullAt(queues.BytesOf(h.table.QueuesIn(vhost.Name))) {
			s.report(warning, "vhost_full", "drain its queues, or raise the limit with `trefoil vhosts add NAME --max-bytes SIZE`",
				"vhost '%s' has reached its limit of %d bytes, so its publishers are blocked", vhost.Name, vhost.Limits[topology.MaxBytes])
		}
		for _, q := range h.table.QueuesIn(vhost.Name) {
			state := queues.Of(q)
			s.Totals.Queues++
			s.Totals.Messages += state.Counts.Messages()
			s.Totals.Consumers += state.Counts.Consumers
			waitsForCopy := func(replica topology.Replica) bool {
				return running[replica.Node] != nil && !slices.Contains(state.Online, replica.Node)
			}
			switch {
			case state.State == stats.AwaitingDecision:
				undecided.add(q, visible)
			case state.State != stats.Running:
				unavailable.add(q, visible)
			case len(state.Stopped) == 0 && slices.ContainsFunc(q.Replicas, waitsForCopy):
				copying.add(q, visible)
			}
			if len(state.Stopped) > 0 {
				halted.add(q, visible)
			}
			if state.Counts.Parked > 0 {
				parking.add(q, visible)
			}
			if b := q.Behaviour; b.Settings.DeadLetters && h.table.Exchange(q.VHost, b.DeadLetterExchange) == nil {
				misdirected.addWith(q, visible, fmt.Sprintf(" (exchange '%s')", b.DeadLetterExchange))
			}
			if q.Behaviour.GroupSize > len(s.Nodes) && !q.Exclusive() {
				fewer.add(q, visible)
			}
			if q.Paused {
				paused.add(q, visible)
			}
			risks.addQueue(q, state, visible)
		}
	}
	undecided.report(s, critical, "queues_awaiting_decision",
		"bring a lost copy back, or run `trefoil accept-loss [QUEUE]` to go on from what is left",
		"queues that have lost most of their copies, may lack confirmed messages, and nack publishes")
	unavailable.report(s, critical, "queues_unavailable", "start the nodes that are down"+s.downNodes(), "queues without a majority of their replicas")
	halted.report(s, warning, "replicas_halted", "run the same release on every node: the log of the node concerned says more",
		"queues with a replica that has stopped at an entry which it cannot apply")
	copying.report(s, warning, "queues_copying", "wait for it before you stop another node", "queues with a replica that is still being filled")
	parking.report(s, warning, "queues_parking",
		"see them with `trefoil browse QUEUE --state parked`, then replay or remove them", "queues with parked messages, which are kept and not delivered")
	misdirected.report(s, warning, "queues_without_dead_letter_exchange", "declare the exchange, or correct the policy or argument that names it",
		"queues whose dead-letter exchange does not exist, so that their dead letters are parked")
	paused.report(s, notice, "queues_paused", "run `trefoil queues resume QUEUE` when its consumers may go on", "queues whose deliveries are paused")
	fewer.report(s, notice, "queues_with_fewer_replicas", "add nodes, and the queues gain replicas by themselves",
		"queues that ask for more replicas than the cluster has nodes")
}

func (s *status) downNodes() (list string) {
	for _, n := range s.Nodes {
		if n.State == "down" {
			list += ", " + n.Name
		}
	}
	return strings.Replace(list, ",", ":", 1)
}

func (g *queueGroup) add(q *topology.Queue, visible bool) { g.addWith(q, visible, "") }

func (g *queueGroup) addWith(q *topology.Queue, visible bool, detail string) {
	if g.count++; len(g.names) < namedQueues && visible {
		g.names = append(g.names, fmt.Sprintf("'%s' in vhost '%s'%s", q.Name, q.VHost, detail))
	}
}

func (g *queueGroup) report(s *status, level severity, kind, remedy, summary string) {
	if len(g.names) > 0 {
		s.report(level, kind, remedy, "%s: %d, such as %s", summary, g.count, strings.Join(g.names, ", "))
	} else if g.count > 0 {
		s.report(level, kind, remedy, "%s: %d", summary, g.count)
	}
}
