package raftq

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// historyGroup holds the run history in the log, as a snapshot's metadata. No queue has this id.
	historyGroup ids.Queue = math.MaxUint64 - 1
	// historyWait is how long a starting node waits for every member to say what it has seen of its log.
	historyWait = 2 * time.Second
	// keptRuns and keptSeenRuns bound the record. A peer's report of a run that is forgotten is ignored.
	keptRuns     = 64
	keptSeenRuns = 8
)

// runHistory lets a node find out that its log is an older copy, which nothing in the log can show.
//
// Each process that opens the log is a run, and every message between nodes says how far its sender's
// run has synced. Nodes remember these positions and report them back when they connect. A log
// that ends before a position which a peer has seen has forgotten entries and votes.
type runHistory struct {
	log   *wal.Log
	run   uint64      // the id of this process's run
	fresh atomic.Bool // a report has come since the supervisor last looked

	mu      sync.Mutex
	record  *queuepb.RunHistory
	changed bool // since the record was stored
	reports map[ids.Node][]*queuepb.SeenRun
}

// logState is what peers' reports say of this node's log. A higher one is worse.
type logState int

const (
	current logState = iota
	// displaced: the log is whole, but the node has run on another since it last ran on this one.
	displaced
	// outdated: the log is an older copy.
	outdated
	// outdatedAndUsed: and an earlier run has already served queues from that copy.
	outdatedAndUsed
)

// open loads the record and begins a run.
func (h *runHistory) open(log *wal.Log) {
	h.log, h.run, h.reports = log, rand.Uint64(), map[ids.Node][]*queuepb.SeenRun{}
	h.record = new(queuepb.RunHistory)
	if _, _, stored := log.Group(historyGroup).SnapshotInfo(); proto.Unmarshal(stored, h.record) != nil || len(h.record.Runs) == 0 {
		h.record = &queuepb.RunHistory{Lineage: log.ID()}
	}
	if h.record.Peers == nil {
		h.record.Peers = map[uint64]*queuepb.SeenRuns{}
	}
	run := &queuepb.Run{Id: h.run, Start: uint64(log.Opened())}
	if len(h.record.Runs) > 0 {
		run.Number = h.thisRun().Number + 1
	}
	h.record.Runs = appendBounded(h.record.Runs, run, keptRuns)
	h.changed = true
}

func appendBounded[T any](list []T, item T, most int) []T {
	return append(list[max(0, len(list)+1-most):], item)
}

func (h *runHistory) thisRun() *queuepb.Run { return h.record.Runs[len(h.record.Runs)-1] }

// store writes the record if it has changed. The ticket is zero if it has not.
func (h *runHistory) store() (wal.Ticket, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.changed {
		return 0, nil
	}
	h.changed = false
	return h.log.Group(historyGroup).SaveSnapshot(wal.Snapshot{Index: 1, Term: 1, KeepFrom: 2, Meta: marshal(h.record)})
}

// activate notes that this run is about to serve queues, and forgets the nodes that have left.
func (h *runHistory) activate(first ids.Version, isMember func(ids.Node) bool) error {
	h.mu.Lock()
	h.thisRun().ActiveFrom, h.changed = uint64(first), true
	maps.DeleteFunc(h.record.Peers, func(node uint64, _ *queuepb.SeenRuns) bool { return !isMember(ids.Node(node)) })
	h.mu.Unlock()
	ticket, err := h.store()
	if err != nil {
		return err
	}
	return h.log.Wait(ticket)
}

// beginLineage makes all earlier reports irrelevant, once the node has given up the replicas that they put in doubt.
func (h *runHistory) beginLineage() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.record.Former = appendBounded(h.record.Former, h.record.Lineage, keptSeenRuns)
	h.record.Lineage, h.record.Runs, h.changed = rand.Uint64(), []*queuepb.Run{h.thisRun()}, true
}

// saw follows a peer's run that it has introduced.
func (h *runHistory) saw(node ids.Node, run, position uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if seen := h.record.Peers[uint64(node)].GetRuns(); len(seen) > 0 {
		if last := seen[len(seen)-1]; last.Run.Id == run && last.Position < position {
			last.Position, h.changed = position, true
		}
	}
}

