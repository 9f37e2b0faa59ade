package discard

import (
	"container/list"
	"maps"
	"sync"

	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/internal/topology"
)

// Ledger is safe for concurrent use.
type Ledger struct {
	routes Routes
	toLog  chan *recentKey

	mu     sync.Mutex
	counts Counts
	lines  map[Kind]int // in counts
	recent list.List    // of *recentKey, the latest first
	byKey  map[address]*list.Element
}

// Routes explains where a message goes.
type Routes interface {
	Explain(vhost string, m *topology.Routable) (topology.Explanation, bool)
}

// Counts holds numbers of discarded messages.
type Counts map[Line]uint64

// Line is where messages were dropped, and why.
type Line struct {
	VHost  string
	Kind   Kind
	Name   string
	Reason Reason
}

// Kind says what a Line names.
type Kind string

// Other names nothing: the place is unknown, or the ledger had no room for it.
const (
	Exchange Kind = "exchange"
	Queue    Kind = "queue"
	Other    Kind = "other"
)

// maxLines bounds the lines of each kind, since clients can make up names without end. Further
// discards are counted as Other.
const maxLines = 5000

// NewLedger returns an empty ledger, which logs nothing until Log runs.
func NewLedger(routes Routes) *Ledger {
	return &Ledger{
		routes: routes, toLog: make(chan *recentKey, maxWaitingLogs),
		counts: Counts{}, lines: map[Kind]int{}, byKey: map[address]*list.Element{},
	}
}

// Count records one discarded message.
func (l *Ledger) Count(line Line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(line, 1)
}

func (l *Ledger) add(line Line, n uint64) {
	if _, known := l.counts[line]; !known && l.lines[line.Kind] < maxLines {
		l.lines[line.Kind]++
	} else if !known {
		line.Kind, line.Name = Other, ""
	}
	l.counts[line] += n
}

// QueueDeleted takes over the counts of a queue. Whatever was still in it counts as deleted.
func (l *Ledger) QueueDeleted(q *topology.Queue, last queue.Counts) {
	last.Discarded[queue.Deleted] += last.Ready + last.Delayed + last.Unacknowledged + last.DeadLetters + last.Parked
	counts := Counts{}
	counts.AddQueue(q, &last)
	l.mu.Lock()
	defer l.mu.Unlock()
	for line, n := range counts {
		l.add(line, n)
	}
}

// Counts returns a copy of the counts.
func (l *Ledger) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.counts)
}

// AddQueue adds what a queue has discarded.
func (c Counts) AddQueue(q *topology.Queue, of *queue.Counts) {
	for reason := range queue.Reasons {
		if n := of.Discarded[reason]; n > 0 {
			c[Line{q.VHost, Queue, q.Name, Reason(reason.String())}] += n
		}
	}
}
