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
	// historyGroup holds the witness's record in the log, as the note of a snapshot. No queue has this id.
	historyGroup ids.Queue = math.MaxUint64 - 1
	// historyWait is how long a starting node waits for every member to say what it has seen of its log.
	historyWait = 2 * time.Second
	// keptRuns and keptSightings bound the record. A seen run of a run that is forgotten proves nothing.
	keptRuns     = 64
	keptSeenRuns = 8
)

// runHistory lets a node find out that its log is an older copy, which nothing in the log can show.
//
// Each process that opens the log is a run, and every message between nodes says how far its sender's
// run has synced. Nodes remember these seen runs and show them to each other when they meet. A log
// that is behind a seen run of itself has forgotten entries and votes.
type runHistory struct {
	log   *wal.Log
	run   uint64      // the id of this process's run
	fresh atomic.Bool // testimony has come since the supervisor last looked

	mu      sync.Mutex
	record  *queuepb.RunHistory
	changed bool // since the record was stored
	reports map[ids.Node][]*queuepb.SeenRun
}

// logState is what peers' seen runs say of this node's log. A higher one is worse.
type logState int

const (
	current logState = iota
	// displaced: the log is whole, but the node has run on another since it last ran on this one.
	displaced
	// outdated: the log is an older copy.
	outdated
	// outdatedAndUsed: and an earlier run has already spoken for queues from that copy.
	outdatedAndUsed
)

// open loads the record and begins a run.
func (w *runHistory) open(log *wal.Log) {
	w.log, w.run, w.reports = log, rand.Uint64(), map[ids.Node][]*queuepb.SeenRun{}
	w.record = new(queuepb.RunHistory)
	if _, _, stored := log.Group(historyGroup).SnapshotInfo(); proto.Unmarshal(stored, w.record) != nil || len(w.record.Runs) == 0 {
		w.record = &queuepb.RunHistory{Lineage: log.ID()}
	}
	if w.record.Peers == nil {
		w.record.Peers = map[uint64]*queuepb.SeenRuns{}
	}
	run := &queuepb.Run{Id: w.run, Start: uint64(log.Opened())}
	if len(w.record.Runs) > 0 {
		run.Number = w.thisRun().Number + 1
	}
	w.record.Runs = appendBounded(w.record.Runs, run, keptRuns)
	w.changed = true
}

func appendBounded[T any](list []T, item T, most int) []T {
	return append(list[max(0, len(list)+1-most):], item)
}

func (w *runHistory) thisRun() *queuepb.Run { return w.record.Runs[len(w.record.Runs)-1] }

// store writes the record if it has changed. The ticket is zero if it has not.
func (w *runHistory) store() (wal.Ticket, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.changed {
		return 0, nil
	}
	w.changed = false
	return w.log.Group(historyGroup).SaveSnapshot(wal.Snapshot{Index: 1, Term: 1, KeepFrom: 2, Meta: marshal(w.record)})
}

// activate notes that this run is about to speak for queues, and forgets the nodes that have left.
func (w *runHistory) activate(first ids.Version, isMember func(ids.Node) bool) error {
	w.mu.Lock()
	w.thisRun().ActiveFrom, w.changed = uint64(first), true
	maps.DeleteFunc(w.record.Peers, func(node uint64, _ *queuepb.SeenRuns) bool { return !isMember(ids.Node(node)) })
	w.mu.Unlock()
	ticket, err := w.store()
	if err != nil {
		return err
	}
	return w.log.Wait(ticket)
}

// beginLineage answers the seen runs so far for good, once the node has given up what they contradict.
func (w *runHistory) beginLineage() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record.Former = appendBounded(w.record.Former, w.record.Lineage, keptSeenRuns)
	w.record.Lineage, w.record.Runs, w.changed = rand.Uint64(), []*queuepb.Run{w.thisRun()}, true
}

// saw follows a peer's run that it has introduced.
func (w *runHistory) saw(node ids.Node, run, position uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if seen := w.record.Peers[uint64(node)].GetRuns(); len(seen) > 0 {
		if last := seen[len(seen)-1]; last.Run.Id == run && last.Position < position {
			last.Position, w.changed = position, true
		}
	}
}

// reportFor returns what to tell a peer. It introduces this run only if that is active, and so on disk.
func (w *runHistory) reportFor(node ids.Node, active bool) *queuepb.RunReport {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := &queuepb.RunReport{Yours: w.record.Peers[uint64(node)].GetRuns()}
	if active {
		t.Mine = &queuepb.SeenRun{Lineage: w.record.Lineage, Run: w.thisRun(), Position: uint64(w.log.Synced())}
	}
	return proto.CloneOf(t)
}

// hear takes a peer's testimony, and keeps what concerns this node for the next verdict.
func (w *runHistory) hear(node ids.Node, t *queuepb.RunReport) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reports[node] = t.Yours
	w.fresh.Store(true)
	if t.Mine.GetRun() == nil {
		return
	}
	others := slices.DeleteFunc(w.record.Peers[uint64(node)].GetRuns(), func(s *queuepb.SeenRun) bool {
		return s.Lineage == t.Mine.Lineage && s.Run.Id == t.Mine.Run.Id
	})
	w.record.Peers[uint64(node)], w.changed = &queuepb.SeenRuns{Runs: appendBounded(others, t.Mine, keptSeenRuns)}, true
}

var errRewound = errors.New("other nodes have seen this process further on, so its machine was reset to a snapshot: " +
	"start it again, and its copies will be renewed")

// rewound reports whether a peer has seen this very run beyond where it is.
func (w *runHistory) rewound(t *queuepb.RunReport) bool {
	return slices.ContainsFunc(t.Yours, func(s *queuepb.SeenRun) bool { return s.Run.GetId() == w.run && s.Position > uint64(w.log.Synced()) })
}

func (w *runHistory) hasHeard(node ids.Node) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, heard := w.reports[node]
	return heard
}

// logState weighs all testimony. Another log matters only if it was used after trustedFrom, and since
// says from when on.
func (w *runHistory) logState(intactFrom ids.Version) (worst logState, epoch ids.Version) {
	w.mu.Lock()
	defer w.mu.Unlock()
	vouched, epoch := false, ids.Version(math.MaxUint64)
	for _, seen := range w.reports {
		for _, s := range seen {
			switch {
			case s.Lineage == w.record.Lineage:
				worst, vouched = max(worst, compareRuns(w.record.Runs, s)), true
			case !slices.Contains(w.record.Former, s.Lineage) && ids.Version(s.Run.GetActiveFrom()) > intactFrom:
				worst, epoch = max(worst, displaced), min(epoch, ids.Version(s.Run.ActiveFrom))
			}
		}
	}
	if worst == displaced && !vouched {
		return outdated, epoch // Nobody remembers this log, so nobody can say that it is whole.
	}
	return worst, epoch
}

// compareRuns holds a log's runs, of which the last is this process, against a seen run of that log.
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
