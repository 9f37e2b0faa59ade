package raftq

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/pb/queuepb"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
)

// sentEvent is the last event that a leader has sent to a sender.
type sentEvent struct {
	incarnation ids.Incarnation
	event       uint64
}

// report is what one sender is due. It is made under the replica's mu and sent after.
// One that is lost or overtaken leaves a gap, and the sender asks again.
type report struct {
	to     ids.Node
	events *queuepb.Events
	blob   []byte
}

// applied follows the applier's step. The caller holds the replica's mu.
func (r *leader) applied() []report {
	m := r.group.machine
	r.changed = m.TakeChanged(r.changed[:0])
	var reports []report
	if r.established {
		for _, node := range r.changed {
			if progress, ok := m.Progress(node); ok {
				reports = append(reports, r.reportTo(progress))
			}
		}
	} else {
		r.established = true
		r.group.catchUpTo.Store(0)
		reports = r.announce()
		r.host.work.add([]ids.Queue{r.group.id}, false)
	}
	if closed, byRequest := m.Closed(); closed && !byRequest {
		r.deleteQueue()
	}
	r.setAlarm()
	return reports
}

// announce tells every sender who leads now, and all that it may have missed.
func (r *leader) announce() []report {
	var reports []report
	for node, asked := range r.lastSent {
		if _, known := r.progress(ids.Sender{Node: node, Incarnation: asked.incarnation}); !known {
			reports = append(reports, r.reportTo(machine.Progress{Sender: ids.Sender{Node: node, Incarnation: asked.incarnation}}))
		}
	}
	for _, progress := range r.group.machine.Senders() {
		reports = append(reports, r.reportTo(progress))
	}
	return reports
}

// progress describes a sender that the queue does not know as one that has done nothing.
// If its sender knows better, the queue has lost its history.
func (r *leader) progress(sender ids.Sender) (progress machine.Progress, known bool) {
	if progress, ok := r.group.machine.Progress(sender.Node); ok && progress.Sender == sender {
		return progress, true
	}
	return machine.Progress{Sender: sender}, false
}

func (r *leader) reportTo(p machine.Progress) report {
	node, after := p.Sender.Node, p.EventsSeen
	if before := r.lastSent[node]; before.incarnation == p.Sender.Incarnation {
		after = min(max(after, before.event), p.LastEvent)
	}
	r.lastSent[node] = sentEvent{p.Sender.Incarnation, p.LastEvent}
	due := report{to: node, events: &queuepb.Events{
		Incarnation: uint64(p.Sender.Incarnation), QueueEpoch: uint64(r.group.declared.Epoch),
		Term: r.term, Applied: p.Applied, After: after, Last: p.LastEvent,
	}}
	if after < p.LastEvent {
		due.blob = r.group.machine.AppendEvents(nil, node, after)
	}
	return due
}

func (r *leader) send(reports []report) {
	for _, due := range reports {
		r.host.send(due.to, &queuepb.Envelope{Queue: uint64(r.group.id), Body: &queuepb.Envelope_Events{Events: due.events}}, due.blob)
	}
}

// resume sends a sender its events again, after the last that it has seen.
func (r *leader) resume(sender ids.Sender, seen uint64) {
	var reports []report
	r.group.mu.Lock()
	r.lastSent[sender.Node] = sentEvent{sender.Incarnation, seen}
	if r.established {
		progress, _ := r.progress(sender)
		reports = append(reports, r.reportTo(progress))
	}
	r.group.mu.Unlock()
	r.send(reports)
}

// remind tells a node whose peering has come back where its sender stands.
func (r *leader) remind(node ids.Node) {
	var reports []report
	r.group.mu.Lock()
	if progress, ok := r.group.machine.Progress(node); ok && r.established {
		reports = append(reports, r.reportTo(progress))
	}
	r.group.mu.Unlock()
	r.send(reports)
}

// setAlarm makes sure of an entry at the queue's next deadline. An alarm that has become too early
// is left alone, since under load that saves resetting it for every entry.
func (r *leader) setAlarm() {
	deadline, ok := r.group.machine.Deadline()
	if !ok || r.alarmAt != 0 && r.alarmAt <= deadline {
		return
	}
	if r.alarm != nil {
		r.alarm.Stop()
	}
	r.alarmAt, r.alarm = deadline, time.AfterFunc(r.host.until(deadline), r.ring)
}

func (r *leader) ring() {
	r.group.mu.Lock()
	r.alarmAt = 0
	r.group.mu.Unlock()
	r.tick()
}

// longestAlarm bounds a timer, so that one far ahead neither overflows nor outlasts its owner for long.
const longestAlarm = time.Minute

// until is the wait for a deadline in queue time.
func (h *Host) until(unixMs int64) time.Duration {
	return time.Duration(min(max(unixMs-h.now(), 1), longestAlarm.Milliseconds())) * time.Millisecond
}
