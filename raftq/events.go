package raftq

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// reporter tells the senders what one leader has applied, and keeps its alarm. Its methods take the
// replica's machine, which must not change meanwhile.
type reporter struct {
	leader *leader
	// established is set once an entry of this term is applied, so the state has all that earlier leaders committed.
	established atomic.Bool

	mu       sync.Mutex
	lastSent map[ids.Node]sentEvent
	changed  []ids.Node
	alarm    *time.Timer
	alarmAt  int64 // Unix milliseconds, or 0
}

// sentEvent is the last event that a leader has sent to a sender.
type sentEvent struct {
	incarnation ids.Incarnation
	event       uint64
}

// report is what one sender is due. It is sent once the machine is free again.
// One that is lost or overtaken leaves a gap, and the sender asks again.
type report struct {
	to     ids.Node
	events *queuepb.Events
	blob   []byte
}

// applied follows a step of the machine.
func (r *reporter) applied(m *machine.Machine) (reports []report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed = m.TakeChanged(r.changed[:0])
	if l := r.leader; !r.established.Swap(true) {
		l.group.catchUpTo.Store(0)
		reports = r.announce(m)
		l.host.work.add([]ids.Queue{l.group.id}, false)
	} else {
		for _, node := range r.changed {
			if progress, ok := m.Progress(node); ok {
				reports = append(reports, r.reportTo(m, progress))
			}
		}
	}
	if closed, byRequest := m.Closed(); closed && !byRequest {
		r.leader.deleteQueue()
	}
	r.leader.labelIfDue(m)
	r.setAlarm(m)
	return reports
}

// announce tells every sender who leads now, and all that it may have missed.
func (r *reporter) announce(m *machine.Machine) (reports []report) {
	for node, asked := range r.lastSent {
		if progress, known := progressOf(m, ids.Sender{Node: node, Incarnation: asked.incarnation}); !known {
			reports = append(reports, r.reportTo(m, progress))
		}
	}
	for _, progress := range m.Senders() {
		reports = append(reports, r.reportTo(m, progress))
	}
	return reports
}

// progressOf describes a sender that the queue does not know as one that has done nothing.
// If the sender knows better, the queue has lost its history.
func progressOf(m *machine.Machine, sender ids.Sender) (progress machine.Progress, known bool) {
	if progress, ok := m.Progress(sender.Node); ok && progress.Sender == sender {
		return progress, true
	}
	return machine.Progress{Sender: sender}, false
}

func (r *reporter) reportTo(m *machine.Machine, p machine.Progress) report {
	node, after := p.Sender.Node, p.EventsSeen
	if before := r.lastSent[node]; before.incarnation == p.Sender.Incarnation {
		after = min(max(after, before.event), p.LastEvent)
	}
	r.lastSent[node] = sentEvent{p.Sender.Incarnation, p.LastEvent}
	due := report{to: node, events: &queuepb.Events{
		Incarnation: uint64(p.Sender.Incarnation), QueueEpoch: uint64(r.leader.group.declared.Epoch),
		Term: r.leader.term, Applied: p.Applied, After: after, Last: p.LastEvent,
	}}
	if after < p.LastEvent {
		due.blob = m.AppendEvents(nil, node, after)
	}
	return due
}

// resend gives a sender its events again, after the last that it has seen.
func (r *reporter) resend(m *machine.Machine, sender ids.Sender, seen uint64) []report {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastSent[sender.Node] = sentEvent{sender.Incarnation, seen}
	if progress, _ := progressOf(m, sender); r.established.Load() {
		return []report{r.reportTo(m, progress)}
	}
	return nil
}

// remind tells a node that is reachable again where its sender stands.
func (r *reporter) remind(m *machine.Machine, node ids.Node) []report {
	r.mu.Lock()
	defer r.mu.Unlock()
	if progress, ok := m.Progress(node); ok && r.established.Load() {
		return []report{r.reportTo(m, progress)}
	}
	return nil
}

// tell sends the reports that a function makes of the machine.
func (l *leader) tell(reportsOf func(*machine.Machine) []report) {
	var reports []report
	l.group.read(func(m *machine.Machine) { reports = reportsOf(m) })
	l.send(reports)
}

func (l *leader) send(reports []report) {
	for _, due := range reports {
		l.host.peers.send(due.to, &queuepb.Envelope{Queue: uint64(l.group.id), Body: &queuepb.Envelope_Events{Events: due.events}}, due.blob)
	}
}

// setAlarm makes sure of an entry at the queue's next deadline. An alarm that has become too early
// is left alone, since under load that saves resetting it for every entry.
func (r *reporter) setAlarm(m *machine.Machine) {
	deadline, ok := m.Deadline()
	if !ok || r.alarmAt != 0 && r.alarmAt <= deadline {
		return
	}
	if r.alarm != nil {
		r.alarm.Stop()
	}
	r.alarmAt, r.alarm = deadline, time.AfterFunc(r.leader.host.until(deadline), r.ring)
}

func (r *reporter) ring() {
	r.mu.Lock()
	r.alarmAt = 0
	r.mu.Unlock()
	r.leader.tick()
}

// longestAlarm bounds a timer, so that one far ahead neither overflows nor outlasts its owner for long.
const longestAlarm = time.Minute

// until is the wait for a deadline in queue time.
func (e *env) until(unixMs int64) time.Duration {
	return time.Duration(min(max(unixMs-e.now(), 1), longestAlarm.Milliseconds())) * time.Millisecond
}
