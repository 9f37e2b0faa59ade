package stats

import (
	"cmp"
	"maps"
	"slices"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Queues is what the replicas that answered know of their queues.
type Queues struct {
	reported  map[ids.Queue]*reported
	answered  map[ids.Node]bool
	connected []ids.Node // answered or not
}

type reported struct {
	learning  []ids.Node // those of the filled that have no vote yet
	freshest  *queue.Report
	filled    []ids.Node // in order
	filling   []ids.Node
	halted    []ids.Node
	undecided bool
}

// Queue is the state of one queue.
type Queue struct {
	// Report is the freshest. It is zero for a queue that is too new to have one, or is Down.
	queue.Report
	// Counted is false if no replica has said what the queue holds.
	Counted bool
	// Online are its replicas on reachable nodes, less those that still wait for their copy.
	Online []ids.Node
	// Voting are those of them that have a vote, and Majority is how many it needs.
	Voting   []ids.Node
	Majority int
	// Speaker is the one node whose metrics include the queue: its leader, if that is online.
	Speaker ids.Node
	// Stopped are its replicas that have met an entry which they cannot apply.
	Stopped []ids.Node
	State   State
}

// State says whether a queue can work.
type State string

// The states. All but the last are RabbitMQ's.
const (
	Running  State = "running"
	Minority State = "minority" // too few replicas are online to confirm or deliver
	Down     State = "down"     // none answers, so its counts are unknown
	// AwaitingDecision may lack confirmed messages, and goes on only when a person has accepted that.
	AwaitingDecision State = "awaiting_decision"
)

// Queue is Queues.Trend for one queue, at a cost that hardly depends on how many there are.
func (c *Collector) Queue(id ids.Queue) Trend[Queues] {
	return c.Queues.narrowTrend(func() Queues { return c.gatherQueues(id) })
}

// rankedLines is how many keys or tenants are shown by each measure, and how many holders of each.
const rankedLines = 10

// Lines asks the replica that speaks for a queue about its keys and tenants.
func (c *Collector) Lines(q *topology.Queue) (_ queue.Lines, _ queue.Counts, ok bool) {
	state := c.gatherQueues(q.ID).Of(q)
	if !state.Counted {
		return queue.Lines{}, queue.Counts{}, false
	}
	lines, err := ask[queue.Lines](c, state.Speaker, question{Subject: aboutLines, Queue: q.ID})
	return lines, state.Counts, err == nil || state.Applied == 0 // A queue that is too new to have a copy is empty.
}

// gatherQueues asks about one queue, or about all if only is zero.
func (c *Collector) gatherQueues(only ids.Queue) Queues {
	answers := askAll[[]queue.Report](c, question{Subject: aboutQueues, Queue: only})
	return mergeReports(answers, c.config.Mesh.Peers())
}

func (c *Collector) reports(only ids.Queue) []queue.Report {
	if only == 0 {
		return c.config.Replicas.Reports()
	}
	if report, ok := c.config.Replicas.Report(only); ok {
		return []queue.Report{report}
	}
	return nil
}

func mergeReports(answers map[ids.Node][]queue.Report, connected []ids.Node) Queues {
	all := Queues{connected: connected, reported: map[ids.Queue]*reported{}, answered: map[ids.Node]bool{}}
	for _, node := range slices.Sorted(maps.Keys(answers)) {
		all.answered[node] = true
		for i := range answers[node] {
			all.add(node, &answers[node][i])
		}
	}
	return all
}

func (all Queues) add(node ids.Node, report *queue.Report) {
	r := all.reported[report.Queue]
	if r == nil {
		r = new(reported)
		all.reported[report.Queue] = r
	}
	r.undecided = r.undecided || report.Undecided
	if report.Halted != "" {
		r.halted = append(r.halted, node)
	}
	if !report.Filled || report.Halted != "" {
		r.filling = append(r.filling, node)
		return
	}
	if r.filled = append(r.filled, node); report.Learner {
		r.learning = append(r.learning, node)
	}
	// Of equals the leader is preferred, because only it knows the lag.
	if r.freshest == nil || report.Applied > r.freshest.Applied || report.Applied == r.freshest.Applied && report.Leader == node {
		r.freshest = report
	}
}

// Of returns the state of a queue from the table, which may be newer than the reports.
func (all Queues) Of(q *topology.Queue) Queue {
	var state Queue
	r := all.reported[q.ID]
	if r == nil {
		r = new(reported)
	}
	if r.freshest != nil {
		state.Report = *r.freshest
	}
	known := false
	for _, replica := range q.Replicas {
		// A founder that has yet to report is about to start, with nothing to catch up on.
		starting := ids.Queue(replica.Epoch) == q.ID && all.answered[replica.Node] && !slices.Contains(r.filling, replica.Node)
		// A node that is only slow to answer still serves its queues, so its last report holds.
		slow := !all.answered[replica.Node] && slices.Contains(all.connected, replica.Node)
		if starting || slow || slices.Contains(r.filled, replica.Node) {
			state.Online, known = append(state.Online, replica.Node), known || !slow
		}
	}
	if state.Voting = state.Online; r.learning != nil {
		state.Voting = slices.DeleteFunc(slices.Clone(state.Online), func(n ids.Node) bool { return slices.Contains(r.learning, n) })
	}
	state.Stopped, state.Counted = r.halted, known
	state.Majority = min(cmp.Or(state.Voters, len(q.Replicas)), len(q.Replicas))/2 + 1
	switch {
	case r.undecided:
		state.State = AwaitingDecision
	case !known:
		state.State = Down
	case len(state.Online) >= state.Majority:
		state.State = Running
	default:
		state.State = Minority
	}
	if !known {
		return state
	}
	if state.Speaker = state.Online[0]; slices.Contains(state.Online, state.Leader) {
		state.Speaker = state.Leader
	}
	return state
}