// reportFor returns what to tell a peer. It introduces this run only if that is active, and so on disk.
func (h *runHistory) reportFor(node ids.Node, active bool) *queuepb.RunReport {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := &queuepb.RunReport{Yours: h.record.Peers[uint64(node)].GetRuns()}
	if active {
		t.Mine = &queuepb.SeenRun{Lineage: h.record.Lineage, Run: h.thisRun(), Position: uint64(h.log.Synced())}
	}
	return proto.CloneOf(t)
}

// hear takes a peer's report, and keeps what concerns this node for logState.
func (h *runHistory) hear(node ids.Node, t *queuepb.RunReport) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reports[node] = t.Yours
	h.fresh.Store(true)
	if t.Mine.GetRun() == nil {
		return
	}
	others := slices.DeleteFunc(h.record.Peers[uint64(node)].GetRuns(), func(s *queuepb.SeenRun) bool {
		return s.Lineage == t.Mine.Lineage && s.Run.Id == t.Mine.Run.Id
	})
	h.record.Peers[uint64(node)], h.changed = &queuepb.SeenRuns{Runs: appendBounded(others, t.Mine, keptSeenRuns)}, true
}

var errRewound = errors.New("other nodes have seen this process further on, so its machine was reset to a snapshot: " +
	"start it again, and its copies will be renewed")

// rewound reports whether a peer has seen this very run beyond where it is.
func (h *runHistory) rewound(t *queuepb.RunReport) bool {
	return slices.ContainsFunc(t.Yours, func(s *queuepb.SeenRun) bool { return s.Run.GetId() == h.run && s.Position > uint64(h.log.Synced()) })
}

func (h *runHistory) hasHeard(node ids.Node) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, heard := h.reports[node]
	return heard
}

// logState combines all reports. Another log matters only if it was used after intactFrom, and epoch
// says from when on.
func (h *runHistory) logState(intactFrom ids.Version) (worst logState, epoch ids.Version) {
	h.mu.Lock()
	defer h.mu.Unlock()
	vouched, epoch := false, ids.Version(math.MaxUint64)
	for _, seen := range h.reports {
		for _, s := range seen {
			switch {
			case s.Lineage == h.record.Lineage:
				worst, vouched = max(worst, compareRuns(h.record.Runs, s)), true
			case !slices.Contains(h.record.Former, s.Lineage) && ids.Version(s.Run.GetActiveFrom()) > intactFrom:
				worst, epoch = max(worst, displaced), min(epoch, ids.Version(s.Run.ActiveFrom))
			}
		}
	}
	if worst == displaced && !vouched {
		return outdated, epoch // Nobody remembers this log, so nobody can say that it is whole.
	}
	return worst, epoch
}

// compareRuns compares a log's runs, of which the last is this process, with what a peer has seen of that log.
func compareRuns(runs []*queuepb.Run, seen *queuepb.SeenRun) logState {
	number, last := seen.Run.GetNumber(), len(runs)-1
	if number < runs[0].Number {
		return current
	}
	fork := int(min(number-runs[0].Number, uint64(last))) // the first run that is not of the history seen
	if runs[fork].Id == seen.Run.GetId() {
		if fork++; fork > last || runs[fork].Start >= seen.Position {
			return current
		}
	}
	if slices.ContainsFunc(runs[fork:last], func(r *queuepb.Run) bool { return r.ActiveFrom != 0 }) {
		return outdatedAndUsed
	}
	return outdated
}

// sendRuns tells a peer what this node has seen of its log.
func (p *peers) sendRuns(node ids.Node) {
	p.send(node, &queuepb.Envelope{Body: &queuepb.Envelope_RunReport{RunReport: p.history.reportFor(node, p.active.Load())}})
}

func (h *Host) takeRunReport(from ids.Node, t *queuepb.RunReport) {
	if h.history.rewound(t) && h.fail != nil {
		h.fail(errRewound)
	}
	h.history.hear(from, t)
	h.changed.Fire()
	h.work.add(nil, false)
}

func (p *peers) sendRunsToAll() {
	for _, node := range p.mesh.Peers() {
		p.sendRuns(node)
	}
}

// showPosition lets every peer see how far the log has come. Followers say nothing else to each other.
func (p *peers) showPosition() {
	for _, node := range p.mesh.Peers() {
		p.send(node, new(queuepb.Envelope))
	}
}
