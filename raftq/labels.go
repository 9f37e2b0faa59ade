package raftq

import (
	"time"

	"github.com/trefoil-mq/trefoil/internal/ids"
	"github.com/trefoil-mq/trefoil/internal/message"
	"github.com/trefoil-mq/trefoil/internal/queue"
	"github.com/trefoil-mq/trefoil/raftq/internal/machine"
	"github.com/trefoil-mq/trefoil/raftq/internal/sender"
	"github.com/trefoil-mq/trefoil/raftq/internal/wal"
)

const (
	// One entry labels this many messages, or those in so many bytes of the log.
	labelledAtOnce, labelledBytes = 8192, 16 << 20
	// maxHeadBytes is how much of a message is read for the name of its key. The body comes last.
	maxHeadBytes = 2 * message.MaxProperties
	// Ranking looks at every key while nothing is applied, so it may take only one part in this many of the time.
	rankingShare = 20
)

func (l *leader) labelIfDue(m *machine.Machine) {
	if m.Labelling() {
		l.host.tasks.GoOnce(&l.labels, l.label)
	}
}

// label reads the messages that a queue had before it was told what to order or share by, and
// proposes their keys and tenants. After a failure the next review starts it again.
func (l *leader) label() {
	g, h := l.group, l.host
	for l.ctx.Err() == nil {
		var request *machine.LabelRequest
		g.read(func(m *machine.Machine) {
			if m.Labelling() {
				request = m.Unlabelled(labelledAtOnce, labelledBytes)
			}
		})
		if request == nil {
			return
		}
		for i := range request.Messages {
			request.Messages[i].Term = l.term
		}
		payloads, err := h.senders.Peek(l.ctx, sender.ID{Queue: g.id, Sender: h.cluster.Sender(), Epoch: g.declared.Epoch}, request.Messages)
		if err != nil {
			return
		}
		l.add(request.AppendAnswer(nil, payloads))
		g.progress.Await(l.ctx, func() (applied bool) {
			g.read(func(m *machine.Machine) { applied = !m.Awaits(request) })
			return applied
		})
	}
}

// Lines ranks a queue's keys and tenants as this node's replica has them, n by each measure. It wakes nothing.
func (h *Host) Lines(id ids.Queue, n int) (lines queue.Lines, ok bool) {
	r := h.replicas.existing(id)
	if r == nil {
		return lines, false
	}
	var settings queue.Settings
	r.mu.Lock()
	if ok = r.filled() && r.loadMachine() == nil; ok {
		lines, settings = r.rank(n), r.machine.Settings()
	}
	r.mu.Unlock()
	r.name(&lines.Keys, settings.OrderBy)
	r.name(&lines.Tenants, settings.ShareBy)
	return lines, ok
}

// ranked is a replica's latest ranking, and the time until which it is given out again.
type ranked struct {
	lines queue.Lines
	until time.Time
}

// rank is called with mu held.
func (r *replica) rank(n int) queue.Lines {
	if began := time.Now(); r.ranked == nil || !began.Before(r.ranked.until) {
		lines := r.machine.Lines(n, r.host.now())
		r.ranked = &ranked{lines, began.Add(rankingShare * time.Since(began))}
	}
	return r.ranked.lines
}

// name reads each line's name from its sample, and leaves out a line whose sample has gone since.
func (r *replica) name(ranking *queue.Ranking, by message.Selector) {
	for _, lines := range []*[]queue.Line{&ranking.Largest, &ranking.Blocked} {
		var named []queue.Line
		for _, line := range *lines {
			id, m := line.Sample.ID, new(message.Stored)
			read, _ := r.log().Read([]wal.Span{{Index: id.Index(), Offset: id.Offset(), Length: min(line.Sample.Size, maxHeadBytes)}})
			if m.Decode(machine.SkipRecordHeader(read[0])) == nil {
				text := by.Text(&m.Message)
				line.Name = string(text[:min(len(text), message.MaxName)])
				named = append(named, line)
			}
		}
		*lines = named
	}
}
